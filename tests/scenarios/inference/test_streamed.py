"""Cutting streams into prefill and decode, on times that are known."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.backends.servers.arrivals import arrivals_of
from runner.backends.servers.client import Reply
from runner.contracts.served import Streamed
from runner.scenarios.inference.streamed import phases_of

MS = 10**6


def stream(first_ms, gap_ms, counts):
    return [(round((first_ms + (count - 1) * gap_ms) * MS), count) for count in counts]


def phases(*rows, new_tokens=8):
    found = phases_of(Streamed(0, list(rows)), new_tokens)
    return [found[name][0] for name in ("prefill", "decode", "generate")]


@given(st.sets(st.integers(1, 7), min_size=1), st.floats(1, 500), st.floats(1, 50))
def test_the_phases_do_not_depend_on_how_tokens_are_bunched(counts, first_ms, gap_ms):
    row = stream(first_ms, gap_ms, [*sorted(counts), 8])
    # The first token is taken to come no sooner than its share of the first chunk's wait.
    prefill = max(first_ms, row[0][0] / MS / min(counts))
    assert phases(row) == pytest.approx([prefill, first_ms + 7 * gap_ms - prefill, first_ms + 7 * gap_ms], abs=1e-4)


def test_rows_that_are_served_one_after_the_other_add_up():
    assert phases(stream(100, 10, range(1, 9)), stream(270, 10, range(1, 9))) == pytest.approx([200, 140, 340])


def test_rows_that_are_served_together_share_their_phases():
    assert phases(stream(100, 10, range(1, 9)), stream(100, 10, range(1, 9))) == pytest.approx([100, 70, 170])


@pytest.mark.parametrize(
    ("chunks", "expected", "is_known"),
    [
        ([(1, "", None), (2, "a", None), (3, "b", None), (4, "c", None), (5, "", 3)], [(2, 1), (3, 2), (4, 3)], True),
        ([(1, "", 1), (2, "", 2), (3, "é", 3)], [(1, 1), (2, 2), (3, 3)], True),
        ([(2, "é", 2), (3, "a", 3), (4, "", 3)], [(2, 2), (3, 3)], True),
        ([(2, "a", None), (4, "bc", None)], [(2, 1), (4, 3)], False),
        ([(2, "a", None), (4, "", None)], [(2, 1), (4, 3)], False),
    ],
)
def test_tokens_come_with_the_servers_counts_or_else_with_its_texts(chunks, expected, is_known):
    assert arrivals_of(Reply(chunks=chunks), 3) == (expected, is_known)


def test_tokens_that_are_read_together_share_their_wait():
    """A gap of zero would have no logarithm."""
    row = [(10**7, 1), *((5 * 10**7, count) for count in range(2, 6))]
    assert phases_of(Streamed(0, [row]), 5)["decode.token"] == [10] * 4
