"""The slice loop, on a clock that only the step moves."""

from types import SimpleNamespace

import pytest

from runner.contracts.requests import Slice
from runner.contracts.scenario import Step
from runner.worker.launch import Launch
from tests.support.contexts import plain_job


class Numbered(Step):
    """Call N takes N milliseconds."""

    def __init__(self, clock):
        self.clock, self.calls = clock, []

    def seek(self, call):
        self.next = call

    def run(self):
        self.calls.append(self.next)
        self.clock.advance(self.next)
        return {"forward": [self.next], "token": [1 / 3, self.next]}


@pytest.mark.parametrize(("rewarm", "calls"), [(False, [5, 6, 7]), (True, [4, 5, 6, 7])])
def test_a_slice_times_its_own_calls_in_order_and_not_the_one_that_rewarms(fake_clock, rewarm, calls):
    launch = Launch(SimpleNamespace(job=plain_job()))
    launch._step = step = Numbered(fake_clock)
    sliced = launch.slice(Slice(calls=3, first=5, rewarm=rewarm))
    assert (step.calls, sliced.timed_ms) == (calls, 18)
    assert sliced.samples == {"forward": [5, 6, 7], "token": [0.333333, 5, 0.333333, 6, 0.333333, 7]}
