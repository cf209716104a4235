"""From windows to figures. Pure arithmetic.

Queueing makes the requests of a window depend on each other. So each launch's window gives one value, and every
interval is a t-interval over launches.
"""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from runner.contracts.signature import Array
from runner.core.records import Speedup
from runner.results import speed, wording
from runner.results.checks import Estimate
from runner.results.load import Figure, LoadResult, Percentiles
from runner.results.quality import wilson
from runner.results.report import Latency
from runner.scenarios.serving.requests import Served
from runner.spec.serving import Limits

NAMES = {"ttft": "time to the first token", "tpot": "time per token", "latency": "latency"}
# With fewer of the tokens that were asked for, a server has done other work than its rivals.
_LEAST_TOKENS = 0.95
_LEAST_PACE = 0.95  # Few requests cannot show that a queue grows, but they do show that less was done than came.
_LEAST_TPOT_MS = 0.02  # No model writes faster.
_MOST_KEPT, _SLOWEST_KEPT = 1000, 50


def times_of(window: Served, measure: str) -> Array:
    """A failed request's are endless. One that has no such time is NaN: a TPOT of one token, or of one piece."""
    latency, first = np.array(window.latency_ms, float), np.array(window.ttft_ms, float)
    tokens = np.array(window.tokens, float)
    later = np.where((tokens > 1) & ~in_one_piece(window), tokens - 1, np.nan)
    times = {"latency": latency, "ttft": first, "tpot": (latency - first) / later}[measure]
    return np.where(np.array(window.errors, bool) if window.errors else False, np.inf, times)


def in_one_piece(window: Served) -> Array:
    """Whether each reply's tokens all came together, as through a proxy that buffers."""
    spans = np.array(window.latency_ms, float) - np.array(window.ttft_ms, float)
    return np.asarray(spans < _LEAST_TPOT_MS * (np.array(window.tokens) - 1))


def least_requests(percentile: float) -> int:
    """MLPerf's rule for p90 and p99, and about as many beyond any other percentile."""
    beyond = speed.SAMPLES_FOR_P99 / 100
    return speed.SAMPLES_FOR_P90 if percentile == 90 else math.ceil(round(beyond * 100 / (100 - percentile), 6))


def percentile_of(windows: Sequence[Served], measure: str, percentile: float) -> float | None:
    times = np.concatenate([times_of(window, measure) for window in windows])
    times = times[~np.isnan(times)]
    if not len(times) or (percentile > 50 and len(times) < least_requests(percentile)):
        return None
    found = float(np.median(times) if percentile == 50 else np.percentile(times, percentile, method="inverted_cdf"))
    return found if math.isfinite(found) else None


def percentiles_of(windows: Sequence[Served], measure: str) -> Percentiles:
    p50, p90, p99 = (percentile_of(windows, measure, percentile) for percentile in (50, 90, 99))
    return Percentiles(p50_ms=p50, p90_ms=p90, p99_ms=p99)


def medians_of(windows: Sequence[Served], measure: str) -> list[float | None]:
    return [percentile_of([window], measure, 50) for window in windows]


def latency_of(windows: Sequence[Served]) -> Latency | None:
    """Its mean is of those that succeeded."""
    found, medians = percentiles_of(windows, "latency"), [each for each in medians_of(windows, "latency") if each]
    if not found.p50_ms:
        return None
    spread = math.exp(speed.half_width(list(map(math.log, medians)))) if len(medians) > 1 else None
    good = [ms for window in windows for ms, error in zip(window.latency_ms, window.errors, strict=True) if not error]
    ends = {"p50_low_ms": spread and found.p50_ms / spread, "p50_high_ms": spread and found.p50_ms * spread}
    return Latency(count=len(good), mean_ms=fmean(good), **found.model_dump(exclude={"speedup"}), **ends)


def figure_of(values: Sequence[float]) -> Figure:
    mean, half = fmean(values), speed.half_width(values) if len(values) > 1 else None
    return Figure(value=mean) if half is None else Figure(value=mean, low=max(0, mean - half), high=mean + half)


def ratio_of(above: Sequence[float | None], below: Sequence[float | None]) -> Speedup | None:
    """Of two sides' figures, launch by launch. None unless every launch has both."""
    pairs = [(one, other) for one, other in zip(above, below, strict=False) if one and other]
    if not len(pairs) == len(above) == len(below) > 1:
        return None
    return speed.speedup_from([math.log(one / other) for one, other in pairs])


def misses_of(window: Served, limits: Limits) -> dict[str, Array]:
    """For each limit, whether each request missed it. Without any, it must only succeed."""
    found = {measure: times_of(window, measure) > limit for measure, limit in limits.by_measure().items()}
    if limits.tpot_ms:  # Of a reply in one piece, it is known only that its tokens took no longer than all of it.
        found["tpot"] |= in_one_piece(window) & (window.latency_ms > limits.tpot_ms * np.array(window.tokens))
    return found or {"errors": np.isinf(times_of(window, "latency"))}


def goodput_of(window: Served, limits: Limits) -> float:
    succeeded = window.errors.count("")
    return window.per_s * int(_within(window, limits).sum()) / succeeded if succeeded else 0


def _good_tokens_per_s(window: Served, limits: Limits) -> float:
    """It is the long replies that miss a limit, so the requests' share would flatter it."""
    tokens = np.array(window.tokens)
    return window.tokens_per_s * float(tokens[_within(window, limits)].sum() / tokens.sum()) if tokens.any() else 0


def _within(window: Served, limits: Limits) -> Array:
    return ~np.asarray(np.any(list(misses_of(window, limits).values()), axis=0))


def short_of_tokens(windows: Sequence[Served]) -> str | None:
    asked, sent = sum(each.asked_tokens for each in windows), sum(sum(each.tokens) for each in windows)
    if sent >= _LEAST_TOKENS * asked:
        return None
    return f"it wrote only {sent / asked:.0%} of the tokens that were asked for, as it does not honour `ignore_eos`"


def window_holds(window: Served, limits: Limits) -> bool:
    allowed = (100 - limits.percentile) / 100 * len(window.errors) + 1e-9
    is_within = all(missed.sum() <= allowed for missed in misses_of(window, limits).values())
    return is_within and not (window.queue_grows or short_of_tokens([window]))


def judge(result: LoadResult, windows: Sequence[Served], limits: Limits) -> None:
    """Fill in whether the limits hold. Too few requests can show that they do not, but never that they do."""
    allowed, needed = (100 - limits.percentile) / 100, least_requests(limits.percentile) if limits.by_measure() else 1
    judged = []
    for measure in misses_of(windows[0], limits):
        missed = [misses_of(window, limits)[measure] for window in windows if window.errors]
        share, spread = float(np.concatenate(missed).mean()), figure_of([float(each.mean()) for each in missed])
        half = None if spread.high is None else spread.high - spread.value
        high = None if half is None or result.requests < needed else share + half
        low, what = None if half is None else share - half, "failed"
        if result.kind == "trace" or measure == "errors":  # Its windows differ because their traffic does.
            low = wilson(share, result.requests)[0]
        if measure in NAMES:
            what = f"exceeded {wording.duration(limits.by_measure()[measure])} in {NAMES[measure]}"
            what += " or got no reply" * bool(result.errors)
        judged.append((*Estimate(share, low, high).at_most(allowed), share, what))
    result.holds, result.likely_holds, share, what = min(
        judged, key=lambda each: (each[1], each[0] != "fail", each[0] == "pass")
    )
    if fault := "its queue grows" if result.overloaded else short_of_tokens(windows):
        result.holds, result.likely_holds, result.why = "fail", False, fault
    elif result.kind == "rate" and result.likely_holds and (pace := fmean(w.kept_up for w in windows)) < _LEAST_PACE:
        result.holds, result.likely_holds = "unclear", False
        result.why = f"it served only {pace:.0%} of the rate, so its queue may grow; raise timing.seconds to see"
    elif result.likely_holds and result.requests < needed:
        result.why = f"{result.requests:,} requests are too few for p{limits.percentile:g}, which needs {needed:,}"
    elif result.holds != "pass":
        result.why = f"{share:.1%} of the requests {what}, where {100 * allowed:.3g}% may"


def fill(result: LoadResult, windows: Sequence[Served], limits: Limits) -> None:
    """Fill in the figures that need no other experiment. Some window must have a request."""
    errors = Counter(error for window in windows for error in window.errors)
    succeeded, result.requests, result.errors = (
        errors.pop("", 0),
        sum(len(each.errors) for each in windows),
        dict(errors),
    )
    shares = figure_of([1 - each.errors.count("") / len(each.errors) for each in windows if each.errors])
    share = 1 - succeeded / result.requests  # Failures are facts, however unevenly they fall on the launches.
    high = None if shares.high is None else min(1, max(share, shares.high))
    result.error_share = Figure(value=share, low=wilson(share, result.requests)[0] if share else 0, high=high)
    result.goodput = figure_of([goodput_of(window, limits) for window in windows])
    if any(window.asked_tokens for window in windows):
        result.ttft, result.tpot = percentiles_of(windows, "ttft"), percentiles_of(windows, "tpot")
        result.output_tokens_per_s = fmean(window.tokens_per_s for window in windows)
    if prompt_tokens := sum(window.prompt_tokens for window in windows):
        result.prompt_tokens = prompt_tokens / succeeded
        result.cached_share = sum(window.cached_tokens for window in windows) / prompt_tokens
    result.overloaded = result.kind != "capacity" and 2 * sum(window.queue_grows for window in windows) >= len(windows)
    result.replayed, result.changed = (sum(getattr(each, key) for each in windows) for key in ("replayed", "changed"))
    result.request_samples = list(map(_thinned, windows))
    judge(result, windows, limits)


def cost_of(windows: Sequence[Served], limits: Limits, price_per_hour: float) -> Figure | None:
    """For a million tokens that are written within the limits, or where none are written, for a million requests."""
    good_per_s = _good_tokens_per_s if any(each.tokens_per_s for each in windows) else goodput_of
    rate = figure_of([good_per_s(each, limits) for each in windows])
    value, low, high = (
        price_per_hour / 3600 * 10**6 / each if each else None for each in (rate.value, rate.high, rate.low)
    )
    return Figure(value=value, low=low, high=high) if value else None


def _thinned(window: Served) -> list[list[float]]:
    count = len(window.errors)
    slowest = np.argsort(times_of(window, "latency"))[-_SLOWEST_KEPT:].tolist()
    places = sorted({*range(0, count, max(1, math.ceil(count / _MOST_KEPT))), *slowest})
    columns = window.due_ms, window.ttft_ms, window.latency_ms, list(map(bool, window.errors))
    return [[round(column[place] or 0, 3) for column in columns] for place in places]
