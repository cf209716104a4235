"""What a backend's own profiler saw."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Span:
    """One run of an operator, or of a layer's own code around its operators."""

    layer: str  # The module or node, as the backend names it.
    operator: str | None  # None for a layer's own code.
    start_us: float  # Since the profile began.
    duration_us: float
    own_us: float  # Without the spans inside it. On a GPU, the time of its kernels, where the profiler tells that.
