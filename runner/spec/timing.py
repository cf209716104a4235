"""The `[timing]` table: which shapes are timed, and for how long."""

from itertools import product
from typing import Annotated, Any, Literal

from pydantic import Field, ValidatorFunctionWrapHandler, WrapValidator

from runner.spec.features import TASKS
from runner.spec.fields import Amount, Count, Integer, Lower, Several, Table
from runner.spec.gate import Share

DEFAULT_NEW_TOKENS = 32
DEFAULT_LENGTHS = (128,)
DEFAULT_MAX_SECONDS = 300


def _one_message(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    try:
        return handler(value)
    except ValueError:
        raise ValueError(f'must be a positive whole number or "dataset", not {value!r}') from None


Length = Annotated[Count | Literal["dataset"], Lower, WrapValidator(_one_message)]


class Shape(Table):
    """The size of one timed step. Images have no `sequence_length`, and only generation has `new_tokens`."""

    batch_size: Count
    sequence_length: Length | None
    new_tokens: Count | None = None

    @property
    def tokens(self) -> int:
        """The tokens in a row; 1 where that is not fixed, or there are none."""
        return self.sequence_length if isinstance(self.sequence_length, int) else 1

    def __str__(self) -> str:
        if self.sequence_length is None:
            return f"batch {self.batch_size}"
        return f"{self.batch_size} x {self.sequence_length}" + (f" + {self.new_tokens}" if self.new_tokens else "")


class Timing(Table):
    """What is timed. Every combination of the lists is a shape."""

    batch_size: Several[Count] = Field((1,), min_length=1, description="Rows per call.")
    sequence_length: Several[Length] = Field(
        DEFAULT_LENGTHS, min_length=1, description='Tokens per row, or `"dataset"` for the real rows.'
    )
    new_tokens: Several[Count] | None = Field(
        None,
        min_length=1,
        description=f"Tokens to generate per row. Default for text generation: {DEFAULT_NEW_TOKENS}.",
    )
    generate: bool = Field(True, description="If false, a text-generation model is timed on one `forward` pass.")
    seconds: Amount = Field(3, description="The least timed work per experiment and shape; 0 measures quality only.")
    launches: Integer = Field(5, ge=2, le=1000, description="Fresh processes that the timed work is spread over.")
    precision: Share | None = Field(
        None,
        ge=0.001,
        le=0.5,
        description='Half the width of a speedup\'s interval, as 0.02 or `"2%"`. `seconds` and `launches` are then a '
        "pilot, which plans the rest.",
    )
    max_seconds: Amount | None = Field(
        None, description=f"With `precision`: the time limit for a group's launches. Default: {DEFAULT_MAX_SECONDS}."
    )

    @property
    def limit_s(self) -> float:
        return DEFAULT_MAX_SECONDS if self.max_seconds is None else self.max_seconds

    def shapes(self, *, generates: bool, task: str | None = None, is_fixed: bool = False) -> list[Shape]:
        """The shapes, smallest first, as a process keeps the memory that a larger one made it take."""
        if self.seconds == 0:
            return []
        new_tokens = (self.new_tokens or (DEFAULT_NEW_TOKENS,)) if generates and self.generate else (None,)
        has_length = _has_length(task) and not is_fixed
        lengths = [each if has_length or each == "dataset" else None for each in self.sequence_length]
        sizes = dict.fromkeys(product(self.batch_size, lengths, new_tokens))
        return sorted((Shape(batch_size=b, sequence_length=s, new_tokens=n) for b, s, n in sizes), key=_tokens)

    def refusal(self, task: str | None, *, is_fixed: bool = False) -> str | None:
        if self.sequence_length in (DEFAULT_LENGTHS, ("dataset",)):
            return None
        if is_fixed:
            return 'timing.sequence_length needs an input with a "sequence" axis; give one in `inputs`, or remove it'
        if not _has_length(task):
            return "timing.sequence_length is for texts, and the model's processor sizes its inputs; remove it"
        return None


def _has_length(task: str | None) -> bool:
    return task is None or TASKS[task].reads_text or TASKS[task].may_have_length


def _tokens(shape: Shape) -> tuple[bool, int]:
    return shape.sequence_length == "dataset", shape.batch_size * (shape.tokens + (shape.new_tokens or 0))
