"""95% intervals for what a candidate's quality differs from the baseline's, on the same examples."""

import math
from pathlib import Path
from statistics import NormalDist

import numpy as np

from runner.core.metrics import FORMULAS, Floats, Formula, Statistics
from runner.core.records import Quality
from runner.results.speed import t_quantile

Interval = tuple[float, float]

_Z = NormalDist().inv_cdf(0.975)
_RESAMPLES = 2000
# The rule of three: what was never seen in n examples may still happen in 3 of every n.
_UNSEEN = 3
_MOST_NATS = 50  # Keeps the end of an interval over two wild blocks finite.


def pair_scores(quality: Quality, scratch: Path, baseline_scratch: Path, seed: int) -> Quality:
    """`quality` with the baseline's score, the difference and the intervals, where the two can be paired."""
    candidate, baseline = Statistics.load(scratch), Statistics.load(baseline_scratch)
    found: dict[str, float] = {}
    if quality.agreement is not None:
        found["agreement_low"], found["agreement_high"] = _agreement_interval(quality, candidate, seed)
    if candidate and baseline and _comparable(candidate, baseline):
        found |= {"baseline_score": baseline.score(), "score_delta": candidate.score() - baseline.score()}
        if interval := delta_interval(candidate.formula, candidate.values, baseline.values, seed):
            found["score_delta_low"], found["score_delta_high"] = interval
    return quality.model_copy(update=found)


def _comparable(candidate: Statistics, baseline: Statistics) -> bool:
    ours, theirs = ((side.formula, side.identity, side.values.shape) for side in (candidate, baseline))
    if ours != theirs or not len(candidate.values):
        return False
    if not math.isfinite(candidate.score() - baseline.score()):
        return False
    # Perplexity is per token, so it cannot be compared across tokenizers.
    return candidate.formula != "perplexity" or np.array_equal(candidate.values[:, 1], baseline.values[:, 1])


def _agreement_interval(quality: Quality, statistics: Statistics | None, seed: int) -> Interval:
    assert quality.agreement is not None
    if not statistics or statistics.agreed is None:
        return wilson(quality.agreement, quality.examples)
    # The answers of one example go together, so they are resampled together.
    agreed, random = statistics.agreed, np.random.default_rng(seed)
    low, high = wilson(quality.agreement, int(agreed[:, 1].sum()))
    if len(agreed) > 1:
        sums = np.array([random.choice(agreed, len(agreed)).sum(axis=0) for _ in range(_RESAMPLES)])
        below, above = _percentiles(sums[:, 0] / sums[:, 1], quality.agreement, len(agreed))
        low, high = max(0, min(low, below)), min(1, max(high, above))
    return low, high


def wilson(share: float, total: int) -> Interval:
    """Wilson's score interval for a share."""
    weight = _Z**2 / total
    centre = (share + weight / 2) / (1 + weight)
    half = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return max(0.0, min(share, centre - half)), min(1.0, max(share, centre + half))


def delta_interval(formula: Formula, candidate: Floats, baseline: Floats, seed: int) -> Interval | None:
    """For the candidate's score less the baseline's. None where there are too few examples to resample."""
    if formula == "resampled":
        return _from_resamples(candidate, baseline)
    if formula == "mean" and np.isin(candidate, (0, 1)).all() and np.isin(baseline, (0, 1)).all():
        return tango(int((candidate > baseline).sum()), int((candidate < baseline).sum()), len(candidate))
    if len(candidate) < 2:
        return None
    return (
        _perplexity(candidate, baseline) if formula == "perplexity" else _bootstrap(formula, candidate, baseline, seed)
    )


def _from_resamples(candidate: Floats, baseline: Floats) -> Interval | None:
    (delta, *deltas), (units, finest) = candidate[:, 0] - baseline[:, 0], baseline[0, 1:]
    if units < 2:
        return None
    low, high = _percentiles(np.array(deltas)[np.isfinite(deltas)], delta, int(units))
    return float(min(low, delta - _UNSEEN * finest)), float(max(high, delta + _UNSEEN * finest))


def _perplexity(candidate: Floats, baseline: Floats) -> Interval:
    """A t-interval over blocks for the log of the two perplexities' ratio, which is the mean difference in loss.

    How hard a text is varies far more than that, and cancels only in the ratio. So the baseline's own perplexity is
    held fixed: the interval is that of the relative change, in the score's unit.
    """
    differences, tokens, count = candidate[:, 0] - baseline[:, 0], baseline[:, 1], len(baseline)
    residuals = differences - tokens * differences.sum() / tokens.sum()
    half = t_quantile(count - 1) * math.sqrt(count / (count - 1) * (residuals**2).sum())
    factor = math.exp(min(max(half, _UNSEEN) / tokens.sum(), _MOST_NATS))  # An unseen change is a nat on one token.
    ours, theirs = (FORMULAS["perplexity"](side) for side in (candidate, baseline))
    return max(1, ours / factor) - theirs, ours * factor - theirs


def tango(gained: int, lost: int, total: int) -> Interval:
    """Tango's score interval for a difference of paired shares (Statistics in Medicine 17, 1998)."""
    return -_tango_upper(lost, gained, total), _tango_upper(gained, lost, total)


def _tango_upper(gained: int, lost: int, total: int) -> float:
    """Bisects for the largest difference that the score test does not reject."""
    inside, outside = (gained - lost) / total, 1.0
    for _ in range(60):
        delta = (inside + outside) / 2
        # If the true difference is `delta`, the likeliest chance of a loss is the root of a quadratic.
        linear = (2 * total - gained + lost) * delta - gained - lost
        loss = (math.sqrt(max(0, linear**2 + 8 * total * lost * delta * (1 - delta))) - linear) / (4 * total)
        variance = total * (2 * loss + delta * (1 - delta))
        if (gained - lost - total * delta) ** 2 <= _Z**2 * variance:
            inside = delta
        else:
            outside = delta
    return inside


def _bootstrap(formula: Formula, candidate: Floats, baseline: Floats, seed: int) -> Interval:
    score, random = FORMULAS[formula], np.random.default_rng(seed)
    delta, count = score(candidate) - score(baseline), len(candidate)
    least = _UNSEEN * _worth_of_one(formula, baseline)
    if formula in ("mean", "f1"):
        candidate, baseline = _with_a_gain_and_a_loss(formula, candidate, baseline)
    picks = (random.integers(len(candidate), size=len(candidate)) for _ in range(_RESAMPLES))
    deltas = np.array([score(candidate.take(pick, axis=0)) - score(baseline.take(pick, axis=0)) for pick in picks])
    # A resample may be constant, and then has no correlation.
    low, high = _percentiles(deltas[np.isfinite(deltas)], delta, count)
    low, high = min(low, delta - least), max(high, delta + least)
    bound = {"spearman": 2.0, "mean_amount": math.inf}.get(formula, 1.0)
    return float(max(low, -bound)), float(min(high, bound))


def _worth_of_one(formula: Formula, values: Floats) -> float:
    """About how far the score moves with one example or one entity."""
    if formula == "mean_amount":
        return float(np.abs(values).mean()) / len(values)
    return 1 / max(1.0, float(values[:, 2].sum()) if formula == "f1" else len(values))


def _with_a_gain_and_a_loss(formula: Formula, candidate: Floats, baseline: Floats) -> tuple[Floats, Floats]:
    """Resampling cannot draw a change that the sample missed, so one of each kind is added, as Bonett and Price do."""
    right, wrong = ([1], [0]) if formula == "mean" else ([1, 1, 1], [0, 1, 1])
    return np.vstack([candidate, right, wrong]), np.vstack([baseline, wrong, right])


def _percentiles(resampled: Floats, estimate: float, count: int) -> Interval:
    """Percentiles are too narrow for few examples, so they are widened to match a t-interval."""
    widening = t_quantile(min(count - 1, 1000)) / _Z * math.sqrt(count / (count - 1))
    low, high = estimate + widening * (np.quantile(resampled, [0.025, 0.975]) - estimate)
    return float(low), float(high)
