"""Chooses the batches that `sequence_length = "dataset"` times, and their order."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from runner.contracts.signature import Batch
from runner.contracts.task import Task

# A seeded sample of this many batches stands for the dataset. All of them wait on the device.
MAX_BATCHES = 512
# Its multiples, less their whole parts, spread more evenly between 0 and 1 than those of any other number.
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def timed_rows(task: Task, encoded: Path, batch_size: int) -> list[Batch]:
    """The batches, in the order in which they are timed."""
    whole = (batch for batch in task.rows(encoded, batch_size) if len(next(iter(batch.values()))) == batch_size)
    by_width = sorted(islice(whole, MAX_BATCHES), key=width)
    return [by_width[rank] for rank in spread_order(len(by_width), task.context.job.seed)]


def spread_order(count: int, seed: int) -> list[int]:
    """The numbers below `count`, in an order of which every stretch is spread evenly over them.

    So a run with time for few calls still meets narrow and wide batches in proportion. The seeded shift makes every
    number equally likely in every place, so that no batch is favoured.
    """
    ranks = (np.arange(count) * _GOLDEN_RATIO % 1).argsort().argsort()
    shift = int(np.random.default_rng(seed).random() * count)
    return [(rank + shift) % count for rank in ranks.tolist()]


def widest(batches: Sequence[Batch]) -> int:
    """The place of the widest batch."""
    return max(range(len(batches)), key=lambda index: width(batches[index]))


def width(batch: Batch) -> int:
    """A measure of its work, by which batches of one size are ordered."""
    return int(next(iter(batch.values())).size)
