"""The bench: it prepares, scores and times a baseline and its candidates. Whoever uses it chooses the candidates."""

import random
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import count
from pkgutil import resolve_name
from typing import Any

from runner.contracts.requests import Build, Load, Predict, Preload, Score
from runner.core.files import write_atomically
from runner.engine.measurement import Measurement
from runner.engine.memory_groups import groups_that_fit
from runner.engine.placement import Placed
from runner.engine.trial import ComparisonContext, Trial, alive
from runner.engine.turns import Turns, take_turns
from runner.engine.worker import StageError, Worker
from runner.machine.isolation import IsolationWatch
from runner.results import warnings


class Bench:
    """Owns the experiments' workers until it is closed. An experiment is opened, identified, and then worked on.

    `run` records a fault in its experiment's report, and goes on. The single steps raise StageError.
    """

    def __init__(self, context: ComparisonContext, baseline: Placed) -> None:
        self._context, self._positions = context, count()
        self._open: list[Trial] = []
        self._watch: IsolationWatch | None = None
        self.baseline = self.open(baseline)

    def open(self, placed: Placed) -> Trial:
        self._open.append(trial := Trial(placed, next(self._positions), self._context))
        return trial

    def close(self, trials: Sequence[Trial] | None = None) -> None:
        """Stop the workers of `trials`, or of all."""
        with ExitStack() as stack:  # A second Ctrl-C while one closes must not leave the others running.
            for trial in list(self._open if trials is None else trials):
                self._open.remove(trial)
                stack.callback(trial.close)

    def watching(self, gpus: Sequence[str]) -> IsolationWatch:
        """Enter it once, around every `run`: a watch needs many polls to notice a process that the host cannot see."""
        self._watch = IsolationWatch(gpus, self._pids)
        return self._watch

    def preload(self, trial: Trial) -> None:
        """Begin to import its libraries, ahead of `run`: that takes seconds, in which the next experiment can start."""
        if not (trial.failed or trial.keeps_imports):
            with trial.guard():
                trial.worker.begin(Preload(), trial.assignment)

    def run(self, candidates: Sequence[Trial]) -> None:
        """Take the candidates, and the first time the baseline too, through to finished reports."""
        new = [trial for trial in (self.baseline, *candidates) if not trial.report.finished_at]
        for trial in alive(sorted(new, key=lambda trial: trial.worker.busy)):  # One builds while another imports.
            with trial.guard():
                if not trial.keeps_imports:
                    trial.show("importing its libraries")
                    trial.worker.finish()
                self.build(trial)
        # Scoring is forked from the cold start's imports where those are kept. Else it reads the libraries in for it.
        if self.baseline.keeps_imports:
            self._measure_alone(new)
            self._score_all(new)
        else:
            self._score_all(new)
            self._measure_alone(new)
        self._measure(candidates)

    def build(self, trial: Trial) -> None:
        """Where checking an export at one shape runs out of memory, the worker marks it, and passes over it next."""
        if not trial.job.traits.needs_model:
            return
        trial.show("building")
        while True:
            marks = set(trial.scratch.glob("*.unchecked"))
            try:
                trial.report.artifact = trial.assignment.artifact = trial.worker.call(Build(), trial.assignment)
                return
            except StageError as error:
                if error.status != "out_of_memory" or set(trial.scratch.glob("*.unchecked")) == marks:
                    raise

    def score(self, trial: Trial) -> None:
        """Score it on its dataset, if it has one, and hold its answers against the baseline's."""
        if not trial.job.dataset:
            return
        baseline = self.baseline
        paired = baseline is not trial and baseline.report.quality is not None
        trial.assignment.baseline_scratch = str(baseline.scratch) if paired else None
        trial.show("predicting")
        runtime, environment = trial.worker.call(Predict(), trial.assignment), trial.report.environment
        environment.runtime = environment.runtime or runtime  # What is timed may be set up in another way.
        trial.show("scoring")
        quality = trial.worker.call(Score(), trial.assignment)
        if reason := trial.changed_input():
            raise StageError("failed", reason)
        if paired:
            from runner.results.quality import pair_scores

            quality = pair_scores(quality, trial.scratch, baseline.scratch, trial.job.seed)
            if (changes := trial.scratch / "changed.csv").is_file():
                write_atomically(kept := trial.path.with_suffix(".changed.csv"), changes.read_bytes())
                quality.changed_file = kept.name
        trial.report.quality = quality
        trial.save()

    def time_once(self, trials: Sequence[Trial], budget_ms: float) -> list[list[Turns]]:
        """For each of `trials`, its turns at each shape in a single launch. That is too little for a report."""
        workers, order, by_shape = [trial.worker for trial in trials], random.Random(self.baseline.job.seed), []
        gpus = {uuid for trial in trials for uuid in trial.assignment.gpus}
        troubles = partial(self._watch.troubles, gpus) if self._watch else set[str]
        try:
            for trial in trials:
                trial.worker.begin(Load(), trial.assignment)
            for worker in workers:
                worker.finish()
            for shape in trials[0].shapes:
                by_shape.append(take_turns(workers, shape.model_dump(), budget_ms, order, gpu_troubles=troubles))
                if error := next((turns.error for turns in by_shape[-1] if turns.error), None):
                    raise StageError(error.status, f"at {shape}: {error}")
        except StageError:
            for worker in workers:  # One may still be loading.
                worker.stop()
            raise
        Worker.unload_all(workers)
        return [list(turns) for turns in zip(*by_shape, strict=True)]

    def _score_all(self, trials: Sequence[Trial]) -> None:
        scored = [trial for trial in trials if trial.job.dataset]
        for trial in alive(scored):
            if trial.keeps_imports:  # Its scoring libraries are still missing.
                with trial.guard():
                    trial.worker.begin(Preload(), trial.assignment)
        for trial in alive(scored):
            with trial.guard():
                self.score(trial)

    def _begin_measuring(self) -> tuple[type[Measurement[Any]], IsolationWatch]:
        assert self._watch, "`run` is called inside `watching`"
        self._watch.take()  # Whoever used a GPU before now disturbed no measurement.
        return resolve_name(self.baseline.job.traits.measurement), self._watch

    def _measure_alone(self, trials: Sequence[Trial]) -> None:
        measurement, watch = self._begin_measuring()
        for trial in alive(trials):
            measurement.measure_alone(trial, watch)

    def _measure(self, candidates: Sequence[Trial]) -> None:
        baseline = self.baseline
        measurement, watch = self._begin_measuring()
        for group, together in groups_that_fit(None if baseline.failed else baseline, list(alive(candidates))):
            if group or not baseline.report.finished_at:
                measurement(baseline, group, watch).run(together=together)
            self._finish(group)

    def _finish(self, candidates: Sequence[Trial]) -> None:
        baseline = self.baseline
        if not baseline.failed and (changed := baseline.changed_input()):  # The candidates were paired with it.
            for trial in alive([baseline, *candidates]):
                trial.discard(changed)
        baseline.succeed()
        for trial in alive(candidates):
            if baseline.report.status == "ok":
                trial.report.baseline_fingerprint = baseline.report.fingerprint
            elif baseline.failed or baseline.report.status != "out_of_memory":
                trial.warn(warnings.unpaired(baseline.name))
            trial.succeed()

    def _pids(self) -> set[int]:
        return {pid for trial in list(self._open) for pid in trial.worker.pids()}
