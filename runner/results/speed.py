"""From raw timings to latencies, speedups and verdicts. Pure arithmetic.

Calls within a process are not independent: its memory layout and its threads' placement last as long as it does.
So each launch gives one figure, and every interval is a Student's t-interval over launches.
"""

import math
from collections.abc import Sequence
from statistics import fmean, median, quantiles, stdev

from runner.core.records import Speedup, Verdict
from runner.core.student import t_within
from runner.results.report import Latency, Plan, RawSamples

# A difference is called real beyond the first of these, and negligible within the second.
REAL, NEGLIGIBLE = 1.02, 1.05
# MLPerf's rule: with fewer samples, one cannot be 99% sure that the percentile is as good as it looks.
SAMPLES_FOR_P90, SAMPLES_FOR_P99 = 64, 662


def summarize(samples: RawSamples) -> Latency:
    launches = [[ms for one_slice in launch for ms in one_slice] for launch in samples]
    times = [ms for launch in launches for ms in launch]
    p50 = median(times)
    spread = math.exp(half_width([math.log(median(launch)) for launch in launches])) if len(launches) > 1 else None
    return Latency(
        count=len(times),
        mean_ms=fmean(times),
        p50_ms=p50,
        p50_low_ms=spread and p50 / spread,
        p50_high_ms=spread and p50 * spread,
        p90_ms=_percentile(times, 90) if len(times) >= SAMPLES_FOR_P90 else None,
        p99_ms=_percentile(times, 99) if len(times) >= SAMPLES_FOR_P99 else None,
    )


def _percentile(times: Sequence[float], percent: int) -> float:
    return quantiles(times, n=100, method="inclusive")[percent - 1]


def log_ratios(baseline: RawSamples, candidate: RawSamples) -> list[list[float]]:
    """By launch and round, of the two slices' medians."""
    return [
        [math.log(median(ours) / median(theirs)) for ours, theirs in zip(*rounds, strict=False)]
        for rounds in zip(baseline, candidate, strict=True)
    ]


def launch_figures(baseline: RawSamples, candidate: RawSamples) -> list[float]:
    return [median(launch) for launch in log_ratios(baseline, candidate)]


def speedup_from(figures: Sequence[float], plan: Plan | None = None) -> Speedup:
    """From the log ratios of two or more launches."""
    mean, half, freedom = fmean(figures), half_width(figures), len(figures) - 1
    if plan:
        # A pilot that scatters little by chance ends the run early, which makes the usual interval too narrow.
        # Stein's (1945) goes by the pilot's spread alone, and holds. The usual one covers a worse second stage.
        pilots = plan.pilot + (len(figures) - plan.pilot) * plan.later_variance
        stein = t_quantile(plan.pilot - 1) * stdev(figures[: plan.pilot]) * math.sqrt(pilots) / len(figures)
        half, freedom = max(half, stein), plan.pilot - 1  # The fewer degrees, so that widening it keeps both.
    low, high = math.exp(mean - half), math.exp(mean + half)
    called = verdict(low, high, plan.precision if plan else None)
    return Speedup(value=math.exp(mean), low=low, high=high, verdict=called, freedom=freedom)


def verdict(low: float, high: float, precision: float | None = None) -> Verdict:
    """Who asks for a precision finer than 2% cares about smaller differences, so both limits shrink with it."""
    scale = min(1, precision / (REAL - 1)) if precision else 1
    real, negligible = (1 + scale * (limit - 1) for limit in (REAL, NEGLIGIBLE))
    if low > real:
        return "faster"
    if high < 1 / real:
        return "slower"
    return "same" if low >= 1 / negligible and high <= negligible else "unclear"


def half_width(figures: Sequence[float]) -> float:
    """Of the 95% interval of their mean."""
    return t_quantile(len(figures) - 1) * stdev(figures) / math.sqrt(len(figures))


def t_quantile(freedom: int) -> float:
    """The t within which 95% of Student's distribution lies."""
    return t_within(0.95, freedom)
