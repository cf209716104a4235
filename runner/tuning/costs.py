"""Foresees how long confirming will take, from how long the search's own steps took."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from runner.spec.timing import Timing

Step = Literal["start", "score", "launch"]

_SLACK = 1.2
# Beside a quick candidate, a slow baseline is timed for longer than `timing.seconds`; and slices re-warm.
_TIMED_WORK = 2


@dataclass
class Costs:
    """The seconds that one experiment's steps last took. `launch` is loading and a few rounds at each shape."""

    seconds: dict[Step, float] = field(default_factory=dict)

    @contextmanager
    def of(self, step: Step) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.seconds[step] = time.monotonic() - start

    def to_confirm(self, timing: Timing, shapes: int) -> float:
        """It starts twice: the launch that measures memory is a new interpreter."""
        start, score, launch = (self.seconds.get(step, 0) for step in ("start", "score", "launch"))
        return 2 * start + score + (timing.launches + 1) * launch + _TIMED_WORK * shapes * timing.seconds


def time_to_confirm(experiments: Sequence[Costs], timing: Timing, shapes: int) -> float:
    return _SLACK * sum(costs.to_confirm(timing, shapes) for costs in experiments)
