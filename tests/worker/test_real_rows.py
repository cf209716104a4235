from types import SimpleNamespace

import numpy as np

from runner.worker.real_rows import MAX_BATCHES, timed_rows, widest, width


def timed(shapes, seed=0):
    batches = [{"input_ids": np.zeros(shape)} for shape in shapes]
    task = SimpleNamespace(rows=lambda *_: iter(batches), context=SimpleNamespace(job=SimpleNamespace(seed=seed)))
    return timed_rows(task, None, batch_size=2)


def test_the_order_depends_on_the_widths_and_the_seed_alone_and_mixes_narrow_with_wide():
    shapes = [(2, tokens) for tokens in range(1, 101)]
    order, reversed_input, other_seed = (
        list(map(width, batches)) for batches in (timed(shapes), timed(shapes[::-1]), timed(shapes, seed=1))
    )
    assert order == reversed_input != other_seed
    assert sorted(order) == list(range(2, 201, 2))
    for start in range(90):
        assert 4 <= sum(size > 100 for size in order[start : start + 10]) <= 6


def test_only_the_first_whole_batches_are_timed():
    batches = timed([(1, 9), (2, 7), *[(2, 3)] * (MAX_BATCHES - 1), (2, 8)])
    assert (len(batches), width(batches[widest(batches)])) == (MAX_BATCHES, 2 * 7)
