import pytest

from runner.tuning.deadline import Deadline, OutOfTimeError


def test_work_is_cancelled_where_the_reserve_begins_and_the_reserve_is_then_free():
    deadline = Deadline(1000)
    with pytest.raises(OutOfTimeError), deadline.keeping(deadline.left - 0.05):
        if deadline.cancelled.wait(60):
            raise KeyboardInterrupt  # As a worker does.
    with deadline.keeping(0):
        assert not deadline.cancelled.is_set()


def test_no_work_starts_within_the_reserve():
    with pytest.raises(OutOfTimeError), Deadline(100).keeping(100):
        pytest.fail("it started")


def test_ctrl_c_is_not_taken_for_the_end_of_the_budget():
    with pytest.raises(KeyboardInterrupt), Deadline(1000).keeping(0):
        raise KeyboardInterrupt
