"""Takes the search's measurements on a bench. Nothing here is saved as a result."""

import math
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pkgutil import resolve_name
from statistics import fmean
from typing import Literal

from runner.contracts.requests import Encode, Preload, Survey, Versions
from runner.core.errors import UserError
from runner.engine.bench import Bench
from runner.engine.identify import identify
from runner.engine.placement import Placed
from runner.engine.trial import ComparisonContext, Trial
from runner.engine.turns import Turns
from runner.engine.worker import StageError
from runner.results.evidence import Evidence
from runner.results.speed import launch_figures
from runner.results.store import file_name
from runner.spec.dataset import Dataset
from runner.spec.experiment import Experiment
from runner.spec.features import BACKENDS
from runner.spec.model import Job
from runner.tuning.deadline import Deadline
from runner.tuning.goal import Loss
from runner.tuning.halves import at_most, halves
from runner.tuning.recipes import Recipe

# Enough to rule out a broken candidate, whose loss is tens of points.
FEW_ROWS = 64
# Below this, screening would save little of the scoring that it comes before.
_ROWS_TO_SCREEN = 4 * FEW_ROWS
# The shares of the time budget that scoring the baseline on one half, and confirming, may claim.
_SCORING_SHARE, _CONFIRMING_SHARE = 0.1, 0.6
# Separate splits share a stray row. Beyond this share, calibration reads the scored data under another name.
_SAME_DATA = 0.1
# Beside a quick candidate, a slow baseline is timed for longer than `timing.seconds`; and slices re-warm.
_TIMED_WORK = 2
_QUICK_MS, _SLACK = 250, 1.2
# A quick timing is so short that one burst of other work can spoil it.
_QUICK_TRIES = 3

Step = Literal["start", "score", "launch"]  # A launch is loading, and a few rounds at each shape.
Place = Callable[[Experiment, Dataset], Placed]


class UnavailableError(StageError):
    """A candidate's backend cannot be had."""


class DisturbedError(Exception):
    """Other work on the machine spoilt every quick timing of a candidate."""


class Measurer:
    """Keeps the baseline's worker, and one candidate's at a time. Measuring may raise StageError or OutOfTimeError."""

    def __init__(self, baseline: Job, place: Place, context: ComparisonContext, deadline: Deadline) -> None:
        assert baseline.dataset
        self.search_rows, self.held_out_rows = halves(baseline.dataset)
        self.scored: dict[str, Experiment] = {}  # By label: as it was scored, its calibration rows settled.
        self.calibrates_on_search_rows = False
        self._place, self._deadline = place, deadline
        self._logs = context.results / file_name(context.spec) / context.run / "search"
        self._took = defaultdict[tuple[str, Step], float](float)  # By label: the seconds that a step last took.
        self._unavailable: dict[tuple[object, ...], str] = {}  # By backend, image and add-on: the reason.
        self._few_rows: Dataset | None = None
        self._baseline_on: dict[str, Evidence] = {}  # By set of rows.
        self._reserve = 0.0
        self._candidate: Trial | None = None
        (scratch := context.scratch / "search").mkdir()
        self._context = replace(context, results=scratch / "reports", scratch=scratch)
        self._bench = Bench(self._context, place(baseline.experiment, self.search_rows))
        self.baseline = self._bench.baseline
        self.baseline.save()  # Makes the folder of the logs.
        self._watch = self._bench.watching(self.baseline.assignment.gpus)

    def start(self) -> None:
        """Time and score the baseline."""
        baseline = self.baseline
        with self._deadline.keeping(0), self._keeping_log(baseline):
            self._prepare(baseline, Recipe.of(baseline.job.experiment))
            baseline.show("a quick timing")
            with self._clock(baseline, "launch"), self._watch:
                self._bench.time_once([baseline], _QUICK_MS)
            scored = baseline.worker.call(Survey(), baseline.assignment).scored
            if scored and scored.count >= _ROWS_TO_SCREEN:
                self._few_rows = at_most(self.search_rows, FEW_ROWS)
                self._score(baseline, self._few_rows)
                self._fit_rows_to_budget(scored.count)
            self._score(baseline, self.search_rows)

    def close(self) -> None:
        self._bench.close()

    def time_to_confirm(self, labels: Sequence[str]) -> float:
        """Foresees the seconds that comparing these with the baseline will take, from their steps in the search."""
        timing, took, seconds = self.baseline.job.timing, self._took, 0.0
        for label in (self.baseline.name, *labels):
            # It starts twice: the launch that measures memory is a new interpreter.
            seconds += 2 * took[label, "start"] + took[label, "score"] + (timing.launches + 1) * took[label, "launch"]
            seconds += _TIMED_WORK * len(self.baseline.shapes) * timing.seconds
        return _SLACK * seconds

    def reserve_time(self, labels: Sequence[str]) -> None:
        """Keep back what confirming these will take. With none yet, the baseline stands for the first."""
        needed = self.time_to_confirm(labels or [self.baseline.name])
        if (timing := self.baseline.job.timing).precision:
            needed += timing.limit_s
        self._reserve = min(needed, _CONFIRMING_SHARE * self._deadline.seconds)

    def speedup(self, recipe: Recipe) -> float:
        """A quick figure from one launch, over all shapes. It orders candidates, and is never reported as a result."""
        for _ in range(_QUICK_TRIES):
            timed = self._time_beside_baseline(recipe)
            if not any(turns.is_disturbed for by_shape in timed for turns in by_shape):
                # The last phase is the whole step.
                before, after = ([turns.series(list(turns.work)[-1]) for turns in by_shape] for by_shape in timed)
                return math.exp(fmean(launch_figures(before, after)))
        raise DisturbedError(f"other work on the machine spoilt {_QUICK_TRIES} quick timings in a row")

    def _time_beside_baseline(self, recipe: Recipe) -> list[list[Turns]]:
        with self._working_on(recipe) as trial:
            trial.show("a quick timing")
            self.baseline.worker.call(Preload(), self.baseline.assignment)  # Again, if a fault stopped its worker.
            pair = [self.baseline, trial]
            with self._clock(trial, "launch"), self._watch:
                try:
                    timed = self._bench.time_once(pair, _QUICK_MS)
                except StageError as error:
                    if error.status != "out_of_memory":
                        raise
                    timed = [self._bench.time_once([alone], _QUICK_MS)[0] for alone in pair]
        # The two shared that launch, and the baseline's part of it is counted with the baseline.
        both = self._took[trial.name, "launch"]
        self._took[trial.name, "launch"] = max(both - self._took[self.baseline.name, "launch"], both / 4)
        return timed

    def screen(self, recipe: Recipe) -> Loss | None:
        """Score it on a few rows; None if there are hardly more than a few."""
        few = self._baseline_on.get("few")
        if not (self._few_rows and few) or (few.metric and few.score is None):  # A few labels may all be the same.
            return None
        with self._working_on(recipe) as trial:
            return self._score(trial, self._few_rows)

    def score(self, recipe: Recipe) -> Loss:
        with self._working_on(recipe) as trial:
            return self._score(trial, self.search_rows)

    def rank(self, recipe: Recipe) -> dict[str, float]:
        """The layers that it quantizes, each with the error that it causes, the most harmful first."""
        ranker = recipe.for_ranking()
        request = BACKENDS[ranker.backend].ranking_request
        assert request, "a backend that ranks layers names its request"
        self._close_candidate()
        try:
            with self._working_on(ranker, build=False) as trial:
                return dict(trial.worker.call(resolve_name(request)(), trial.assignment))
        finally:
            self._close_candidate()

    @contextmanager
    def _working_on(self, recipe: Recipe, *, build: bool = True) -> Iterator[Trial]:
        """The recipe's trial, prepared. Work on it is cancelled where the time for confirming begins."""
        with self._deadline.keeping(self._reserve):
            if not self._candidate or self._candidate.name != recipe.label:
                self._close_candidate()
                self._candidate = self._bench.open(self._place(recipe.experiment(), self.search_rows))
                self._check_backend(self._candidate)
                with self._keeping_log(self._candidate):
                    self._prepare(self._candidate, recipe, build=build)
            with self._keeping_log(self._candidate):
                yield self._candidate

    def _check_backend(self, trial: Trial) -> None:
        experiment = trial.job.experiment
        # Each service may have a program or an address of its own.
        key = experiment.backend, experiment.image, experiment.addon(), experiment.service() and experiment.label
        if key not in self._unavailable:
            try:
                trial.worker.call(Versions(), trial.assignment)
            except StageError as error:
                self._unavailable[key] = str(error)
        if key in self._unavailable:
            raise UnavailableError("failed", self._unavailable[key])

    def _prepare(self, trial: Trial, recipe: Recipe, *, build: bool = True) -> None:
        identify(trial)
        self._keep_calibration_from_held_out(trial, recipe)
        if build:
            with self._clock(trial, "start"):
                trial.worker.call(Preload(), trial.assignment)
            self._bench.build(trial)

    def _keep_calibration_from_held_out(self, trial: Trial, recipe: Recipe) -> None:
        """Where calibration would read the scored rows, it gets the search's half of them."""
        if not (rows := trial.job.experiment.calibration_rows()):
            return
        found, search = trial.worker.call(Survey(), trial.assignment), self.search_rows
        assert found.scored and found.calibration
        same_table = rows.path in (None, search.path) and found.calibration.split == found.scored.split
        shared = sum(notice.figure or 0 for notice in trial.report.warnings if notice.code == "calibration_overlap")
        if same_table or shared > _SAME_DATA * found.calibration.count:
            self.calibrates_on_search_rows = True
            settled = recipe.calibrated_on({"path": None, "split": found.scored.split, "part": search.part})
            trial.job = trial.assignment.job = self._place(settled.experiment(), search).job
            identify(trial)  # The split now has a name, under which it may not have been fetched yet.

    def _score(self, trial: Trial, rows: Dataset) -> Loss:
        """Each set of rows has a scratch folder of its own, so that the baseline's answers to both are kept."""
        part = "few" if rows is self._few_rows else "search"
        for each in (self.baseline, trial):
            each.scratch = self._context.scratch / str(each.report.position) / part
            each.scratch.mkdir(exist_ok=True)
        trial.assignment.scratch = str(trial.scratch)
        trial.job = trial.assignment.job = trial.job.model_copy(update={"dataset": rows})
        trial.assignment.encoded = trial.worker.call(Encode(), trial.assignment).scored
        with self._clock(trial, "score"):
            self._bench.score(trial)
        self.scored[trial.name] = trial.job.experiment
        if trial is self.baseline:
            self._baseline_on[part] = Evidence.of(trial.report)
        loss, job = Loss.of(trial.report, self._baseline_on[part]), trial.job
        is_like_baseline = job.model == self.baseline.job.model and not job.experiment.service()
        if job.gate and job.gate.min_agreement is not None and is_like_baseline and loss.drop and not loss.agreement:
            raise UserError(f"{trial.report.task} has no agreement beside its score; give --max-score-drop alone")
        return loss

    def _fit_rows_to_budget(self, rows: int) -> None:
        launch, score = self._took[self.baseline.name, "launch"], self._took[self.baseline.name, "score"]
        per_row = (score - min(launch, score / 2)) / FEW_ROWS  # Without the loading.
        if (limit := max(_ROWS_TO_SCREEN, int(_SCORING_SHARE * self._deadline.seconds / per_row))) < rows:
            self.search_rows, self.held_out_rows = at_most(self.search_rows, limit), at_most(self.held_out_rows, limit)
            self._context.progress.note(f"each half is cut from {rows:,} rows to {limit:,}, to fit --time-budget")

    @contextmanager
    def _clock(self, trial: Trial, step: Step) -> Iterator[None]:
        start = time.monotonic()
        yield
        self._took[trial.name, step] = time.monotonic() - start

    @contextmanager
    def _keeping_log(self, trial: Trial) -> Iterator[None]:
        """On a fault, copy its worker's log out of the scratch folder."""
        try:
            yield
        except StageError:
            trial.worker.stop()  # Its last words may still be on their way.
            if (log := trial.path.with_suffix(".log")).is_file():
                self._logs.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(log, self._logs / f"{file_name(trial.name)}.log")
            raise

    def _close_candidate(self) -> None:
        trial, self._candidate = self._candidate, None
        if trial:
            self._bench.close([trial])
