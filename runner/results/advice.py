"""Chooses which experiment of a run to ship, and says why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean

from runner.records import Speedup
from runner.results import wording
from runner.results.checks import Check
from runner.results.gates import check_gates, check_limits, gate_of, score_drop
from runner.results.operator_cautions import listed
from runner.results.operators import OperatorResults
from runner.results.report import Report
from runner.results.rows import Row, main_rows, peak, rows_of

# Where the spec sets no limit on quality. A loss that may be noise has to be twice as large to count.
DEFAULT_MAX_DROP = 0.01
DEFAULT_MIN_AGREEMENT = 0.95
_NOT_COMPARED = ("labels_differ", "not_paired")  # Codes of warnings.
_MORE_TIME = "raise timing.seconds or timing.launches, or use a quieter machine"
_FRACTIONS = {2: "half", 3: "a third of", 4: "a quarter of", 5: "a fifth of"}


@dataclass(frozen=True)
class Advice:
    choice: Report | None
    headline: str
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Candidate:
    report: Report
    rows: list[Row]  # One per shape.
    checks: list[Check]

    @property
    def timed(self) -> list[Row]:
        return [row for row in self.rows if row["speedup"] is not None]

    @property
    def speed(self) -> float:
        return geometric_mean(row["speedup"] for row in self.timed) if self.timed else 0

    @property
    def loss(self) -> float:
        if drop := score_drop(self.rows[0]):
            return max(drop.value, 0)
        return 0 if self.rows[0]["agreement"] is None else 1 - self.rows[0]["agreement"]


def advise(reports: Sequence[Report]) -> Advice:
    """The advice on one run of one spec."""
    baseline = next((report for report in reports if report.experiment == report.baseline), None)
    if baseline is None or baseline.status != "ok":
        return Advice(None, "No advice: the baseline did not finish, so there is nothing to compare with.")
    checks = check_gates(reports)
    candidates = [
        _Candidate(report, main_rows(report), [check for check in checks if check.experiment == report.experiment])
        for report in reports
        if report is not baseline and report.status == "ok"
    ]
    if not any(candidate.timed for candidate in candidates):
        cause = "speed was not compared" if candidates else "no other experiment finished"
        return Advice(None, f"No advice: {cause if len(reports) > 1 else 'there is only one experiment'}.")
    missed = _missed(check_limits(baseline))
    objections = {c.report.experiment: _unfit(c, baseline) or (None if missed else _no_gain(c)) for c in candidates}
    best = _best([candidate for candidate in candidates if not objections[candidate.report.experiment]])
    others = [c for c in candidates if c is not best and (best is None or c.speed > best.speed)]
    notes = [f"{c.report.experiment} {objections[c.report.experiment] or _tied(c)}." for c in others]
    if missed:
        notes.insert(0, f"The baseline, {baseline.experiment}, {missed}.")
    if best:
        return Advice(best.report, _headline(best, baseline), [*_caveats(best), *notes])
    if missed:
        return Advice(None, "Ship none of these: no experiment meets the gate and keeps the quality.", notes)
    return Advice(baseline, f"Keep {baseline.experiment}: no candidate is clearly faster and good enough.", notes)


def _missed(checks: list[Check]) -> str | None:
    for check in checks:
        if not check.likely:
            return f"{'misses' if check.outcome == 'fail' else 'probably misses'} {check.name}: {check.detail}"
    return None


def _unfit(candidate: _Candidate, baseline: Report) -> str | None:
    """Why a candidate must not be shipped, however fast it is."""
    if unfinished := next((row for row in candidate.rows if row["status"] != "ok"), None):
        return f"did not finish at {wording.shape_name(unfinished)}"
    if missed := _missed(candidate.checks):
        return missed
    row, gate = candidate.rows[0], gate_of(candidate.report)
    if row["phase"] == "operators" and (row["score"] or 0) < 1:
        return "has operators that are wrong, crash or hang"
    if row["score"] is None and rows_of(baseline)[0]["score"] is not None:
        return "has no score, though the baseline has one"
    if not score_drop(row) and any(notice.code in _NOT_COMPARED for notice in candidate.report.warnings):
        return "has answers that were not compared with the baseline's"
    if drop := score_drop(row):
        tolerated = DEFAULT_MAX_DROP * (1 if drop.low is None or drop.low > 0 else 2)
        if "max_score_drop" not in gate and drop.value > tolerated:
            return f"loses quality ({wording.quality_phrase(row)}); set gate.max_score_drop to accept that"
    elif row["agreement"] is not None and "min_agreement" not in gate and row["agreement"] < DEFAULT_MIN_AGREEMENT:
        return f"changes answers (only {wording.quality_phrase(row)}); set gate.min_agreement to accept that"
    return None


def _no_gain(candidate: _Candidate) -> str | None:
    """Why a candidate's speed is no reason to leave the baseline."""
    if len(candidate.timed) < len(candidate.rows):
        return "was not compared with the baseline at every shape"
    for verdict, words in (("slower", "is slower"), ("unclear", "has an unclear speedup")):
        if row := next((row for row in candidate.timed if row["verdict"] == verdict), None):
            remedy = f"; {_MORE_TIME}" if verdict == "unclear" else ""
            return f"{words}{_at(row)} ({wording.speedup_phrase(row)}){remedy}"
    if operators := candidate.report.operators:
        if all(one.calls_reference for one in operators.operators if one.speedup):
            return "has only kernels that call the operator that they replace"
        if (weighted := operators.weighted_speedup) and weighted.verdict == "slower":
            return f"is slower when weighted by calls ({_ratio(weighted)})"
    return None if any(row["verdict"] == "faster" for row in candidate.timed) else "is as fast as the baseline"


def _ratio(speedup: Speedup) -> str:
    ends = {"speedup_low": speedup.low, "speedup_high": speedup.high}
    return wording.speedup_phrase({"speedup": speedup.value, "verdict": speedup.verdict} | ends)


def _best(fit: list[_Candidate]) -> _Candidate | None:
    """The fastest; but of those that cannot be told from it in speed, the one that loses least."""
    if not fit:
        return None
    fastest = max(fit, key=lambda candidate: candidate.speed)
    close = (candidate for candidate in fit if candidate is fastest or _overlap(candidate, fastest))
    return min(close, key=lambda candidate: (candidate.loss, -candidate.speed))


def _overlap(slower: _Candidate, faster: _Candidate) -> bool:
    pairs = zip(slower.timed, faster.timed, strict=False)
    return len(slower.timed) == len(faster.timed) and all(a["speedup_high"] >= b["speedup_low"] for a, b in pairs)


def _tied(candidate: _Candidate) -> str:
    return f"is not clearly faster than that, and loses more ({wording.quality_phrase(candidate.rows[0])})"


def _at(row: Row) -> str:
    return f" at {wording.shape_name(row | {'phase': None})}" if row["batch_size"] else ""


def _headline(best: _Candidate, baseline: Report) -> str:
    by_speed = sorted(best.timed, key=lambda row: row["speedup"])
    extremes = by_speed if len(by_speed) < 2 else [by_speed[0], by_speed[-1]]
    speeds = [wording.speedup_phrase(row, _at(row) if len(extremes) > 1 else "") for row in extremes]
    quality = wording.quality_phrase(best.rows[0]) or "quality not compared"
    if best.report.operators:
        quality = "every operator checked is correct"
    memory = _memory(best.report, baseline, "peak_vram_mb", "GPU memory") or _memory(
        best.report, baseline, "peak_ram_mb", "memory"
    )
    verb = "Ship" if best.report.config.get("scenario", "inference") == "inference" else "Use"
    return f"{verb} {best.report.experiment}: {'; '.join(filter(None, [*speeds, quality, memory]))}."


def _memory(report: Report, baseline: Report, column: str, noun: str) -> str | None:
    mine, theirs = peak(report, column), peak(baseline, column)
    if not mine or not theirs:
        return None
    ratio = mine / theirs
    if abs(ratio - 1) < 0.05:
        return f"the same {noun}"
    if ratio > 1:
        return f"{ratio:.1f}x the {noun}"
    parts = round(1 / ratio)
    if parts in _FRACTIONS and abs(ratio * parts - 1) < 0.05:
        return f"{_FRACTIONS[parts]} the {noun}"
    return f"{ratio:.0%} of the {noun}"


def _caveats(best: _Candidate) -> Iterator[str]:
    row, config = best.rows[0], best.report.config
    for check in best.checks:
        if check.outcome == "unclear":
            remedy = _MORE_TIME if check.name.startswith(("min_speedup", "max_latency")) else "score more examples"
            yield f"It may miss {check.name}: {check.detail}. To be sure, {remedy}."
    if best.report.operators:
        yield from _operator_caveats(best.report.operators)
    if slow := [one for one in rows_of(best.report) if one["phase"] == "prefill" and one["verdict"] == "slower"]:
        worst = min(slow, key=lambda one: one["speedup"])
        yield f"Its first token comes later{_at(worst)} ({wording.speedup_phrase(worst)})."
    if config.get("no_weights"):
        yield "Its weights were random: measure the real model's quality before you ship it."
    elif not wording.quality_phrase(row) and config.get("scenario", "inference") == "inference":
        yield "Its answers may differ from the baseline's: score both on a [dataset] before you ship it."
    drop = score_drop(row)
    if drop and drop.high and drop.high > DEFAULT_MAX_DROP and "max_score_drop" not in gate_of(best.report):
        loss = f"{100 * drop.high:.1f}{wording.change_unit(row['metric'])}"
        yield f"{row['examples']:,} examples cannot rule out a loss of {loss}; score more to narrow that."


def _operator_caveats(results: OperatorResults) -> Iterator[str]:
    if (results.coverage or 1) < 1:
        yield f"That holds for the {results.coverage:.0%} of the operators that it has kernels for."
    if results.weighted_speedup:
        yield f"Weighted by calls: {_ratio(results.weighted_speedup)}."
    if slower := [one.name for one in results.operators if one.speedup and one.speedup.verdict == "slower"]:
        yield f"It is slower on {listed(slower)}."
