"""Encoded data on disk, and batches of it. Memory holds only each row's length.

A feature is one row of model input. An example is one thing that is scored: one feature, or one for each window.
"""

import json
import os
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from runner.contracts.assignment import Model
from runner.contracts.signature import Array, Batch

_TOKENS, _INDEX = "features.bin", "features.npz"
# In these, padding changes the other tokens' states in spite of the mask, through convolution, pooling or blocks.
_FEELS_PADDING = ("big_bird", "canine", "convbert", "fnet", "funnel", "mobilebert", "mra", "nystromformer", "yoso")

Feature = Mapping[str, Sequence[int] | Array]


@contextmanager
def write_features(folder: Path) -> Iterator[Callable[[Feature], None]]:
    """Gives a call that appends a feature: `input_ids`, and any further lists of that length, the same each time."""
    lengths, names = array("q"), list[str]()
    with (folder / _TOKENS).open("wb") as file:

        def add(feature: Feature) -> None:
            names[:] = names or feature
            lengths.append(len(feature["input_ids"]))
            file.write(np.array([feature[name] for name in names], np.int32).tobytes())

        yield add
    np.savez(folder / _INDEX, lengths=lengths, names=names)


@contextmanager
def write_lines(path: Path) -> Iterator[Callable[[Any], object]]:
    with path.open("w") as file:
        yield lambda record: file.write(json.dumps(record) + "\n")


def read_lines(path: Path) -> Iterator[Any]:
    with path.open() as file:
        yield from map(json.loads, file)


class Features:
    """Reads what `write_features` wrote."""

    # Rows are sorted by length within runs of so many, which pads nearly as little as sorting them all.
    sorted_run = 2048

    def __init__(self, folder: Path, model: Model, *, pad_left: bool = False) -> None:
        self._path, self._model, self._pad_left = folder / _TOKENS, model, pad_left
        with np.load(folder / _INDEX) as index:
            self.lengths: Array = index["lengths"]
            self._names: list[str] = index["names"].tolist()
        self._ends = np.cumsum(self.lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> Batch:
        width, length = 4 * len(self._names), int(self.lengths[index])
        with self._path.open("rb", buffering=0) as file:
            content = os.pread(file.fileno(), width * length, width * (int(self._ends[index]) - length))
        return dict(zip(self._names, np.frombuffer(content, np.int32).reshape(len(self._names), length), strict=True))

    def batch(self, indices: Sequence[int] | Array) -> Batch:
        """The model's inputs for these features, padded to the longest."""
        shape = (len(indices), int(self.lengths[indices].max()))
        batch = {name: np.zeros(shape, np.int64) for name in self._model.input_names}
        batch["input_ids"][:] = self._model.pad_id
        for row, index in enumerate(indices):
            feature, length = self[index], self.lengths[index]
            place = slice(shape[1] - length, None) if self._pad_left else slice(length)
            for name, tensor in batch.items():
                tensor[row, place] = feature.get(name, name == "attention_mask")
        return batch

    def shuffled(self, batch_size: int, seed: int) -> Iterator[Batch]:
        """Whole batches in a seeded order. If the rows do not fill even one, they are repeated."""
        order = np.resize(np.random.default_rng(seed).permutation(len(self)), max(len(self), batch_size))
        for start in range(0, len(order) - batch_size + 1, batch_size):
            yield self.batch(order[start : start + batch_size])

    def outputs(self, run: Callable[[Batch], Batch], batch_size: int, done: Callable[[int], None]) -> Iterator[Batch]:
        """Each feature's outputs, in order. Rows of like length are run together, so little work goes on padding."""
        span = max(1, self.sorted_run // batch_size) * batch_size
        for first in range(0, len(self), span):
            # The longest come first, so that a lack of memory shows at once.
            order = first + np.argsort(-self.lengths[first : first + span], kind="stable")
            found: dict[int, Batch] = {}
            for indices in self._batches(order, batch_size):
                outputs = run(self.batch(indices))
                for row, index in enumerate(indices):
                    found[index] = {name: tensor[row].copy() for name, tensor in outputs.items()}
                done(first + len(found))
            yield from (found.pop(index) for index in sorted(found))

    def _batches(self, order: Array, batch_size: int) -> Iterator[Array]:
        """Where padding would change an answer, a batch holds rows of one length."""
        unpadded = self._model.config.get("model_type") in _FEELS_PADDING
        for part in np.split(order, np.flatnonzero(np.diff(self.lengths[order])) + 1) if unpadded else [order]:
            yield from np.split(part, range(batch_size, len(part), batch_size))
