"""The slice loop on its own, with scripted workers."""

import random
import threading
from itertools import count

import pytest

from runner.contracts.assignment import Assignment
from runner.contracts.protocol import Replied
from runner.contracts.requests import Load, Warmed
from runner.engine.log import Log
from runner.engine.placement import Placed
from runner.engine.trial import needs_of
from runner.engine.turns import LEAST_ROUNDS, take_turns
from runner.engine.worker import Worker
from runner.spec.model import Spec
from tests.support.scripted import ScriptedLauncher, error, killed

WORK = {"forward": (4, "samples/s")}


@pytest.fixture
def turns_of(script, tmp_path):
    """Times a worker for each name, whose calls take the milliseconds given. Returns their turns by name."""

    def loaded(name):
        spec = Spec.model_validate({"model": "some/model", "experiment": [{"name": name, "backend": "pytorch"}]})
        job, log = spec.job(spec.experiment[0]), Log(tmp_path / "log")
        needs = needs_of(Placed(job), cache=tmp_path, cpus=(0, 1))
        worker = Worker(ScriptedLauncher(script), needs, log, listen=print, cancelled=threading.Event())
        worker.call(Load(), Assignment(job=job, device="cpu", cache=str(tmp_path), scratch=str(tmp_path)))
        return worker

    def turns_of(budget_ms=200, seed=0, first_round=0, precision=None, **call_ms):
        script.latency = lambda name, *_: call_ms[name]
        workers = list(map(loaded, call_ms))
        script.requests.clear()
        done = take_turns(
            workers, {"batch_size": 4}, budget_ms, random.Random(seed), first_round=first_round, precision=precision
        )
        return dict(zip(call_ms, done, strict=True))

    return turns_of


def slices(script, name):
    return [sent.request for who, sent in script.requests if (who, sent.op) == (name, "Slice")]


def replying(op, reply):
    return lambda name, sent: Replied(reply=reply) if sent.op == op else None


def test_all_are_warmed_before_any_is_timed_and_each_gets_its_own_samples(script, turns_of):
    turns = turns_of(a=10.0, b=4.0)
    assert [sent.op for _, sent in script.requests] == ["Warm"] * 2 + ["Slice"] * 20
    assert turns["a"].series("forward") == [[10] * 2] * 10
    assert turns["b"].series("forward") == [[4] * 5] * 10
    assert (turns["b"].work, turns["b"].timed_ms, turns["b"].error) == (WORK, 200, None)


def test_each_round_has_everyone_once_in_an_order_from_the_seed(script, turns_of):
    def rounds(seed):
        turns_of(1600, seed, a=20.0, b=20.0, c=20.0)
        order = "".join(script.names("Slice"))
        return [order[start : start + 3] for start in range(0, len(order), 3)]

    assert set(rounds(0)) == {"abc", "acb", "bac", "bca", "cab", "cba"}
    assert rounds(0) == rounds(0) != rounds(1)


def test_one_that_has_met_its_budget_goes_on_so_that_rounds_stay_paired(turns_of):
    turns = turns_of(a=10.0, b=14.0)
    assert [(len(each.rounds), each.timed_ms) for each in turns.values()] == [(8, 240), (8, 224)]


@pytest.mark.parametrize(("slow_ms", "budget_ms", "calls"), [(5.0, 300, 20), (30.0, 300, 60), (5000.0, 300, 100)])
def test_a_slice_grows_to_two_of_the_slowest_calls_up_to_a_third_of_the_budget(
    script, turns_of, slow_ms, budget_ms, calls
):
    turns_of(budget_ms, slow=slow_ms, quick=1.0)
    assert {request.calls for request in slices(script, "quick")} == {calls}


def test_a_call_longer_than_the_budget_still_gets_the_least_rounds(turns_of):
    assert turns_of(a=5000.0)["a"].series("forward") == [[5000]] * LEAST_ROUNDS


@pytest.mark.parametrize(("precision", "short_ms"), [(None, 74.0), (0.1, 74.0), (0.02, 149.0)])
def test_a_call_goes_uncounted_only_if_counting_it_would_leave_the_slice_short(script, turns_of, precision, short_ms):
    turns_of(precision=precision, a=short_ms, b=short_ms + 2, c=2 * short_ms + 4)
    asked = [{(request.calls, request.rewarm) for request in slices(script, name)} for name in "abc"]
    assert asked == [{(1, True)}, {(2, False)}, {(1, False)}]


@pytest.mark.parametrize("calls_per_slice", [None, 1])
@pytest.mark.parametrize(("prefill_ms", "rewarm"), [(10.0, True), (200.0, False)])
def test_a_short_first_phase_of_a_long_call_is_warmed_again(script, turns_of, calls_per_slice, prefill_ms, rewarm):
    script.fault = replying("Warm", Warmed(WORK, 400.0, True, calls_per_slice, first_phase_ms=prefill_ms))
    turns_of(a=400.0)
    assert {(request.calls, request.rewarm) for request in slices(script, "a")} == {(1, rewarm)}


def test_the_warm_up_and_no_later_call_sizes_the_slices(script, turns_of):
    script.fault = replying("Warm", Warmed(WORK, 5.0, settled=False))
    turns = turns_of(1000, a=50.0)["a"]
    assert (turns.series("forward"), turns.settled) == ([[50] * 4] * 5, False)
    assert all(request.rewarm for request in slices(script, "a"))


def test_on_real_rows_all_time_the_same_calls_from_the_first_round_on(script, turns_of):
    script.fault = replying("Warm", Warmed(WORK, 100.0, settled=True, calls_per_slice=4))
    turns_of(120, first_round=7, a=100.0, b=10.0)
    for name in "ab":
        asked = [(request.first, request.calls, request.rewarm) for request in slices(script, name)]
        assert asked == [(28, 4, True), (32, 4, True), (36, 4, True)]


@pytest.mark.parametrize(("fault", "status"), [(killed(), "failed"), (error("out_of_memory", "full"), "out_of_memory")])
@pytest.mark.parametrize(("answered", "rounds"), [(0, 0), (3, 2)])
def test_one_that_fails_drops_out_and_the_others_go_on(script, turns_of, fault, status, answered, rounds):
    asked = count()
    script.fault = lambda name, sent: fault if name == "a" and sent.op != "Load" and next(asked) >= answered else None
    turns = turns_of(a=10.0, b=10.0)
    assert (turns["a"].error.status, len(turns["a"].rounds), next(asked)) == (status, rounds, answered + 1)
    assert (turns["b"].error, len(turns["b"].rounds)) == (None, 10)
