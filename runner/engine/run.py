"""Runs comparisons. The command line and the Python API both start here."""

import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from runner.core.cache import locked
from runner.core.errors import UserError, explain_os_error
from runner.core.paths import cache_root
from runner.core.progress import Progress
from runner.engine.comparison import Comparison, announce
from runner.engine.placement import Lane, Placed, gpus_of, lanes_for, place
from runner.engine.provenance import provenance_of
from runner.engine.resume import latest_run
from runner.engine.scratch import scratch_folder
from runner.engine.trial import ComparisonContext, needs_of
from runner.launchers.choose import choose_launcher
from runner.machine import gpus
from runner.machine.cpus import allowed_cpus
from runner.machine.locks import claim
from runner.results.report import Provenance
from runner.results.store import file_name, new_run_id
from runner.spec.model import Spec


@dataclass
class LocalRun:
    """A run on this machine. Making one checks all it can before a worker starts, and gets the images."""

    specs: Sequence[Spec]
    results: Path
    progress: Progress = field(default_factory=Progress)
    resume: bool = False
    refresh: bool = False
    run_id: str | None = None  # Write into this run, keeping the results in it that stand.
    provenance: Provenance = field(default_factory=provenance_of)

    def __post_init__(self) -> None:
        self._cache, self._cancelled, self._id = cache_root(), threading.Event(), new_run_id()
        self._gpus = gpus.visible_gpus()
        self._lanes = lanes_for(self.specs, allowed_cpus(), self._gpus)
        self._placed = [(spec, place(spec, self._lanes[0], self._gpus)) for spec in self.specs]
        for spec in self.specs:
            spec.traits.preflight(spec, refresh=self.refresh)
        for folder in (self.results, self._cache):
            _check_writable(folder)
        self._tell_devices()
        self._launchers = {}
        for settings in dict.fromkeys(spec.launcher for spec in self.specs):
            alike = [each for spec, placed in self._placed if spec.launcher == settings for each in placed]
            needs = [needs_of(each, cache=self._cache) for each in alike if not each.fault]
            self._launchers[settings] = choose_launcher(settings, needs, self.progress)

    def conduct(self, finished: Callable[[list[Path]], None]) -> None:
        """Calls `finished`, on this thread, with the paths of each comparison's reports."""
        if not (self.resume or self.run_id):
            # Else `--resume` would take an older run for that of a comparison which this one never reached.
            for spec, placed in self._placed:
                announce(placed, self._context_of(spec, placed))
        free = self._lanes[::-1]

        def compare(spec: Spec) -> list[Path]:
            lane = free.pop()  # There are no more threads than lanes.
            try:
                with self.claim(spec, lane) as (placed, context):
                    return Comparison(placed, context).run()
            finally:
                free.append(lane)

        if len(self._lanes) == 1:  # Stay on this thread, which Ctrl-C reaches.
            for spec in self.specs:
                finished(compare(spec))
            return
        pool = ThreadPoolExecutor(len(self._lanes))
        try:
            for future in as_completed([pool.submit(compare, spec) for spec in self.specs]):
                finished(future.result())
        finally:
            self._cancelled.set()
            pool.shutdown(cancel_futures=True)

    def place(self, spec: Spec) -> list[Placed]:
        """Where `claim` would put the experiments of another spec."""
        return place(spec, self._lanes[0], self._gpus)

    @contextmanager
    def claim(self, spec: Spec, lane: Lane | None = None) -> Iterator[tuple[list[Placed], ComparisonContext]]:
        """Wait for the devices, and hold them and the run's folder."""
        lane = lane or self._lanes[0]
        placed = place(spec, lane, self._gpus)
        with (
            claim(lane.cpus, spec.launcher.cpus, gpus_of(placed), self.progress, self._cancelled) as cpus,
            scratch_folder(self._cache) as scratch,
        ):
            run = self._run_id(spec)
            with locked(self.results / file_name(spec.name) / run / ".run"):
                yield placed, replace(self._context_of(spec, placed), run=run, cpus=cpus, scratch=scratch)

    def _context_of(self, spec: Spec, placed: list[Placed]) -> ComparisonContext:
        """As far as it is known before `claim`."""
        launcher, reason = self._launchers[spec.launcher]
        return ComparisonContext(
            spec=spec.name,
            run=self._id,
            baseline=placed[0].job.experiment.label,
            results=self.results,
            cache=self._cache,
            scratch=self._cache,
            cpus=self._lanes[0].cpus[: spec.launcher.cpus],
            launcher=launcher,
            launcher_reason=reason,
            progress=self.progress,
            cancelled=self._cancelled,
            provenance=self.provenance,
            refresh=self.refresh,
        )

    def _run_id(self, spec: Spec) -> str:
        if self.run_id or not self.resume:
            return self.run_id or self._id
        latest = latest_run(self.results, spec.name)
        self.progress.note(
            f"{spec.name}: resuming run {latest}" if latest else f"{spec.name}: no run to resume, so a new one starts"
        )
        return latest or self._id

    def _tell_devices(self) -> None:
        jobs = [each.job for _, placed in self._placed for each in placed]
        if any(job.device == "auto" for job in jobs):
            names = ", ".join(f"{gpu.name} ({gpu.uuid})" for lane in self._lanes for gpu in lane.gpus)
            self.progress.note(f"device: cuda, on {names}" if names else f"device: cpu, as {gpus.why_no_gpu()}")
        labels = {job.experiment.label for job in jobs}
        if left_out := {each.label for spec in self.specs for each in spec.experiment} - labels:
            self.progress.note(f"left out by only_on: {', '.join(sorted(left_out))}")


def _check_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"\0")
    except OSError as error:
        error.filename = str(folder)
        raise UserError(explain_os_error(error)) from None
