"""How loads are measured: in each launch the experiments take turns, a window each, and drain between."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import median

from runner.contracts.requests import Load as LoadModel
from runner.engine.isolation import record_isolation
from runner.engine.measurement import Measurement
from runner.engine.trial import Trial, alive
from runner.engine.worker import StageError
from runner.machine.isolation import IsolationWatch
from runner.results import wording
from runner.results.planning import Spread
from runner.results.report import Phase, ShapeResult
from runner.scenarios.serving import figures
from runner.scenarios.serving.alone import score_alone
from runner.scenarios.serving.conclude import PHASE, conclude_load
from runner.scenarios.serving.loads import Load, Window, loads_of, table_of, window_s
from runner.scenarios.serving.requests import Prime, Serve, Served
from runner.scenarios.serving.search import FIRST_STEP, LATER_STEP, Search
from runner.scenarios.serving.windows import Taken, take_window

# Before a window counts, its load runs for this share of it, or for so many latencies, to fill the server.
_LEAD_SHARE, _LEAD_LATENCIES = 0.2, 1.5
_REPLAYS = 16  # Of each load, over all launches.
_LEAST_IN_A_PROBE, _USUAL_PROBES = 2, 5


class LoadMeasurement(Measurement[Load]):
    def __init__(self, baseline: Trial, candidates: Sequence[Trial], watch: IsolationWatch) -> None:
        super().__init__(baseline, candidates, watch)
        self.label, self._limits = "serving", table_of(baseline.job).limits
        self._results = {
            (trial, load): result
            for trial in self.trials
            for load, result in zip(_loads(trial), trial.report.shapes, strict=True)
            if result.status in ("interrupted", "ok")
        }
        self._open = [key for key, result in self._results.items() if result.status == "interrupted"]
        self._taken: dict[tuple[Trial, Load], Taken] = defaultdict(Taken)
        self._lead_s: dict[Load, float] = {}
        self._alone_s: dict[object, float] = {}  # By launch, experiment and size of request.
        self._percent = self._case_end = 0.0
        self._windows = 0  # Of the case so far.

    @classmethod
    def measure_alone(cls, trial: Trial, watch: IsolationWatch) -> None:
        report, loads = trial.report, _loads(trial)
        report.shapes = [
            ShapeResult(load=str(each), sequence_length=each.length, new_tokens=each.new_tokens) for each in loads
        ]
        with trial.guard():
            trial.show("measuring load time and memory")
            loaded = trial.worker.call(LoadModel(cold=True, keep_imports=trial.keeps_imports), trial.assignment)
            report.environment.runtime, report.load_s, report.load_cost = loaded.runtime, loaded.load_s, loaded.cost
            sizes = {(each.length, each.new_tokens): each for each in loads}
            costs = {size: trial.worker.ask(Prime(load, measure=True)).cost for size, load in sizes.items()}
            for load, result in zip(loads, report.shapes, strict=True):
                cost = costs[load.length, load.new_tokens]
                result.phases = {PHASE: Phase(cost=cost and cost.model_copy(deep=True))}
            trial.worker.unload()
            trial.save()
        record_isolation(watch, [trial])

    def cases(self) -> list[Load]:
        return list(dict.fromkeys(load for trial in self.trials for load in _loads(trial)))

    def takes_part(self, trial: Trial, case: Load) -> bool:
        return (trial, case) in self._results

    def time_case(self, case: Load, trials: Sequence[Trial], launch: int) -> None:
        alone_s: dict[Trial, float] = {}
        for trial in trials:
            with trial.guard():
                if (key := (launch, trial, case.length, case.new_tokens)) not in self._alone_s:
                    self._alone_s[key] = trial.worker.ask(Prime(case)).alone_s
                alone_s[trial] = self._alone_s[key]
        seconds = window_s(self.baseline.job)
        lead_s = min(seconds, max(_LEAD_SHARE * seconds, _LEAD_LATENCIES * max(alone_s.values(), default=0)))
        # Experiments that do not fit in memory together come here one by one, and must get the same window.
        window = Window(case, seconds, self._lead_s.setdefault(case, lead_s), launch, 1000 * self.cases().index(case))
        if case.kind == "trace" and not launch:  # Nothing came before it.
            window = replace(window, lead_s=0)
        if case.kind == "capacity":
            self._search(window, alone_s)
        else:
            is_alone = case.kind == "concurrency" and case.amount == 1
            replays = 0 if is_alone else math.ceil(_REPLAYS / self.timing.launches)
            for trial in self._in_turn(alone_s):
                if served := self._serve(trial, case, window, replays, len(alone_s)):
                    self._taken[trial, case].windows.append(served)
                    self._tell(trial, case, served)

    def show_progress(self, label: str, done: int, total: int) -> None:
        self._percent, self._case_end, self._windows = 100 * done / total, 100 * (done + 1) / total, 0
        super().show_progress(label, int(self._percent), 100)

    def end_launch(self) -> None:
        self.check_isolation()

    def spreads(self) -> list[Spread]:
        return []

    def conclude(self) -> None:
        for trial, load in self._open:
            if not trial.failed:
                partner = None if trial is self.baseline else self._taken.get((self.baseline, load))
                result = self._results[trial, load]
                conclude_load(trial, load, result, self._taken[trial, load], partner, together=self.together)
        for trial in alive(dict.fromkeys(trial for trial, _ in self._open)):
            with trial.guard():
                score_alone(trial)

    def _in_turn(self, trials: Sequence[Trial] | dict[Trial, float]) -> list[Trial]:
        going = list(alive(trials))
        return self._order.sample(going, len(going))

    def _serve(self, trial: Trial, case: Load, window: Window, replays: int, windows: int) -> Served | None:
        """`windows` is about how many the case has in this launch."""
        start, left = self._percent, max(windows - self._windows, 2 if case.kind == "capacity" else 1)
        self._percent, self._windows = start + (self._case_end - start) / left, self._windows + 1
        request = Serve(window, replays, self.label, (start, self._percent))
        try:
            return take_window(
                trial, request, self._taken[trial, case], partial(self._watch.troubles, set(trial.assignment.gpus))
            )
        except StageError as error:
            trial.fail(error.status, f"at {case}: {error}")
            return None

    def _tell(self, trial: Trial, case: Load, served: Served) -> None:
        median_ms, failed = figures.percentile_of([served], "latency", 50), sum(map(bool, served.errors))
        parts = [
            f"{wording.figure(served.per_s)}/s",
            median_ms and f"median {wording.duration(median_ms)}",
            failed and f"{failed:,} failed",
        ]
        said = ", ".join(str(part) for part in parts if part)
        trial.context.progress.note(f"{trial.name}, launch {self.launches + 1}, {case}: {said}")

    def _search(self, window: Window, alone_s: dict[Trial, float]) -> None:
        """Each launch has a search of its own, so that their results give an interval."""
        case, least, searches = window.load, _LEAST_IN_A_PROBE / window.seconds, {}
        for trial in alone_s:
            earlier = list(filter(None, self._taken[trial, case].capacities))
            guess = median(earlier) if earlier else 0.7 * trial.job.experiment.instances / alone_s[trial]
            searches[trial] = Search(max(least, guess), LATER_STEP if earlier else FIRST_STEP, least)
        best: dict[Trial, Served] = {}
        while going := [trial for trial in self._in_turn(alone_s) if searches[trial].rate]:
            window = replace(window, number=window.number + 1)
            for trial in going:
                search, taken = searches[trial], self._taken[trial, case]
                load = replace(case, kind="rate", amount=search.rate or 0)
                if served := self._serve(trial, case, replace(window, load=load), 0, _USUAL_PROBES * len(alone_s)):
                    taken.probes.append((load.amount, served, held := figures.window_holds(served, self._limits)))
                    best[trial] = served if held or not search.holds else best[trial]
                    search.tell(held)
                    search.rate = None if taken.conditions.too_few_clean else search.rate
        for trial in alive(best):
            # Just above the capacity a short window cannot show that the queue grows, but less gets done than came.
            self._taken[trial, case].capacities.append(best[trial].per_s if searches[trial].holds else 0)
            self._taken[trial, case].windows.append(best[trial])
            self._tell(trial, case, best[trial])


def _loads(trial: Trial) -> list[Load]:
    return loads_of(trial.job, trial.report.task)
