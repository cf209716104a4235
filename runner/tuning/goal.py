"""The quality budget, and what a sample says about it. Pure arithmetic."""

import math
from dataclasses import dataclass

from runner.results.checks import Estimate, Outcome
from runner.results.gates import score_drop
from runner.results.quality import tango, wilson
from runner.results.report import Report
from runner.results.rows import rows_of

MOST_EXAMPLES = 10**7
_GROWTH = 1.02


@dataclass(frozen=True)
class Loss:
    """A candidate's answers against the baseline's, on some rows."""

    examples: int
    drop: Estimate | None = None  # Towards worse, in the unit of `max_score_drop`.
    agreement: Estimate | None = None
    flips: tuple[int, int] | None = None  # For accuracy: the examples gained and lost.

    @classmethod
    def of(cls, report: Report) -> "Loss":
        quality = report.quality
        if not quality:
            return cls(0)
        agreement = flips = None
        if quality.agreement is not None:
            agreement = Estimate(quality.agreement, quality.agreement_low, quality.agreement_high)
        if quality.metric == "accuracy" and quality.gained is not None and quality.lost is not None:
            flips = quality.gained, quality.lost
        return cls(quality.examples, score_drop(rows_of(report)[0]), agreement, flips)

    @property
    def risk(self) -> float:
        """The share of changed answers. Gains and losses cancel in the score by luck, but not here."""
        return 1 - self.agreement.value if self.agreement else 1


@dataclass(frozen=True)
class Goal:
    max_score_drop: float | None = None
    min_agreement: float | None = None
    strict: bool = False

    def is_met(self, loss: Loss) -> bool:
        return self.is_sure(loss) if self.strict else self.is_likely(loss)

    def is_likely(self, loss: Loss) -> bool:
        """The estimates are within the budget."""
        return all(likely for _, likely in self._outcomes(loss))

    def is_sure(self, loss: Loss) -> bool:
        """The whole intervals are within the budget."""
        return all(outcome == "pass" for outcome, _ in self._outcomes(loss))

    def is_ruled_out(self, loss: Loss) -> bool:
        """A whole interval is beyond the budget."""
        return any(outcome == "fail" for outcome, _ in self._outcomes(loss))

    def examples_to_be_sure(self, loss: Loss) -> int | None:
        """How many would bring the intervals within the budget if the estimates stayed; None if no number would."""
        factor = 1.0
        while self.is_likely(loss) and loss.examples * factor <= MOST_EXAMPLES:
            if self.is_sure(loss if factor == 1 else _with_more_examples(loss, factor)):
                return math.ceil(loss.examples * factor)
            factor *= _GROWTH
        return None

    def _outcomes(self, loss: Loss) -> list[tuple[Outcome, bool]]:
        """What was not measured fails."""
        found: list[tuple[Outcome, bool]] = []
        if self.max_score_drop is not None:
            found.append(loss.drop.at_most(self.max_score_drop) if loss.drop else ("fail", False))
        if self.min_agreement is not None:
            found.append(loss.agreement.at_least(self.min_agreement) if loss.agreement else ("fail", False))
        return found


def _with_more_examples(loss: Loss, factor: float) -> Loss:
    """Intervals of rare changes shrink faster than the square root, so they are worked out afresh where we can."""
    total = math.ceil(loss.examples * factor)
    drop, agreement = (estimate and _narrowed(estimate, factor) for estimate in (loss.drop, loss.agreement))
    if loss.drop and loss.flips:
        gained, lost = (count * total / loss.examples for count in loss.flips)
        drop = Estimate(loss.drop.value, *tango(lost, gained, total))  # type: ignore[arg-type]
    if loss.agreement and loss.agreement.low == wilson(loss.agreement.value, loss.examples)[0]:
        agreement = Estimate(loss.agreement.value, *wilson(loss.agreement.value, total))
    return Loss(total, drop, agreement)


def _narrowed(estimate: Estimate, factor: float) -> Estimate:
    value, ends = estimate.value, (estimate.low, estimate.high)
    return Estimate(value, *(None if end is None else value + (end - value) / math.sqrt(factor) for end in ends))
