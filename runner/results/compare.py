"""Checks a run for regressions against an earlier one.

Two runs meet different machines, or one machine in different moods. A speedup over the run's own baseline cancels
most of that, so it is the figure compared. Only what has no such speedup is compared by its time.
"""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path

from runner.results import wording
from runner.results.checks import Check, Estimate, Finding, Outcome
from runner.results.collapse import collapses
from runner.results.evidence import Evidence, estimate_of
from runner.results.limits import describe
from runner.results.presentation import presentation_of
from runner.results.report import Report
from runner.results.rows import CASE, Row, rows_of
from runner.results.store import StoredRun, latest_runs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Limits:
    max_slowdown: float = 0.05
    # The interval of an unpaired time covers the noise within a run, but not how far the machine drifted between two.
    max_drift: float = 0.25
    max_score_drop: float = 0.01


def compare(old: Mapping[str, StoredRun], new: Mapping[str, StoredRun], limits: Limits) -> list[Check]:
    """`old` and `new` are by spec."""
    checks = []
    for spec in dict.fromkeys([*old, *new]):
        runs = old.get(spec), new.get(spec)
        for path in (path for run in runs if run for path in run.unreadable):
            checks.append(Check(spec, path.stem, "report", "fail", f"{path} cannot be read"))
        before, after = ({report.experiment: report for report in run.reports} if run else {} for run in runs)
        for name in dict.fromkeys([*before, *after]):
            findings = _experiment(before.get(name), after.get(name), limits, alone=len(after) == 1)
            checks += [Check(spec, name, *finding) for finding in findings]
    return checks


def compare_pair(old: Report, new: Report, limits: Limits) -> Iterator[Finding]:
    """For two reports of one run, of which `old` is the baseline. They were timed in turns, and on the same rows."""
    yield (status := _status(old, new))
    if status[1] != "pass":
        return
    before, after = rows_of(old), rows_of(new)
    yield from presentation_of(old).findings(old, new)
    cases = {itemgetter(*CASE)(row): row for row in before}
    for row in (row for row in after if _is_timed(row) and not row["capacity"]):
        name, partner = f"time at {wording.shape_name(row)}", cases.get(itemgetter(*CASE)(row))
        if row["disturbance"]:
            yield name, "unclear", f"the timing was disturbed ({row['disturbance']})"
        elif not (partner and partner["latency_p50_ms"] and row["speedup"]):
            yield name, "unclear", "it was not timed beside the old side"
        else:
            slowdown = Estimate(*(1 / row[key] - 1 for key in ("speedup", "speedup_high", "speedup_low")))
            # Not both medians: where the machine changes speed, they can be far from the paired figure.
            yield name, *_judge(slowdown, f"from {wording.duration(partner['latency_p50_ms'])}", limits)
    unpaired = None if after[0]["score_delta"] is not None else "the two sides' examples could not be paired"
    for finding in _score(before[0] | {"data_id": after[0]["data_id"]}, after[0], limits.max_score_drop, unpaired):
        yield finding
        if finding[1] == "pass":
            yield from _collapse(Evidence.of(old, before), Evidence.of(new, after))
    if before[0]["score"] is None and (agreement := after[0]["agreement"]) is not None:
        detail = f"{agreement:.1%} equal the old side's; {100 * limits.max_score_drop:g}% may differ"
        yield "answers", Estimate.exactly(1 - agreement).at_most(limits.max_score_drop)[0], detail


def _experiment(old: Report | None, new: Report | None, limits: Limits, *, alone: bool) -> Iterator[Finding]:
    yield (status := _status(old, new))
    if old and new and status[1] == "pass":
        yield from _figures(old, new, limits, alone=alone)


def _status(old: Report | None, new: Report | None) -> Finding:
    if new is None:
        return "status", "fail", "it is in the old run, but not in the new one"
    if failed := next((row for row in rows_of(new) if row["status"] != "ok"), None):
        what = " at ".join(filter(None, [failed["status"], wording.size_name(failed)]))
        return "status", "fail", ": ".join(filter(None, [what, failed["reason"]]))
    if old is None:
        return "status", "pass", "it is new, so there is nothing to compare"
    if all(row["status"] != "ok" for row in rows_of(old)):
        return "status", "unclear", f"it ran, but has nothing to be compared with: its old status is {old.status}"
    return "status", "pass", "it ran in both"


def compare_folders(old: Path, new: Path, limits: Limits, tell: Callable[[str], None]) -> list[Check]:
    """Each is a run's folder, or a results folder. `tell` hears which runs are compared."""
    before, after = latest_runs(old), latest_runs(new)
    # Runs that are named outright may be of specs with different names.
    if [run.folder for run in (*before.values(), *after.values())] == [old, new]:
        before = dict(zip(after, before.values(), strict=True))
    return compare_runs(before, after, limits, tell)


def compare_runs(
    before: Mapping[str, StoredRun], after: Mapping[str, StoredRun], limits: Limits, tell: Callable[[str], None]
) -> list[Check]:
    for spec in filter(after.__contains__, before):
        first, second = before[spec].reports[0].run, after[spec].reports[0].run
        tell(f"{spec}: run {second} against {first}")
        if first == second:
            log.warning("%s is compared with itself; name an earlier run's folder as OLD", wording.plain(spec))
    return compare(before, after, limits)


def _figures(old: Report, new: Report, limits: Limits, *, alone: bool) -> Iterator[Finding]:
    before, after, presentation = rows_of(old), rows_of(new), presentation_of(old)
    yield from presentation.findings(old, new)
    is_disturbed = any(row["disturbance"] for row in before + after)
    if not is_disturbed and (unlike := presentation.unlike_timings(old, new)):
        yield unlike
    else:
        yield from _speeds(before, after, limits, alone=alone)
    misread = _read_differently(old, new) if presentation.scores_examples else None
    for finding in _score(before[0], after[0], limits.max_score_drop, misread):
        yield finding
        if finding[1] == "pass" and presentation.scores_examples:
            yield from _collapse(Evidence.of(old, before), Evidence.of(new, after))


def _speeds(before: list[Row], after: list[Row], limits: Limits, *, alone: bool) -> Iterator[Finding]:
    case_of = itemgetter(*CASE)
    cases = {case_of(row): row for row in after}
    for old in (row for row in before if row["status"] == "ok" and _is_timed(row)):
        where, new = wording.shape_name(old), cases.get(case_of(old))
        times_data = old["sequence_length"] == "dataset" or not old["presentation"].scores_examples
        if new and (spoilt := _disturbed(old, new)):
            yield f"speed at {where}", "unclear", spoilt
        elif new is None or not _is_timed(new):
            yield f"speed at {where}", "fail", "it is timed in the old run, but not in the new one"
        elif times_data and (old["data_id"], old["examples"]) != (new["data_id"], new["examples"]):
            yield f"speed at {where}", "unclear", "the runs timed different data"
        elif old["speedup"] and new["speedup"] and old["baseline"] == new["baseline"]:
            yield f"speedup at {where}", *_paired(old, new, limits)
        elif old["capacity"] or new["capacity"]:  # Its latency is that at another rate. Its scenario judges it.
            continue
        elif times := _times(old, new):
            yield f"latency at {where} (unpaired)", *_unpaired(_excess(new, old, "latency_p50_ms"), times, limits)
        elif alone or not old["baseline"] == old["experiment"] == new["baseline"]:
            yield f"speed at {where}", "unclear", "the runs share neither a speedup over one baseline nor hardware"


def _is_timed(row: Row) -> bool:
    return any(row[key] is not None for key in ("latency_p50_ms", "speedup", "disturbance"))


def _disturbed(old: Row, new: Row) -> str | None:
    sides = {"old": old["disturbance"], "new": new["disturbance"]}
    return "; ".join(f"the {side} run was disturbed ({seen})" for side, seen in sides.items() if seen) or None


def _times(old: Row, new: Row) -> str | None:
    """Such as `10.0 ms, now 12.0 ms`. None unless both were timed on the same hardware."""
    before, after = old["latency_p50_ms"], new["latency_p50_ms"]
    comparable = before and after and old["hardware_id"] and old["hardware_id"] == new["hardware_id"]
    return f"{wording.duration(before)}, now {wording.duration(after)}" if comparable else None


def _paired(old: Row, new: Row, limits: Limits) -> tuple[Outcome, str]:
    figures = f"{wording.figure(old['speedup'])}x, now {wording.figure(new['speedup'])}x"
    outcome, detail = _judge(_excess(old, new, "speedup"), figures, limits)
    if old["hardware_id"] != new["hardware_id"]:
        detail += "; the hardware differs"
    elif outcome == "fail" and (times := _times(old, new)):  # A faster baseline lowers a speedup too.
        detail += f"; its own time, unpaired: {times}"
    return outcome, detail


def _unpaired(slowdown: Estimate, times: str, limits: Limits) -> tuple[Outcome, str]:
    outcome, detail = _judge(slowdown, times, limits)
    if outcome == "fail" and slowdown.at_most((1 + limits.max_slowdown) * (1 + limits.max_drift) - 1)[0] != "fail":
        return "unclear", f"{detail}, but the machine may have drifted by {100 * limits.max_drift:g}% (--max-drift)"
    return outcome, detail


def _judge(slowdown: Estimate, figures: str, limits: Limits) -> tuple[Outcome, str]:
    limit, too_wide = limits.max_slowdown, wording.ratio_is_too_wide(1 + (slowdown.low or 0), 1 + (slowdown.high or 0))
    change = describe(slowdown, lambda share: f"{wording.signed(share)}%", limit if too_wide else None)
    return slowdown.at_most(limit)[0], f"{figures}: time {change}; the limit is +{100 * limit:g}%"


def _excess(top: Row, bottom: Row, column: str) -> Estimate:
    """`top / bottom - 1`. The runs are independent, so on a log scale their margins add in quadrature (MOVER)."""
    a, b = estimate_of(top, column), estimate_of(bottom, column)
    assert a and b
    ratio = a.value / b.value
    if not (a.low and a.high and b.low and b.high) or min(a.low, b.low) < 0:
        return Estimate(ratio - 1)
    down = math.hypot(math.log(a.value / a.low), math.log(b.high / b.value))
    up = math.hypot(math.log(a.high / a.value), math.log(b.value / b.low))
    return Estimate(ratio - 1, ratio * math.exp(-down) - 1, ratio * math.exp(up) - 1)


def _collapse(old: Evidence, new: Evidence) -> Iterator[Finding]:
    """What a score that passes may hide. The two runs' answers were not paired, so only their metrics can show it."""
    drop = (old.score or 0) - (new.score or 0) if old.metric_traits.is_absolute else 0
    if found := next(collapses(replace(new, drop=Estimate.exactly(drop), agreement=None), old), None):
        yield "quality", "unclear", f"it {found[1]}"


def _read_differently(old: Report, new: Report) -> str | None:
    """Two releases may read the same file differently, which `data_id` cannot know."""
    if not (old.quality and new.quality):
        return None
    if old.quality.examples != new.quality.examples:
        return f"the runs scored {old.quality.examples:,} and {new.quality.examples:,} examples of the same data"
    if old.quality.method.get("columns") != new.quality.method.get("columns"):
        return "the runs read different columns of the same data"
    return None


def _score(old: Row, new: Row, limit: float, misread: str | None) -> Iterator[Finding]:
    """On the very same examples a score is a count, not a sample, so it needs no interval."""
    metric, traits = old["metric"], old["metric_traits"]
    if old["score"] is None or metric is None:
        return
    if new["score"] is None:
        yield metric, "fail", "it is scored in the old run, but its score is missing or undefined in the new one"
    elif (old["data_id"], metric) != (new["data_id"], new["metric"]):
        yield metric, "unclear", "the runs scored different data, or by different metrics"
    elif misread:
        yield metric, "unclear", misread
    elif traits.higher_is_better is None:
        yield metric, "unclear", "it is not known whether a higher score is better"
    else:
        drop = (old["score"] - new["score"]) * (1 if traits.higher_is_better else -1)
        limit = limit if old["presentation"].scores_examples else 0  # One wrong case is one too many.
        scale = 1 if traits.is_absolute else abs(old["score"])
        allowed = f"{round(100 * limit, 6)}{wording.change_unit(old)}"
        detail = f"{wording.score(old)}, now {wording.score(new)} on the same examples; it may worsen by {allowed}"
        yield metric, Estimate.exactly(drop).at_most(limit * scale)[0], detail
