"""One experiment in one run: its worker, what it knows so far, and its report."""

import platform
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from runner import __version__
from runner.contracts.assignment import Assignment
from runner.contracts.protocol import Progressed, Warned
from runner.core.progress import Progress
from runner.core.records import Notice
from runner.engine.log import Log
from runner.engine.placement import Placed
from runner.engine.resume import set_aside
from runner.engine.worker import StageError, Worker
from runner.launchers.base import Needs, WorkerLauncher
from runner.machine.cpus import cpu_flags, cpu_name, describe_cpus
from runner.machine.gpus import describe_gpus
from runner.results.report import Environment, Provenance, Report, Status
from runner.results.store import report_path, save_report
from runner.spec.experiment import is_sif
from runner.spec.features import BACKENDS, TASKS
from runner.spec.input_files import what_changed
from runner.spec.model import Job
from runner.spec.timing import Shape


@dataclass(frozen=True)
class ComparisonContext:
    """What the experiments of one comparison share."""

    spec: str
    run: str
    baseline: str
    results: Path
    cache: Path
    scratch: Path
    cpus: tuple[int, ...]
    launcher: WorkerLauncher
    launcher_reason: str
    progress: Progress
    cancelled: threading.Event
    provenance: Provenance
    refresh: bool = False  # Ask the Hub for newer commits, though the inputs are cached.


class Trial:
    def __init__(self, placed: Placed, position: int, context: ComparisonContext) -> None:
        self.placed, self.job, self.context = placed, placed.job, context
        self.name = self.job.experiment.label
        self.report = blank_report(placed, position, context)
        self.path = report_path(context.results, self.report)
        self.scratch = context.scratch / str(position)
        self.scratch.mkdir(exist_ok=True)
        self.assignment = Assignment(
            job=self.job,
            device="cuda" if placed.gpu else "cpu",
            gpus=[gpu.uuid for gpu in placed.gpus],
            cache=str(context.cache),
            scratch=str(self.scratch),
            refresh=context.refresh,
        )
        self.failed = False
        # While set, an earlier attempt's report stays in place: this one is saved only if it fails.
        self.spares_earlier = False
        self.stamps: dict[str, str] = {}  # The state of its local files just before they were hashed.
        self._log = Log(self.path.with_suffix(".log"))
        self.worker = self.new_worker()

    @property
    def shapes(self) -> list[Shape]:
        return self.job.shapes(self.report.task, is_fixed=bool((model := self.assignment.model) and model.is_fixed))

    @property
    def keeps_imports(self) -> bool:
        """Whether the later launches can be forked from its cold start's imports, instead of from a preload.

        On a GPU the trackers start NVML before them, and a fork may not be safe.
        """
        return self.job.traits.needs_model and not self.placed.gpu

    def new_worker(self, *, online: bool = False) -> Worker:
        context = self.context
        needs = needs_of(self.placed, cpus=context.cpus, cache=context.cache, online=online)
        timeout = self.job.experiment.timeout
        # Not a bound method: that would make a cycle of references, and a sweep's experiments would pile up.
        listen = partial(_hear, self.report, context.progress)
        return Worker(context.launcher, needs, self._log, listen=listen, cancelled=context.cancelled, timeout=timeout)

    def show(self, doing: str) -> None:
        self.context.progress.step(f"{self.name}: {doing}")

    def warn(self, notice: Notice) -> None:
        _warn(self.report, notice)

    def changed_input(self) -> str | None:
        """If a local file has been written since it was hashed, the reason why no result can be trusted."""
        return what_changed(self.job, self.stamps) if self.stamps else None

    def discard(self, reason: str) -> None:
        """Fail and drop all figures: an input changed, so it is unknown which version they describe."""
        report = self.report
        report.quality = report.operators = report.artifact = report.load_s = report.load_cost = None
        report.shapes, self.stamps = [], {}
        self.fail("failed", reason)

    @contextmanager
    def guard(self) -> Iterator[None]:
        """A fault inside fails this experiment, and the run goes on."""
        try:
            yield
        except StageError as error:
            self.fail(error.status, str(error))

    def fail(self, status: Status, reason: str) -> None:
        if changed := self.changed_input():  # That is the likelier cause, as of weights that are cut short.
            self.discard(changed)
            return
        self.failed = True
        self.worker.stop()
        self.context.progress.note(f"{self.name}: {status}: {reason}")
        for shape in self.report.shapes:
            if shape.status == "interrupted":
                shape.status, shape.reason = status, reason
        self._end(status, reason)

    def succeed(self) -> None:
        """End the report: `ok`, unless a shape was not."""
        if self.failed:
            return
        if changed := self.changed_input():
            self.discard(changed)
        elif bad := next((shape for shape in self.report.shapes if shape.status != "ok"), None):
            self._end(bad.status, bad.reason)
        else:
            self._end("ok", None)

    def save(self) -> None:
        if self.spares_earlier and self.report.finished_at and self.report.status != "ok":
            set_aside(self.path)
            self.spares_earlier = False
        if not self.spares_earlier:
            save_report(self.report, self.path)

    def close(self) -> None:
        self.worker.stop()
        self._log.close()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _end(self, status: Status, reason: str | None) -> None:
        self.report.status, self.report.reason, self.report.finished_at = status, reason, datetime.now(UTC)
        self.save()


def alive(trials: Iterable[Trial]) -> Iterator[Trial]:
    """Those that have not failed by the time their turn comes."""
    return (trial for trial in trials if not trial.failed)


def _hear(report: Report, progress: Progress, event: Progressed | Warned) -> None:
    if isinstance(event, Warned):
        _warn(report, event.notice)
    else:
        progress.step(
            event.label if event.is_shared else f"{report.experiment}: {event.label}", event.done, event.total
        )


def _warn(report: Report, notice: Notice) -> None:
    if all((known.code, known.message) != (notice.code, notice.message) for known in report.warnings):
        report.warnings.append(notice)


def needs_of(placed: Placed, *, cache: Path, cpus: tuple[int, ...] = (), online: bool = False) -> Needs:
    experiment = placed.job.experiment
    service, image, base = experiment.service(), experiment.image, None
    if service and not is_sif(image or ""):
        image, base = None, image or BACKENDS[experiment.backend].makers_images.get("cuda" if placed.gpus else "cpu")
    return Needs(
        label=experiment.label,
        backend=experiment.backend,
        image=image,
        service=service,
        base=base,
        extra=_extra_outside_images(placed.job),
        addon=experiment.addon(),
        gpus=tuple(gpu.uuid for gpu in placed.gpus),
        cpus=cpus,
        readable=tuple(map(Path, placed.job.local_paths())),
        writable=(cache,),
        online=online,
        python=placed.side.python if placed.side else None,
        imports_from=placed.side.imports_from if placed.side else (),
    )


def _extra_outside_images(job: Job) -> str | None:
    if job.dataset and job.task and not TASKS[job.task].extra_is_in_images:
        return TASKS[job.task].extra
    return job.dataset.scoring if job.dataset and job.dataset.own_data else None


def blank_report(placed: Placed, position: int, context: ComparisonContext) -> Report:
    job, gpus, cpus = placed.job, placed.gpus, context.cpus
    environment = Environment(
        runner_version=__version__,
        launcher=context.launcher.name,
        launcher_reason=context.launcher_reason,
        hardware=None if placed.fault else describe_gpus(gpus) if gpus else describe_cpus(len(cpus)),
        device="cuda" if gpus or placed.fault else "cpu",
        cpu=cpu_name(),
        cpus=list(cpus),
        cpu_flags=cpu_flags(),
        gpus=[asdict(gpu) for gpu in gpus],
        platform=platform.platform(),
    )
    if job.remote:  # This machine only sends the requests.
        environment.hardware, environment.device = f"remote: {job.remote}", "remote"
    return Report(
        spec=context.spec,
        run=context.run,
        experiment=job.experiment.label,
        baseline=context.baseline,
        position=position,
        started_at=datetime.now(UTC),
        reason="the run ended before this experiment did; finish it with --resume",
        model=job.measured_model,
        task=job.task,
        dataset=job.traits.data_source(job),
        backend=job.experiment.backend,
        quantization=job.experiment.describe_quantization(),
        config=job.model_dump(mode="json"),
        environment=environment,
        provenance=placed.side.provenance if placed.side else context.provenance,
    )
