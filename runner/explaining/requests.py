"""What `explain` asks of a worker."""

from dataclasses import dataclass

from runner.contracts.protocol import Stage
from runner.contracts.requests import Case


@dataclass
class Part:
    """What one operator of one layer takes in a call."""

    layer: str
    operator: str | None  # None for the layer's own code.
    ms: float


@dataclass
class Profiled:
    calls: int
    call_ms: float  # The mean, under the profiler.
    parts: list[Part]  # The slowest first.
    trace: str  # A file in the worker's scratch folder.


@dataclass
class Profile(Stage[Profiled]):
    """Load the artifact, warm it up, and run one case under the backend's profiler."""

    doing, module = "profiling", "runner.explaining.worker"
    case: Case
