"""The one timing loop, and what a scenario tells it: which cases to time, and how their samples are summarised."""

import random
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Generic, TypeVar

from runner.contracts.requests import Case, Load
from runner.engine.isolation import record_isolation
from runner.engine.trial import Trial, alive
from runner.engine.turns import Turns, take_turns
from runner.engine.worker import Worker
from runner.machine.isolation import IsolationWatch
from runner.results import warnings
from runner.results.planning import Spread, make_plan
from runner.results.report import Plan

Key = TypeVar("Key")  # What a scenario knows a case by, such as a shape.


class Measurement(ABC, Generic[Key]):
    """Times a group of candidates against the baseline, launch by launch, and writes it into their reports.

    A baseline that an earlier group completed is timed again, but only for its new partners' reports.
    """

    label: str  # What the progress line says meanwhile.

    def __init__(self, baseline: Trial, candidates: Sequence[Trial], watch: IsolationWatch) -> None:
        self.baseline, self.trials = baseline, list(alive([baseline, *candidates]))
        self.timing, self._watch = baseline.job.timing, watch
        # Holds other users of the GPU, since the last call, against these experiments.
        self.check_isolation: Callable[[], None] = partial(record_isolation, watch, self.trials)
        self.together = True
        self.launches = 0  # How many are done.
        self.plan: Plan | None = None  # With `timing.precision`, from the end of the pilot.
        self._order, self._rounds_s = random.Random(baseline.job.seed), 0.0
        self._deadline = 0.0  # Of the plan.
        self._has_waited = False

    @classmethod
    def measure_alone(cls, trial: Trial, watch: IsolationWatch) -> None:
        """Measure what needs no other experiment loaded. It comes once for each, before groups are formed."""

    @abstractmethod
    def cases(self) -> Sequence[Key]:
        """What to time, in order. It is called once, before the first launch."""

    @abstractmethod
    def takes_part(self, trial: Trial, case: Key) -> bool: ...

    @abstractmethod
    def time_case(self, case: Key, trials: Sequence[Trial], launch: int) -> None:
        """Have the loaded `trials` take turns, and keep their samples."""

    def show_progress(self, label: str, done: int, total: int) -> None:
        """Before each case of each launch."""
        self.baseline.context.progress.step(label, done, total)

    def end_launch(self) -> None:
        """Put the samples so far into the reports, which are then saved."""

    @abstractmethod
    def spreads(self) -> Sequence[Spread]:
        """After the pilot: those of the speedups that it will report."""

    @abstractmethod
    def conclude(self) -> None:
        """Summarise the samples in the reports."""

    def run(self, *, together: bool) -> None:
        """If they do not fit in memory `together`, whole launches alternate."""
        self.together, cases, timing = together, self.cases(), self.timing
        start, label = time.monotonic(), f"{self.label}, as a pilot" if timing.precision else self.label
        for _ in range(timing.launches if timing.seconds else 0):
            self._launch_all(cases, label, range(timing.launches))
        if timing.precision and self.launches and (spreads := self.spreads()):
            self._follow_plan(cases, spreads, timing.precision, time.monotonic() - start)
        self.conclude()

    def take_turns(
        self, trials: Sequence[Trial], case: Case, seconds: float, *, first_round: int = 0, make_up: bool = True
    ) -> list[Turns]:
        """One launch's share of `seconds`, for each of the loaded `trials`."""
        done = take_turns(
            [trial.worker for trial in trials],
            case,
            1000 * seconds / self.timing.launches,
            self._order,
            first_round=first_round,
            stretch=self.plan.stretch if self.plan else 1,
            make_up=make_up,
            precision=self.timing.precision,
            left_s=self._deadline - time.monotonic() if self.plan else None,
            gpu_troubles=partial(self._watch.troubles, {uuid for trial in trials for uuid in trial.assignment.gpus}),
            on_waiting=self._tell_waiting,
        )
        self._rounds_s += done[0].conditions.seconds
        for trial in trials if done[0].conditions.is_blind else ():
            trial.warn(warnings.DISTURBANCE_UNKNOWN)
        return done

    def _tell_waiting(self, seconds: float) -> None:
        if not self._has_waited:
            self.baseline.context.progress.note(f"other work disturbs the timing; waiting up to {seconds:.0f} s for it")
        self._has_waited = True

    def _follow_plan(self, cases: Sequence[Key], spreads: Sequence[Spread], precision: float, pilot_s: float) -> None:
        rounds_s, left_s = self._rounds_s / self.launches, self.timing.limit_s - pilot_s
        launch_s, self._deadline = pilot_s / self.launches - rounds_s, time.monotonic() + left_s
        self.plan = plan = make_plan(spreads, precision, launch_s=launch_s, rounds_s=rounds_s, left_s=left_s)
        later, each_s = range(plan.pilot, plan.launches), launch_s + plan.stretch * rounds_s
        if later:
            reason = "as timing.max_seconds allows" if (len(later) + 1) * each_s > left_s else "for timing.precision"
            message = f"{len(later)} more launch(es), {reason}: about {len(later) * each_s:.0f} s"
            self.baseline.context.progress.note(message)
        for _ in later:
            # Launches may have become slower than the pilot's, and failures or other work may leave no speedup.
            if time.monotonic() + each_s / 2 > self._deadline or not self.spreads():
                break
            self._launch_all(cases, self.label, later)

    def _launch_all(self, cases: Sequence[Key], label: str, stage: range) -> None:
        alone = [[trial] for trial in self._order.sample(self.trials, len(self.trials))]
        groups = [self.trials] if self.together else alone
        steps = len(groups) * len(cases)
        for number, trials in enumerate(groups):
            for done, case in enumerate(cases, start=stage.index(self.launches) * steps + number * len(cases)):
                self.show_progress(label, done, len(stage) * steps)
                taking_part = [one for one in trials if self.takes_part(one, case)]
                if self._is_wanted(case) and (loaded := _load(taking_part, self.launches)):
                    self.time_case(case, loaded, self.launches)
            Worker.unload_all(trial.worker for trial in trials)
        self.launches += 1
        self.end_launch()
        for trial in self.trials:
            trial.save()

    def _is_wanted(self, case: Key) -> bool:
        """A baseline whose report is finished is not loaded for partners that have all dropped out."""
        return any(self.takes_part(trial, case) for trial in alive(self.trials) if not trial.report.finished_at)


def _load(trials: Sequence[Trial], launch: int) -> list[Trial]:
    """Launch those that are not loaded, all at once. Returns those that then are."""
    waiting = deque(trial for trial in alive(trials) if not trial.worker.loaded)
    waiting.rotate(-launch)  # Being loaded first can change a launch's speed a little, so they take turns at that too.
    for trial in waiting:
        with trial.guard():
            trial.worker.begin(Load(), trial.assignment)
    for trial in waiting:
        with trial.guard():
            trial.worker.finish()
    return list(alive(trials))
