"""How far outputs lie from the baseline's, measured by how much the baseline's own vary from example to example.

Their size would not do: outputs near 1,000 that differ by 5 between examples may be off by 1%, and useless.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from runner.contracts.signature import Array, Batch

# Of the outputs' size: the least spread that is assumed, so that rounding in fp32 never counts as a change.
_LEAST_SPREAD = 1e-4


def spreads_of(examples: Callable[[], Iterable[Batch]]) -> dict[str, float]:
    """For each output, the root mean square of its values' distances from their means. The examples are read thrice."""
    shapes = defaultdict(set)
    for example in examples():
        for name, array in example.items():
            shapes[name].add(array.shape)

    def as_rows(name: str, array: Array) -> Array:
        """Each place has a mean of its own; where lengths vary, each place along the fixed axes."""
        sizes = zip(*shapes[name], strict=False)
        free = [axis for axis, each in enumerate(sizes) if len(set(each)) > 1]
        moved = np.moveaxis(array.astype(np.float64), free, range(len(free)))
        return moved.reshape(math.prod(moved.shape[: len(free)]), math.prod(moved.shape[len(free) :]))

    sums, counts, squares = dict.fromkeys(shapes, np.zeros(1)), dict.fromkeys(shapes, 0), dict.fromkeys(shapes, 0.0)
    for name, rows in ((name, as_rows(name, array)) for example in examples() for name, array in example.items()):
        sums[name], counts[name] = sums[name] + rows.sum(axis=0), counts[name] + len(rows)
    means = {name: sums[name] / max(1, counts[name]) for name in sums}
    for name, rows in ((name, as_rows(name, array)) for example in examples() for name, array in example.items()):
        squares[name] += float(np.square(rows - means[name]).sum())
    spreads = {name: math.sqrt(squares[name] / max(1, counts[name] * len(means[name]))) for name in means}
    return {name: max(spread, _LEAST_SPREAD * _size(means[name]), 1e-30) for name, spread in spreads.items()}


def error_of(ours: Batch, theirs: Batch, spreads: dict[str, float]) -> float:
    """That of the worst output; for integers, the share that differ. Outputs are paired by name, or else by place."""
    if len(ours) != len(theirs):
        return math.inf
    mine = [ours[name] for name in theirs] if ours.keys() == theirs.keys() else list(ours.values())
    errors = []
    for found, (name, expected) in zip(mine, theirs.items(), strict=True):
        if found.shape != expected.shape:
            return math.inf
        if expected.dtype.kind == "f":
            errors.append(_size(found.astype(np.float64) - expected) / spreads[name])
        else:
            errors.append(_size(found != expected) ** 2)
    return max(errors)


def _size(values: Array) -> float:
    return math.sqrt(float(np.square(values, dtype=np.float64).sum()) / max(1, values.size))
