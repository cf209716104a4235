"""The `[timing]` table: which shapes are timed, and for how long."""

from itertools import product
from typing import Annotated, Any, Literal

from pydantic import Field, ValidatorFunctionWrapHandler, WrapValidator

from runner.spec.fields import Amount, Count, Integer, Lower, Several, Table

DEFAULT_NEW_TOKENS = 32


def _one_message(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    try:
        return handler(value)
    except ValueError:
        raise ValueError(f'must be a positive whole number or "dataset", not {value!r}') from None


Length = Annotated[Count | Literal["dataset"], Lower, WrapValidator(_one_message)]


class Shape(Table):
    """The size of one timed step. `new_tokens` is set only where text is generated."""

    batch_size: Count
    sequence_length: Length
    new_tokens: Count | None = None

    def __str__(self) -> str:
        return f"{self.batch_size} x {self.sequence_length}" + (f" + {self.new_tokens}" if self.new_tokens else "")


class Timing(Table):
    """What is timed. Every combination of the lists is a shape."""

    batch_size: Several[Count] = Field((1,), min_length=1, description="Rows per call.")
    sequence_length: Several[Length] = Field(
        (128,), min_length=1, description='Tokens per row, or `"dataset"` for the real rows.'
    )
    new_tokens: Several[Count] | None = Field(
        None,
        min_length=1,
        description=f"Tokens to generate per row. Default for text generation: {DEFAULT_NEW_TOKENS}.",
    )
    generate: bool = Field(True, description="If false, a text-generation model is timed on one `forward` pass.")
    seconds: Amount = Field(3, description="The least timed work per experiment and shape; 0 measures quality only.")
    launches: Integer = Field(5, ge=2, le=1000, description="Fresh processes that the timed work is spread over.")

    def shapes(self, *, generates: bool) -> list[Shape]:
        """The shapes, smallest first, as a process keeps the memory that a larger one made it take."""
        if self.seconds == 0:
            return []
        new_tokens = (self.new_tokens or (DEFAULT_NEW_TOKENS,)) if generates and self.generate else (None,)
        sizes = dict.fromkeys(product(self.batch_size, self.sequence_length, new_tokens))
        return sorted((Shape(batch_size=b, sequence_length=s, new_tokens=n) for b, s, n in sizes), key=_tokens)


def _tokens(shape: Shape) -> tuple[bool, int]:
    length = shape.sequence_length
    return length == "dataset", shape.batch_size * ((1 if length == "dataset" else length) + (shape.new_tokens or 0))
