"""The quality budget, and what a sample says about it. Pure arithmetic."""

import math
from dataclasses import dataclass, field, replace

from runner.results.checks import Estimate
from runner.results.decision import Decision, decide
from runner.results.evidence import Evidence
from runner.results.quality import tango, wilson
from runner.results.report import Report

MOST_EXAMPLES = 10**7
_GROWTH = 1.02
_FAR_OFF = 0.1


@dataclass(frozen=True)
class Loss:
    """A candidate's answers against the baseline's, on some rows."""

    examples: int
    drop: Estimate | None = None  # Towards worse, in the unit of `max_score_drop`.
    agreement: Estimate | None = None
    flips: tuple[int, int] | None = None  # For accuracy: the examples gained and lost.
    evidence: Evidence = field(default_factory=Evidence)  # The rest of what was found on those rows.
    baseline: Evidence | None = None

    @classmethod
    def of(cls, report: Report, baseline: Evidence | None = None) -> "Loss":
        quality, flips = report.quality, None
        if not quality:
            return cls(0)
        if quality.metric == "accuracy" and quality.gained is not None and quality.lost is not None:
            flips = quality.gained, quality.lost
        evidence = Evidence.of(report.model_copy(update={"status": "ok", "shapes": []}))  # Only its answers count.
        return cls(quality.examples, evidence.drop, evidence.agreement, flips, evidence, baseline)


@dataclass(frozen=True)
class Goal:
    """The limits on quality that a candidate must meet. Every answer here comes from `decide`."""

    max_score_drop: float | None = None
    min_agreement: float | None = None
    strict: bool = False

    def is_likely(self, loss: Loss) -> bool:
        """The estimates are within the budget."""
        return not self._decide(loss).objection

    def is_sure(self, loss: Loss) -> bool:
        """The whole intervals are within the budget."""
        return not self._decide(loss, strict=True).objection

    def needs_no_fallback(self, loss: Loss) -> bool:
        """It passes with room to spare. A strict goal asks for the whole intervals, so room means twice their width."""
        return self.is_sure(_with_more_examples(loss, 1 / 4) if self.strict else loss)

    def is_ruled_out(self, loss: Loss) -> bool:
        """More rows would not save it."""
        return self._decide(loss).verdict == "not good"

    def is_far_off(self, loss: Loss) -> bool:
        """Even the kind end of an interval lies so far beyond the budget that no small change would save it."""
        drop, agreement = (loss.drop.low if loss.drop else None), (loss.agreement.high if loss.agreement else None)
        if drop is not None and self.max_score_drop is not None:
            return drop > self.max_score_drop + _FAR_OFF
        return agreement is not None and agreement < (self.min_agreement or 0) - 2 * _FAR_OFF

    def objection(self, loss: Loss) -> str | None:
        """Why it does not qualify; None if it does."""
        return self._decide(loss, strict=self.strict).objection

    def examples_to_be_sure(self, loss: Loss) -> int | None:
        """How many would bring the intervals within the budget if the estimates stayed; None if no number would."""
        factor = 1.0
        while self.is_likely(loss) and loss.examples * factor <= MOST_EXAMPLES:
            if self.is_sure(loss if factor == 1 else _with_more_examples(loss, factor)):
                return math.ceil(loss.examples * factor)
            factor *= _GROWTH
        return None

    def _decide(self, loss: Loss, *, strict: bool = False) -> Decision:
        given = {"max_score_drop": self.max_score_drop, "min_agreement": self.min_agreement}
        limits = {key: limit for key, limit in given.items() if limit is not None}
        evidence = replace(loss.evidence, limits=limits, strict=strict, drop=loss.drop, agreement=loss.agreement)
        return decide(evidence, loss.baseline)


def _with_more_examples(loss: Loss, factor: float) -> Loss:
    """Intervals of rare changes shrink faster than the square root, so they are worked out afresh where we can."""
    total = math.ceil(loss.examples * factor)
    drop, agreement = (estimate and _narrowed(estimate, factor) for estimate in (loss.drop, loss.agreement))
    if loss.drop and loss.flips:
        gained, lost = (count * total / loss.examples for count in loss.flips)
        drop = Estimate(loss.drop.value, *tango(lost, gained, total))  # type: ignore[arg-type]
    if loss.agreement and loss.agreement.low == wilson(loss.agreement.value, loss.examples)[0]:
        agreement = Estimate(loss.agreement.value, *wilson(loss.agreement.value, total))
    return replace(loss, examples=total, drop=drop, agreement=agreement)


def _narrowed(estimate: Estimate, factor: float) -> Estimate:
    value, ends = estimate.value, (estimate.low, estimate.high)
    return Estimate(value, *(None if end is None else value + (end - value) / math.sqrt(factor) for end in ends))
