"""Holds an experiment's figures against the limits of its `[gate]`. What was not measured fails."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from runner.results import wording
from runner.results.checks import Check, Estimate
from runner.results.evidence import Evidence, estimate_of
from runner.results.rows import Row


@dataclass(frozen=True)
class Limit:
    """What a key of `[gate]` limits."""

    column: str
    show: Callable[[float], str]
    needs: str  # What makes the figure exist.
    relative: bool = False  # To the baseline.
    per_shape: bool = False
    only_at: str = ""  # It concerns only the loads whose names start so.


_megabytes = "{:,.1f} MB".format
_per_second = "{:,.4g}/s".format
_TIMED = "`timing.seconds` above 0"
LIMITS = {
    "max_score_drop": Limit("score_delta", "{:.4f}".format, "a [dataset] with labels, and a score on both sides", True),
    "min_agreement": Limit("agreement", "{:.4f}".format, "a [dataset], and a baseline's answers", True),
    "min_speedup": Limit("speedup", lambda x: f"{wording.figure(x)}x", f"{_TIMED}, and a baseline's time", True, True),
    "max_latency_ms": Limit("latency_p50_ms", wording.duration, _TIMED, per_shape=True),
    "max_ram_mb": Limit("peak_ram_mb", _megabytes, _TIMED),
    "max_vram_mb": Limit("peak_vram_mb", _megabytes, f"a GPU, and {_TIMED}"),
    "min_capacity": Limit("capacity", _per_second, "a rate that holds, and enough requests", False, True, "capacity"),
    "min_goodput": Limit("goodput", _per_second, "a load", per_shape=True),
    "max_error_rate": Limit("error_rate", "{:.4f}".format, "a load", per_shape=True),
    "max_cost_per_million": Limit("cost_per_million", wording.figure, "requests within the limits", per_shape=True),
}


def check_limits(evidence: Evidence) -> Iterator[Check]:
    """A check for each limit; for a limit on time, one for each shape."""
    for key in filter(evidence.limits.__contains__, LIMITS):
        limit = LIMITS[key]
        if limit.per_shape:
            rows = [row for row in evidence.rows if (row["load"] or "").startswith(limit.only_at)]
            for row in rows or evidence.rows[:1]:
                estimate = estimate_of(row, limit.column) if row["status"] == "ok" else None
                name = f"{key} at {where}" if (where := wording.shape_name(row)) else key
                check = _check(evidence, key, name, estimate, wording.size_name(row))
                # What no second timing would mend still fails.
                is_hopeless = limit.relative and (evidence.is_baseline or evidence.speedup_gap)
                yield _not_judged(evidence, name, row) if row["disturbance"] and not is_hopeless else check
        elif limit.relative:
            yield _check(evidence, key, key, evidence.drop if key == "max_score_drop" else evidence.agreement)
        else:
            peak = evidence.peaks.get(limit.column)
            yield _check(evidence, key, key, None if peak is None else Estimate.exactly(peak))
    if evidence.limits:
        yield from evidence.presentation.checks(evidence)


def check_timing(evidence: Evidence) -> Iterator[Check]:
    """No gate holds on a disturbed run. A limit on time sees to that itself, and any other gate gets this check."""
    if evidence.limits and not any(LIMITS[key].per_shape for key in evidence.limits.keys() & LIMITS):
        for row in evidence.disturbed:
            yield _not_judged(evidence, f"timing at {where}" if (where := wording.shape_name(row)) else "timing", row)


def _not_judged(evidence: Evidence, name: str, row: Row) -> Check:
    subject, detail = (evidence.spec, evidence.experiment, name), f"disturbed ({row['disturbance']})"
    return Check(*subject, "unclear", detail, strict=evidence.strict, is_disturbed=True)


def can_fail(evidence: Evidence, key: str) -> bool:
    """Whether the limit is set, and a result could miss it."""
    if (bound := evidence.limits.get(key)) is None:
        return False
    if key == "max_score_drop":
        return bound < 1 or not evidence.metric_traits.is_absolute
    return bound > 0 or key.startswith("max_")


def _check(evidence: Evidence, key: str, name: str, estimate: Estimate | None, shape: str = "") -> Check:
    limit, bound, subject = LIMITS[key], evidence.limits[key], (evidence.spec, evidence.experiment, name)
    if key == "min_speedup" and evidence.speedup_gap:
        return Check(*subject, "fail", f"not measured for {evidence.speedup_gap}")
    if estimate is None:
        needs = "a second experiment" if limit.relative and evidence.is_baseline else limit.needs
        return Check(*subject, "fail", f"not measured; it needs {needs}", unmeasured_at=shape)
    outcome, likely = estimate.at_most(bound) if key.startswith("max_") else estimate.at_least(bound)
    in_words_against = bound if _is_too_wide(evidence, key, estimate) else None
    figures = describe(estimate, lambda value: limit.show(value + 0.0), in_words_against)  # + 0.0: no -0.
    detail = f"{figures}; the limit is {bound:g}"
    detail += ", which can never fail" if outcome == "pass" and not can_fail(evidence, key) else ""
    return Check(*subject, outcome, detail, likely, evidence.strict)


def _is_too_wide(evidence: Evidence, key: str, estimate: Estimate) -> bool:
    if key == "max_score_drop":
        return any(map(wording.change_is_too_wide, evidence.rows))
    return key in ("min_speedup", "max_latency_ms") and wording.ratio_is_too_wide(estimate.low or 0, estimate.high or 0)


def describe(estimate: Estimate, show: Callable[[float], str], in_words_against: float | None = None) -> str:
    """Such as `2.10x (1.95x to 2.26x)`. Of an interval too wide to print, only an end that settles the limit stays."""
    if estimate.low is None or estimate.high is None:
        return f"{show(estimate.value)} (no interval)"
    if (limit := in_words_against) is not None:
        words = f"at most {show(estimate.high)}" if estimate.high <= limit else "too uncertain to tell"
        return f"{show(estimate.value)} ({f'at least {show(estimate.low)}' if estimate.low >= limit else words})"
    exact = estimate.low == estimate.high
    return show(estimate.value) + ("" if exact else f" ({show(estimate.low)} to {show(estimate.high)})")
