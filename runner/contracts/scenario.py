"""What a scenario does: it says what one timed step is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from runner.contracts.backend import Backend
from runner.contracts.context import Context
from runner.contracts.profile import Span
from runner.contracts.requests import Samples
from runner.core.errors import UserError
from runner.core.records import Cost, Runtime

# Repeats some work, each call of which handles the given number of samples, and returns what it takes.
Track = Callable[[Callable[[], object], int], Cost]

NOT_FINITE = "the model's outputs are NaN or infinite; try a wider dtype, quantize less, or check its weights"


def token_series(phase: str) -> str:
    """The name of the samples that hold the time from each token of `phase` to the next."""
    return f"{phase}.token"


class Step(ABC):
    """One case, ready to run."""

    # For each phase: how much one call gets done, and the unit of that per second, such as (8, "samples/s").
    # The last phase is the whole step.
    work: dict[str, tuple[float, str]]
    batch_size: int = 1
    pools: int = 1  # Of threads, which work one after the other.
    # Where calls differ, as real rows do: every slice has this many, so that all experiments time the same ones.
    calls_per_slice: int | None = None
    # Where it has several phases: how long the first took in the latest run. A handover's delay falls on that one.
    first_phase_ms: float | None = None

    @abstractmethod
    def run(self) -> Samples:
        """One step: a sample for each phase. One that emits tokens may add a `token_series`."""

    def seek(self, call: int) -> None:  # noqa: B027
        """Where calls differ: make the next one the one of this number."""

    def check_outputs(self) -> None:  # noqa: B027
        """Raise UserError if the outputs are not finite. It is called outside all that is measured."""

    def rest(self) -> None:  # noqa: B027
        """Where other processes do the work: wait until they are idle."""

    def costs(self, track: Track) -> dict[str, Cost]:
        """What each phase takes."""
        return dict.fromkeys(self.work, track(self.run, self.batch_size))


def with_energy_of(typical: Cost, widest: Cost) -> Cost:
    """With real rows, memory is that of the widest batch; energy and the GPU's busy share are those of a sample."""
    figures = {"energy_j": typical.energy_j, "gpu_busy_share": typical.gpu_busy_share}
    methods = {name: text for name, text in widest.methods.items() if name not in figures}
    return widest.model_copy(update=figures | {"methods": typical.methods | methods})


class Scenario(ABC):
    """Made from a context, in a launch. Making it loads the model, and is what `load_s` measures."""

    @abstractmethod
    def __init__(self, context: Context) -> None: ...

    @classmethod
    def preload(cls, context: Context, backend: Backend) -> None:
        """Import what making one needs. Launches are forked from this process: no CUDA, no thread pool, no weights."""
        backend.preload()

    @abstractmethod
    def runtime(self) -> Runtime: ...

    @abstractmethod
    def step(self, case: dict[str, Any]) -> Step:
        """Make a case ready, without running it. Unless its Measurement makes others, a case is a `Shape` as data."""

    def allocator_peaks(self) -> tuple[int, int] | None:
        """See `Session.allocator_peaks`."""
        return None

    def profile(self) -> AbstractContextManager[list[Span]]:
        """See `Session.profile`."""
        raise UserError("only inference can be explained; name a run of that")

    def close(self) -> None:  # noqa: B027
        """End the processes that it started, and wait until their memory is free."""
