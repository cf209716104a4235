"""What a stage works with."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path

from runner.contracts.assignment import Assignment, Model
from runner.contracts.protocol import Event, Progressed, Warned
from runner.core.cache import Cache
from runner.core.records import Notice
from runner.machine.pinning import usable_cores
from runner.spec.input_files import require_same_model
from runner.spec.model import Job
from runner.spec.timing import Shape


@dataclass(frozen=True)
class Context:
    assignment: Assignment
    emit: Callable[[Event], None] = lambda event: None

    @property
    def job(self) -> Job:
        return self.assignment.job

    @property
    def device(self) -> str:
        """`cpu` or `cuda`. A worker sees only its own GPUs, numbered from 0 in the order of `assignment.gpus`."""
        return self.assignment.device

    @property
    def model(self) -> Model:
        assert self.assignment.model, "the model is fetched first"
        return self.assignment.model

    @property
    def shapes(self) -> list[Shape]:
        """Those that are timed."""
        return self.job.shapes(self.model.task, is_fixed=self.model.is_fixed)

    @property
    def own_graph(self) -> Path | None:
        """The ready ONNX file that the experiment runs, if it names one."""
        return Path(self.job.onnx_file or str(self.model.weights)) if self.job.has_own_graph else None

    @property
    def encoded(self) -> Path:
        """The folder of the encoded rows that are scored."""
        assert self.assignment.encoded, "the data is encoded first"
        return Path(self.assignment.encoded)

    @property
    def cache(self) -> Cache:
        stamp = self.assignment.model.stamp if self.assignment.model else ""
        return Cache(Path(self.assignment.cache), check_inputs=partial(require_same_model, self.job, stamp))

    @property
    def scratch(self) -> Path:
        return Path(self.assignment.scratch)

    @property
    def threads(self) -> int:
        """Of each process that holds the model."""
        job, cores = self.job, len(usable_cores())
        holders = job.ranks * job.experiment.instances
        return job.experiment.threads or max(1, (cores - job.traits.spare_cores(job, cores)) // holders)

    def progress(self, label: str, done: int | None = None, total: int | None = None) -> None:
        self.emit(Progressed(label=label, done=done, total=total))

    def warn(self, notice: Notice) -> None:
        """Add a warning to the report. One found while filling a cache entry must be given again on each use."""
        self.emit(Warned(notice=notice))


def versions(*distributions: str) -> dict[str, str]:
    """The versions of those that are installed, without importing them."""
    found = {}
    for name in distributions:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found
