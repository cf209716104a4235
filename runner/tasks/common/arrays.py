"""Features that are arrays of any shape and type, on disk. Only those of one shape share a batch, so none is padded."""

import io
import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from runner.contracts.signature import Array, Batch
from runner.tasks.common.features import Feature, Features

_ARRAYS, _INDEX = "arrays.bin", "arrays.npz"


@contextmanager
def write_arrays(folder: Path) -> Iterator[Callable[[Feature], None]]:
    ends, kinds, known = [0], list[int](), dict[object, int]()
    with (folder / _ARRAYS).open("wb") as file:

        def add(feature: Feature) -> None:
            np.savez(content := io.BytesIO(), *feature.values(), names=list(feature))
            ends.append(ends[-1] + file.write(zlib.compress(content.getvalue(), 1)))
            kinds.append(known.setdefault(tuple(map(np.shape, feature.values())), len(known)))

        yield add
    np.savez(folder / _INDEX, ends=ends, kinds=kinds)


class Arrays(Features):
    """Reads what `write_arrays` wrote. In place of its length, a feature has a number that stands for its shapes."""

    sorted_run = 128  # Outputs may be as large as images.

    def __init__(self, folder: Path) -> None:
        self._path = folder / _ARRAYS
        with np.load(folder / _INDEX) as index:
            self._ends, self.lengths = index["ends"], index["kinds"]

    def __getitem__(self, index: int) -> Batch:
        start, end = self._ends[index : index + 2].tolist()
        with self._path.open("rb", buffering=0) as file:
            content = zlib.decompress(os.pread(file.fileno(), end - start, start))
        with np.load(io.BytesIO(content)) as saved:
            return {name: saved[f"arr_{place}"] for place, name in enumerate(saved["names"].tolist())}

    def batch(self, indices: Sequence[int] | Array) -> Batch:
        rows = [self[index] for index in indices]
        return {name: np.stack([row[name] for row in rows]) for name in rows[0]}

    def of_each_shape(self) -> Iterator[Batch]:
        """One batch of one row."""
        return (self.batch([index]) for index in np.unique(self.lengths, return_index=True)[1])

    def shuffled(self, batch_size: int, seed: int) -> Iterator[Batch]:
        """Where too few rows have a shape to fill a batch, they are repeated, so that every shape has its share."""
        order, waiting = np.random.default_rng(seed).permutation(len(self)), defaultdict[int, list[int]](list)
        for index in order:
            (rows := waiting[self.lengths[index]]).append(index)
            if len(rows) == batch_size:
                yield self.batch(waiting.pop(self.lengths[index]))
        yield from (self.batch(np.resize(rows, batch_size)) for rows in waiting.values())

    def _batches(self, order: Array, batch_size: int) -> Iterator[Array]:
        for part in np.split(order, np.flatnonzero(np.diff(self.lengths[order])) + 1):
            yield from np.split(part, range(batch_size, len(part), batch_size))
