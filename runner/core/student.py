"""Student's t distribution. SciPy has it too, but would add a third to the size of a host's install."""

import math
from functools import cache


@cache
def t_within(share: float, freedom: int) -> float:
    """The t such that this share of the distribution lies between -t and t."""
    low, high = 0.0, math.pi / 2
    while low < (middle := (low + high) / 2) < high:
        low, high = (middle, high) if _share_within(middle, freedom) < share else (low, middle)
    return math.sqrt(freedom) * math.tan(high)


def _share_within(angle: float, freedom: int) -> float:
    """For t = sqrt(freedom) * tan(angle), by the finite series of Abramowitz and Stegun, 26.7.3 and 26.7.4."""
    cosine, is_odd = math.cos(angle), freedom % 2
    term, total = cosine if is_odd else 1.0, 0.0
    for power in range(is_odd, freedom - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    return (angle + math.sin(angle) * total) * 2 / math.pi if is_odd else math.sin(angle) * total
