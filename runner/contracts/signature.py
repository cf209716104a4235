"""All that a backend is told about a task."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Batch = dict[str, Array]


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str  # numpy's name for it.
    dynamic_axes: tuple[str, ...]  # The names of its leading axes that may vary, such as ("batch", "sequence").

    @property
    def axes(self) -> dict[int, str]:
        """Those names by their places. An empty name marks a fixed axis before one that varies."""
        return {place: name for place, name in enumerate(self.dynamic_axes) if name}


@dataclass(frozen=True)
class Decoding:
    """How a model with an encoder writes. It starts from the input `decoder_input_ids`."""

    suppressed: tuple[int, ...] = ()  # Tokens that it never writes,
    suppressed_first: tuple[int, ...] = ()  # and those that it does not begin with.


@dataclass(frozen=True)
class Signature:
    """Inputs are keyword arguments of the transformers model, and outputs are fields of what it returns."""

    auto_class: str  # Such as `AutoModelForSequenceClassification`. Empty for a model of the user's own.
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    stateful: bool = False  # A decoder with a key-value cache, whose sessions can `generate`.
    # When a text grows beyond so many tokens, all its positions are encoded anew, so its cache must be filled again.
    cache_void_after: int | None = None
    decoding: Decoding | None = None  # Set for a model with an encoder and a decoder. Its sessions can `bind_decode`.
    part: str = ""  # `encoder` or `decoder`, where a backend builds those of such a model apart.
