"""Conducts one comparison: a baseline and its candidates, a few at a time."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from runner.engine import resume, stages
from runner.engine.groups import groups_that_fit
from runner.engine.isolation import IsolationWatch, isolation_notice
from runner.engine.placement import Placed
from runner.engine.probe import probe
from runner.engine.site import Site
from runner.engine.timing import GroupTiming
from runner.engine.trial import Trial, blank_report
from runner.engine.worker import StageError
from runner.results import cautions
from runner.results.report import Report
from runner.results.store import report_path, save_report

# Each has an idle worker that holds its libraries, and a round must stay short for its slices to count as paired.
CANDIDATES_AT_ONCE = 5


def announce(placed: Sequence[Placed], site: Site) -> list[Path]:
    """Give every experiment a report from the start, so that even a killed run has a reason for each."""
    paths = []
    for position, each in enumerate(placed):
        report = blank_report(each, position, site)
        paths.append(path := report_path(site.results, report))
        if not resume.finished_report(path):
            resume.set_aside(path)
            save_report(report, path)
    return paths


class Comparison:
    def __init__(self, placed: Sequence[Placed], site: Site) -> None:
        self._placed, self._site = placed, site
        self._open: list[Trial] = []
        self._watch: IsolationWatch | None = None

    def run(self) -> list[Path]:
        """Returns the paths of the reports, in the spec's order."""
        paths = announce(self._placed, self._site)
        with ExitStack() as stack:
            stack.callback(self._close, self._open)
            if gpus := sorted({placed.gpu.uuid for placed in self._placed if placed.gpu}):
                self._watch = stack.enter_context(IsolationWatch(gpus, self._pids))
            baseline = self._begin(0, None)
            pending = self._pending(baseline)
            candidates = list(islice(pending, CANDIDATES_AT_ONCE))
            unprepared = [baseline] if candidates or not baseline.kept else []
            while unprepared or candidates:
                self._prepare([*unprepared, *candidates], baseline)
                self._measure(baseline, candidates, [*unprepared, *candidates])
                self._close(candidates)
                unprepared, candidates = [], list(islice(pending, CANDIDATES_AT_ONCE))
        return paths

    def _pending(self, baseline: Trial) -> Iterator[Trial]:
        for position in range(1, len(self._placed)):
            trial = self._begin(position, baseline)
            if trial.kept or trial.failed:
                self._close([trial])
            else:
                yield trial

    def _begin(self, position: int, baseline: Trial | None) -> Trial:
        """Identify an experiment, and see whether an earlier attempt has already done just that."""
        trial = Trial(self._placed[position], position, self._site)
        self._open.append(trial)
        earlier = resume.finished_report(trial.path)
        try:
            stages.identify(trial)
        except StageError as error:
            resume.set_aside(trial.path)
            trial.fail(error.status, str(error))
            return trial

        def fits(report: Report) -> bool:
            paired = not baseline or report.baseline_fingerprint == baseline.report.fingerprint
            return paired and (report.baseline, report.fingerprint) == (self._site.baseline, trial.report.fingerprint)

        if earlier and not fits(earlier):
            trial.site.progress.note(f"{trial.name}: its inputs or its baseline changed")
            resume.set_aside(trial.path)
        trial.kept = bool(earlier and fits(earlier)) or resume.restore(trial.path, fits)
        if trial.kept:
            resume.adopt_gate(trial.path, trial.report)
            trial.site.progress.note(f"{trial.name}: kept")
        trial.save()
        if not trial.kept:
            self._preload(trial)
        return trial

    def _preload(self, trial: Trial) -> None:
        """Imports take seconds, so they go on while the next experiment starts."""
        with trial.guard():
            trial.worker.begin("preload", trial.assignment)

    def _prepare(self, trials: Sequence[Trial], baseline: Trial) -> None:
        for trial in _alive(trials):
            with trial.guard():
                if trial.kept:
                    trial.worker.begin("preload", trial.assignment)
                trial.show("importing its libraries")
                trial.worker.finish()
                stages.build(trial)
                stages.score(trial, baseline)

    def _measure(self, baseline: Trial, candidates: list[Trial], unprobed: list[Trial]) -> None:
        if self._watch:
            self._watch.take()  # Whoever used the GPU before now disturbed no measurement.
        if baseline.job.scenario == "operators":
            self._measure_operators(baseline, candidates)
            return
        for trial in _alive(unprobed):
            with trial.guard():
                probe(trial)
            self._check_isolation([trial])
        for group, together in groups_that_fit(None if baseline.failed else baseline, list(_alive(candidates))):
            partner = None if baseline.failed else baseline
            if (group or (partner and partner in unprobed)) and baseline.job.timing.seconds:
                GroupTiming(partner, group, together=together).run(self._check_isolation)
            self._finish(baseline, group)

    def _measure_operators(self, baseline: Trial, candidates: list[Trial]) -> None:
        from runner.engine.operators import measure_operators

        measure_operators(baseline, list(_alive(candidates)))
        self._check_isolation([baseline, *candidates])
        self._finish(baseline, candidates)

    def _finish(self, baseline: Trial, candidates: Sequence[Trial]) -> None:
        baseline.succeed()
        for trial in _alive(candidates):
            if baseline.report.status == "ok":
                trial.report.baseline_fingerprint = baseline.report.fingerprint
            else:
                trial.warn(cautions.unpaired(baseline.name))
            trial.succeed()

    def _check_isolation(self, trials: Sequence[Trial]) -> None:
        if not self._watch:
            return
        intruders = self._watch.take()
        for trial in (trial for trial in _alive(trials) if trial.placed.gpu):
            environment, policy = trial.report.environment, trial.job.launcher.isolation
            seen = (environment.isolation or {}).get("intruders", [])
            seen += [intruder for intruder in intruders if intruder not in seen]
            blind = self._watch.blind
            environment.isolation = {"policy": policy, "method": self._watch.method, "blind": blind, "intruders": seen}
            if blind:
                trial.warn(cautions.isolation_unknown(blind))
            if intruders:
                trial.warn(isolation_notice(intruders))
            if policy == "error" and (intruders or blind):
                notice = isolation_notice(intruders) if intruders else cautions.isolation_unknown(str(blind))
                trial.fail("failed", f"{notice.message} {notice.remedy}")

    def _pids(self) -> set[int]:
        return {pid for trial in list(self._open) for pid in trial.worker.pids()}

    def _close(self, trials: Sequence[Trial]) -> None:
        with ExitStack() as stack:  # A second Ctrl-C while one closes must not leave the others running.
            for trial in list(trials):
                self._open.remove(trial)
                stack.callback(trial.close)


def _alive(trials: Sequence[Trial]) -> Iterator[Trial]:
    return (trial for trial in trials if not trial.failed)
