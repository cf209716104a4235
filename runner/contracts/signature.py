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
class Signature:
    """Inputs are keyword arguments of the transformers model, and outputs are fields of what it returns."""

    auto_class: str  # Such as `AutoModelForSequenceClassification`. Empty for a model of the user's own.
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    stateful: bool = False  # A decoder with a key-value cache, whose sessions can `generate`.
    # When a text grows beyond so many tokens, all its positions are encoded anew, so its cache must be filled again.
    cache_void_after: int | None = None
