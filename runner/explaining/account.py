"""From profiles to what is shown: the slowest layers of each experiment, and what makes up the gap between two."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from runner.explaining.kinds import OUTSIDE, kind_of
from runner.explaining.requests import Part, Profiled
from runner.results import wording

_NAMED_OPERATORS = 2


@dataclass(frozen=True)
class Account:
    """One experiment at one shape."""

    experiment: str
    shape: str
    profile: Profiled
    trace: Path
    measured_ms: float | None  # The run's mean, without a profiler.
    remarks: list[str]

    @property
    def covered(self) -> float:
        """The share of a profiled call that operators took."""
        return sum(part.ms for part in self.profile.parts if part.operator) / self.profile.call_ms

    @property
    def coverage(self) -> str:
        measured = f", and the run's mean was {wording.duration(self.measured_ms)}" if self.measured_ms else ""
        return (
            f"Operators cover {self.covered:.0%} of a profiled call. "
            f"{self.profile.calls} such calls took {wording.duration(self.profile.call_ms)} each{measured}."
        )

    def by_kind(self) -> dict[str, float]:
        """Milliseconds, which add up to a profiled call."""
        sums: dict[str, float] = {}
        for part in self.profile.parts:
            if part.operator:
                sums[kind_of(part.operator)] = sums.get(kind_of(part.operator), 0) + part.ms
        return sums | {OUTSIDE: max(0, self.profile.call_ms - sum(sums.values()))}

    def operators(self, kind: str) -> str:
        """The slowest of that kind."""
        sums: Counter[str] = Counter()
        for part in self.profile.parts:
            if part.operator and kind_of(part.operator) == kind:
                sums.update({part.operator: part.ms})
        return ", ".join(name for name, _ in sums.most_common(_NAMED_OPERATORS))

    def layer_cells(self, count: int) -> list[list[str]]:
        def cells(part: Part) -> list[str]:
            share = f"{part.ms / self.profile.call_ms:.1%}"
            return [part.layer, wording.duration(part.ms), share, part.operator or "its own code"]

        return [["layer", "time", "share", "operator"], *map(cells, self.profile.parts[:count])]


def gap_title(baseline: Account, other: Account) -> str:
    def change(before: float, after: float) -> str:
        return f"{wording.duration(abs(after - before))} {'more' if after > before else 'less'}"

    title = f"{other.experiment} takes {change(baseline.profile.call_ms, other.profile.call_ms)} than "
    title += f"{baseline.experiment} under the profiler"
    if baseline.measured_ms and other.measured_ms:
        return f"{title}, and {change(baseline.measured_ms, other.measured_ms)} by the run's means"
    return title


def gap_cells(baseline: Account, other: Account) -> list[list[str]]:
    """By kind of work, the largest difference first. The operators are those of the side that spends more."""
    before, after = baseline.by_kind(), other.by_kind()
    gaps = {kind: after.get(kind, 0) - before.get(kind, 0) for kind in before | after}
    cells = [["ms in", baseline.experiment, other.experiment, "gap", "mostly"]]
    for kind in sorted(gaps, key=lambda kind: -abs(gaps[kind])):
        times = (f"{side.get(kind, 0):.3f}" for side in (before, after))
        cells.append([kind, *times, f"{gaps[kind]:+.3f}", (other if gaps[kind] > 0 else baseline).operators(kind)])
    return cells
