"""Tells which rounds other work got in the way of. It reads counters, never the times, which would bias the result."""

import math
import time
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from runner.contracts.requests import Sliced
from runner.machine.cpus import TICK_S, idle_and_stolen_s
from runner.results.report import Disturbance

# Of a slice's timed work, how long any of its threads may wait for a CPU. Of the CPUs' work, how much may be stolen.
MOST_WAITING, MOST_STOLEN = 0.02, 0.05
# The counters of whole CPUs and GPUs are coarse, so a round is judged by this long before and after it too.
MARGIN_S = 0.5
# A thread with a CPU of its own waits no longer than others use that CPU. Half leaves room for the counters' rounding.
_LEAST_EXPLAINED = 0.5
WAITED = "threads waited for CPUs that other processes used"
STOLEN = "the hypervisor gave the CPUs to other virtual machines"


@dataclass(eq=False)
class Conditions:
    """How the rounds of one launch went. All experiments that took turns share it."""

    rounds: int = 0
    set_aside: int = 0
    causes: Counter[str] = field(default_factory=Counter)  # In how many rounds each was seen.
    too_few_clean: bool = False
    seconds: float = 0
    others_share: float = 0  # Of the CPUs' time, what went to other processes and virtual machines.
    is_blind: bool = False  # The system hides the counters, so every round passed for clean.


def disturbance_of(launches: Iterable[Conditions]) -> Disturbance | None:
    distinct = list(dict.fromkeys(launches))
    causes, rounds = sum((each.causes for each in distinct), Counter[str]()), sum(each.rounds for each in distinct)
    if not causes:
        return None
    return Disturbance(
        rounds=rounds,
        set_aside=sum(each.set_aside for each in distinct),
        seen="; ".join(f"{cause} in {count:,} of {rounds:,} rounds" for cause, count in causes.most_common()),
        too_few_clean=any(each.too_few_clean for each in distinct),
    )


@dataclass(frozen=True)
class _Mark:
    """The counters at the end of a round."""

    at_s: float
    busy_s: float
    stolen_s: float
    ours_s: float
    slices: Mapping[int, Sliced]  # Of that round, by side.
    gpu_troubles: Collection[str]


class RoundWatch:
    def __init__(self, cpus: Sequence[int], gpu_troubles: Callable[[], Collection[str]]) -> None:
        self._cpus, self._gpu_troubles, self._workers_s = cpus, gpu_troubles, 0.0
        # Each CPU's counters are rounded to ticks. This is three standard deviations of what that adds up to.
        self._rounding_s = 1.2 * TICK_S * math.sqrt(len(cpus))
        self._marks: list[_Mark] = []
        self.end_round({})

    def end_round(self, slices: Mapping[int, Sliced]) -> None:
        self._workers_s += sum(each.cpu_s for each in slices.values())
        now, (idle_s, stolen_s) = time.monotonic(), idle_and_stolen_s(self._cpus)
        busy_s = now * len(self._cpus) - idle_s if idle_s else 0  # A sandbox may show only zeros.
        ours_s = self._workers_s + time.process_time()
        self._marks.append(_Mark(now, busy_s, stolen_s, ours_s, slices, self._gpu_troubles()))

    @property
    def seconds(self) -> float:
        return self._marks[-1].at_s - self._marks[0].at_s

    @property
    def others_share(self) -> float:
        return self._others_s(self._marks[0], self._marks[-1]) / (max(self.seconds, 0.25) * len(self._cpus))

    @property
    def is_blind(self) -> bool:
        last = self._marks[-1]
        return not last.busy_s or any(taken.waited_s is None for taken in last.slices.values())

    @property
    def is_too_short_to_judge(self) -> bool:
        """Whether there are signs of other work, after so short a time that the counters' rounding could excuse it."""
        first, last = self._marks[0], self._marks[-1]
        is_robbed = last.stolen_s - first.stolen_s > MOST_STOLEN * (last.busy_s - first.busy_s)
        slices = (taken for mark in self._marks for taken in mark.slices.values())
        return self.seconds < MARGIN_S and not self.is_blind and (is_robbed or any(map(_waited, slices)))

    def causes(self) -> list[set[str]]:
        """For each round, what disturbed it."""
        times, found = [mark.at_s for mark in self._marks], []
        for index, mark in enumerate(self._marks[1:]):
            first, end = bisect_left(times, times[index] - MARGIN_S), bisect_right(times, mark.at_s + MARGIN_S)
            found.append(self._judge(mark, self._marks[first:end]))
        return found

    def _judge(self, mark: _Mark, around: Sequence[_Mark]) -> set[str]:
        first, last = around[0], around[-1]
        causes = {trouble for each in around for trouble in each.gpu_troubles}
        stolen_s = last.stolen_s - first.stolen_s
        others_s = self._others_s(first, last) - stolen_s
        if others_s > MOST_WAITING * (last.at_s - first.at_s):
            for side, taken in mark.slices.items():
                # Threads also wait for each other, and for a sleeping CPU to wake. Others' work must account for it.
                waited_s = sum(each.slices[side].waited_s or 0 for each in around[1:] if side in each.slices)
                if _waited(taken) and others_s > _LEAST_EXPLAINED * waited_s:
                    causes.add(WAITED)
        if stolen_s - self._rounding_s > MOST_STOLEN * (last.busy_s - first.busy_s):
            causes.add(STOLEN)
        return causes

    def _others_s(self, first: _Mark, last: _Mark) -> float:
        """How long, at the least, the CPUs worked for anyone but the experiments and the host."""
        return max(0, last.busy_s - first.busy_s - (last.ours_s - first.ours_s) - self._rounding_s)


def _waited(taken: Sliced) -> bool:
    return 1000 * (taken.waited_s or 0) > MOST_WAITING * taken.timed_ms
