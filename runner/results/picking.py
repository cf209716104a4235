"""Allows for having picked the best of several candidates: of twenty that gain nothing, one will often look faster.

The intervals are widened by Bonferroni's rule, so that all candidates' hold together 95% of the time, and with them
that of whichever is picked. Unlike sharper rules, it holds although the candidates share the baseline's noise.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from runner.core.student import t_within
from runner.results import wording
from runner.results.decision import decide
from runner.results.evidence import Evidence
from runner.results.limits import LIMITS
from runner.results.rows import Row
from runner.results.speed import t_quantile, verdict

_LARGEST_EXPONENT = 300  # Two launches can give an interval whose widened ends no float holds.


@dataclass(frozen=True)
class Field:
    """The candidates that only their timing could keep from being picked."""

    contenders: list[Evidence]

    @classmethod
    def of(cls, candidates: Iterable[Evidence], baseline: Evidence) -> "Field":
        return cls([each for each in candidates if each.timed and not decide(_untimed(each), baseline).objection])

    def widened(self, candidate: Evidence) -> list[Row]:
        """Its timed rows, with the intervals and verdicts that hold for one picked from this field."""
        count = len(self.contenders)
        return [_widened(row, count) for row in candidate.timed] if count > 1 else candidate.timed

    def luck(self, candidate: Evidence) -> str | None:
        """Why one that is faster by its own intervals is not known to be so. The text follows its name."""
        rows = self.widened(candidate)
        if not rows or any(row["verdict"] == "faster" for row in rows):
            return None
        row = max(rows, key=lambda row: row["speedup_low"])
        figures = wording.speedup_phrase(row, wording.at(row) if len(rows) > 1 else "")
        return f"may look faster by luck, as one of {len(self.contenders)} candidates ({figures})"

    def close_call(self, pick: Evidence) -> str | None:
        """Where luck may have made the pick, and so flatters its speedup: its rivals, and the fair interval."""
        rows = self.widened(pick)
        rivals = [each for each in self.contenders if each.experiment != pick.experiment]
        if not (names := [each.experiment for each in rivals if _alike(rows, self.widened(each))]):
            return None
        row = min(rows, key=lambda row: row["speedup"])
        figures = wording.speedup_phrase(row, wording.at(row) if len(rows) > 1 else "")
        return (
            f"Its speed cannot be told apart from that of {', '.join(names)}. "
            f"Allowing for a pick among {len(self.contenders)}: {figures}."
        )


def _untimed(candidate: Evidence) -> Evidence:
    timed = {key for key, limit in LIMITS.items() if limit.per_shape}
    return replace(candidate, limits={key: bound for key, bound in candidate.limits.items() if key not in timed})


def _widened(row: Row, count: int) -> Row:
    factor = t_within(1 - 0.05 / count, row["freedom"]) / t_quantile(row["freedom"])
    reaches = (factor * math.log(row[end] / row["speedup"]) for end in ("speedup_low", "speedup_high"))
    low, high = (row["speedup"] * math.exp(max(-_LARGEST_EXPONENT, min(x, _LARGEST_EXPONENT))) for x in reaches)
    return row | {"speedup_low": low, "speedup_high": high, "verdict": verdict(low, high, row["precision"])}


def _alike(ours: list[Row], theirs: list[Row]) -> bool:
    return len(ours) == len(theirs) and all(
        a["speedup_low"] <= b["speedup_high"] and b["speedup_low"] <= a["speedup_high"]
        for a, b in zip(ours, theirs, strict=True)
    )
