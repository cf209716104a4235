"""Times one case within one launch: the loaded experiments take turns in short slices."""

import math
import random
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from itertools import count

from runner.contracts.requests import Case, Slice, Sliced, Warm, Work
from runner.engine.disturbance import MARGIN_S, Conditions, RoundWatch
from runner.engine.worker import StageError, Worker
from runner.results.report import accepts_disturbed

# The counted part of a slice. A shared processor changes speed within a tenth of a second, and both sides of a pair
# must meet the same. Any shorter, and handing over would take longer than timing.
SLICE_MS = 20
# After another worker's turn, a call takes up to 3 ms longer whatever its length. An uncounted call avoids that, but
# costs a whole call. So a worker makes one only where the delay would be more than this share of its slice.
HANDOVER_MS, MOST_HANDOVER = 3, 0.02
LEAST_ROUNDS = 3
# Making up rounds may stretch a launch's turns to this many times their length. For the least rounds it may take this
# long in any case, so that one burst of other work does not spoil a whole run.
MAKE_UP_TIMES, PATIENCE_S = 4, 15
_SILENT_S = 3  # A shorter wait for clean rounds is not worth a line.


@dataclass
class Turns:
    """One worker's turns at a case. After an error it takes no more, and its rounds are incomplete."""

    worker: Worker
    conditions: Conditions
    most_handover: float
    rounds: dict[int, Sliced] = field(default_factory=dict)  # Those that count, by their place among all taken.
    work: Work = field(default_factory=dict)
    call_ms: float = 0
    first_phase_ms: float | None = None
    calls_per_slice: int | None = None
    settled: bool = True
    error: StageError | None = None

    @property
    def is_disturbed(self) -> bool:
        """Then its rounds are disturbed ones too."""
        return self.conditions.too_few_clean

    @property
    def timed_ms(self) -> float:
        return sum(taken.timed_ms for taken in self.rounds.values())

    def series(self, name: str) -> list[list[float]]:
        return [taken.samples[name] for taken in self.rounds.values() if name in taken.samples]

    def warm(self, case: Case) -> None:
        try:
            warmed = self.worker.ask(Warm(case))
            self.work, self.call_ms, self.settled = warmed.work, warmed.call_ms, warmed.settled
            self.calls_per_slice, self.first_phase_ms = warmed.calls_per_slice, warmed.first_phase_ms
        except StageError as error:
            self.error = error

    def take_slice(self, slice_ms: float, number: int, place: int) -> None:
        calls, rewarm = self._size_slice(slice_ms)
        try:
            self.rounds[place] = self.worker.ask(Slice(calls, first=number * calls, rewarm=rewarm))
        except StageError as error:
            self.error = error

    def _size_slice(self, slice_ms: float) -> tuple[int, bool]:
        """The calls to count, and whether an uncounted one comes first.

        Both follow from the warm-up: deciding on a call's own time would keep slow calls and drop quick ones.
        """
        enough_ms, delayed_ms = HANDOVER_MS / self.most_handover, self.first_phase_ms or self.call_ms
        if self.calls_per_slice:  # Real rows were warmed on the widest, which may take several times as long as these.
            return self.calls_per_slice, delayed_ms / self.calls_per_slice < enough_ms
        calls, enough = max(1, round(slice_ms / self.call_ms)), math.ceil(enough_ms / delayed_ms)
        # If one more call makes the slice long enough, it is better counted than thrown away.
        return (max(calls, enough), False) if enough <= calls + 1 else (calls, True)


def take_turns(
    workers: Sequence[Worker],
    case: Case,
    budget_ms: float,
    order: random.Random,
    *,
    first_round: int = 0,
    stretch: int = 1,
    make_up: bool = True,
    left_s: float | None = None,
    precision: float | None = None,
    gpu_troubles: Callable[[], Collection[str]] = tuple,
    on_waiting: Callable[[float], None] = lambda _: None,
) -> list[Turns]:
    """Warm each loaded worker, then time `budget_ms` of each in clean rounds. One that fails drops out.

    Where calls differ, as real rows do, a round's number picks its calls; `first_round` numbers the first.
    `stretch` multiplies the rounds. `left_s` is what a time limit leaves: making up ends there, and waiting for the
    least clean rounds may use all of it. `on_waiting` is told how long such a wait may last.
    """
    conditions = Conditions()
    most_handover = min(MOST_HANDOVER, precision / 2) if precision else MOST_HANDOVER
    everyone = [Turns(worker, conditions, most_handover) for worker in workers]
    for turns in order.sample(everyone, len(everyone)):
        turns.warm(case)
    watch = RoundWatch(workers[0].needs.cpus, gpu_troubles)
    rounds = _Rounds(everyone, watch, order, budget_ms, first_round, stretch)
    rounds.take(until_s=math.inf)
    planned = [dict(turns.rounds) for turns in everyone]
    if accepts_disturbed():
        conditions.causes.update(cause for causes in watch.causes() for cause in causes)
    else:
        if make_up:
            rounds.make_up(left_s, on_waiting)
        else:
            rounds.set_aside()
        conditions.causes, conditions.set_aside = rounds.causes, len(rounds.numbers) - len(rounds.kept)
        conditions.too_few_clean = bool(conditions.set_aside) and not rounds.are_enough
    if conditions.too_few_clean:
        for turns, taken in zip(everyone, planned, strict=True):
            turns.rounds = taken
    conditions.rounds, conditions.seconds = len(rounds.numbers), watch.seconds
    conditions.others_share, conditions.is_blind = watch.others_share, watch.is_blind
    return everyone


class _Rounds:
    def __init__(
        self, everyone: list[Turns], watch: RoundWatch, order: random.Random, budget_ms: float, first: int, stretch: int
    ) -> None:
        self._everyone, self._watch, self._order, self._first = everyone, watch, order, first
        self._budget_ms, self._least = budget_ms * stretch, LEAST_ROUNDS * stretch
        # Beside a call that far outlasts a slice, short slices would only add rounds that wait for it. With only
        # one such call in a slice, half of all calls would follow a handover.
        self._slice_ms = max(SLICE_MS, min(2 * max(turns.call_ms for turns in everyone), budget_ms / LEAST_ROUNDS))
        # Wide batches are the likelier to be hit. So each lost round is made up with its own calls, and none may lack.
        self._calls_differ = any(turns.calls_per_slice for turns in everyone)
        self.numbers: list[int] = []  # Of every round that was taken.
        self.kept: list[int] = []  # Places in that list.
        self.causes: Counter[str] = Counter()  # Of those that were set aside.

    @property
    def are_enough(self) -> bool:
        return len(self.kept) >= LEAST_ROUNDS and not (self._calls_differ and self._are_wanted())

    def make_up(self, left_s: float | None, on_waiting: Callable[[float], None]) -> None:
        """Set the disturbed rounds aside, and take others in their place."""
        if self._watch.is_too_short_to_judge:
            self.take(MARGIN_S, even_if_unwanted=True)
        limit_s = min(MAKE_UP_TIMES * self._watch.seconds, math.inf if left_s is None else left_s)
        patience_s = max(limit_s, PATIENCE_S, left_s or 0)
        while self.set_aside():
            if not self.are_enough and _SILENT_S < self._watch.seconds < patience_s:
                on_waiting(patience_s - self._watch.seconds)
            if not self.take(limit_s if self.are_enough else patience_s):
                break

    def take(self, until_s: float, *, even_if_unwanted: bool = False) -> bool:
        """Take the rounds that are missing, as far as there is time. Returns whether it took any."""
        before, done = len(self.numbers), {self.numbers[place] for place in self.kept}
        numbers = (number for number in count(self._first) if number not in done)
        while (self._are_wanted() or (even_if_unwanted and self._going())) and self._watch.seconds < until_s:
            self.kept.append(place := len(self.numbers))
            self.numbers.append(number := next(numbers))
            for turns in self._order.sample(self._everyone, len(self._everyone)):
                if not turns.error:
                    turns.take_slice(self._slice_ms, number, place)
            self._watch.end_round(
                {side: turns.rounds[place] for side, turns in enumerate(self._everyone) if not turns.error}
            )
        return len(self.numbers) > before

    def set_aside(self) -> bool:
        """Drop the disturbed rounds for all sides, so that the rest stay paired. Returns whether any are missing."""
        causes = self._watch.causes()
        self.causes.update(cause for place in self.kept for cause in causes[place])
        self.kept = sorted((place for place in self.kept if not causes[place]), key=self.numbers.__getitem__)
        for turns in self._everyone:
            turns.rounds = {place: turns.rounds[place] for place in self.kept if place in turns.rounds}
        return self._are_wanted()

    def _going(self) -> list[Turns]:
        return [turns for turns in self._everyone if not turns.error]

    def _are_wanted(self) -> bool:
        going = self._going()
        last = max((self.numbers[place] for place in self.kept), default=0) if self._calls_differ else -1
        if going and last >= self._first + len(self.kept):
            return True
        return any(len(turns.rounds) < self._least or turns.timed_ms < self._budget_ms for turns in going)
