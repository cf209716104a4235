"""Searches for the highest rate that holds: it steps out until one holds and one does not, and then halves the gap."""

import math
from dataclasses import dataclass

RESOLUTION = 1.03
# A later launch starts from the first one's result, and is seldom further off than this.
FIRST_STEP, LATER_STEP = 2.0, 1.12


@dataclass
class Search:
    rate: float | None  # The next to try; None once it is done.
    step: float
    least: float  # Below this a window has too few requests to tell.
    holds: float = 0
    fails: float = math.inf

    def tell(self, held: bool) -> None:
        assert self.rate
        self.holds, self.fails = (self.rate, self.fails) if held else (self.holds, self.rate)
        if self.holds and self.fails < math.inf:
            self.rate = math.sqrt(self.holds * self.fails) if self.fails > RESOLUTION * self.holds else None
        elif held:
            self.rate *= self.step
        else:
            self.rate = max(self.least, self.rate / self.step) if self.rate > self.least else None
        self.step = min(FIRST_STEP, self.step**2)
