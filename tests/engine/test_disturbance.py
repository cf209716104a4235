"""Whole runs of scripted workers, on a machine whose clock and counters are known."""

import math
import random
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

import runner
from runner.contracts.protocol import Replied
from runner.contracts.requests import Sliced, Warm, Warmed
from runner.engine.turns import PATIENCE_S, take_turns
from runner.results import speed
from runner.results.planning import Spread, make_plan


@dataclass
class Machine:
    """Two CPUs. `a` takes 60 ms a call and `b` 20 ms, but while `hurts`, `a` takes three times as long."""

    neighbour: object = lambda now: False  # Whether it is using a CPU.
    thief: object = lambda now: False  # Whether the hypervisor is.
    own_waiting: float = 0
    background: float = 0  # Of one CPU, what others always use.
    waits_for_neighbour: bool = True
    hurts: object = None
    now: float = 0
    idle: float = 1000
    stolen: float = 0

    def answer(self, name, sent):
        if sent.op != "Slice":
            return None
        busy, robbed = self.neighbour(self.now), self.thief(self.now)
        is_hurt = name == "a" and (self.hurts(self.now) if self.hurts else busy or robbed)
        times = [{"a": 60.0, "b": 20.0}[name] * (3 if is_hurt else 1)] * sent.request.calls
        seconds = sum(times) / 1000
        self.now += seconds
        self.idle += 0 if busy or robbed else seconds * (1 - self.background)
        self.stolen += seconds if robbed else 0
        waited = seconds * (0.5 if busy and self.waits_for_neighbour else self.own_waiting)
        samples = {"forward": times, "forward.token": [float(sent.request.first)]}
        return Replied(reply=Sliced(samples, sum(times), cpu_s=seconds, waited_s=waited))


@pytest.fixture
def on(script, monkeypatch, tmp_path):
    monkeypatch.delenv("RUNNER_KEEP_DISTURBED")
    monkeypatch.setattr("runner.machine.cpus.allowed_cpus", lambda: [0, 1])

    def on(machine, names="ab", **timing):
        script.latency, script.fault = lambda name, *_: {"a": 60.0, "b": 20.0}[name], machine.answer
        clock = SimpleNamespace(monotonic=lambda: machine.now, process_time=lambda: 0)
        monkeypatch.setattr("runner.engine.disturbance.time", clock)
        monkeypatch.setattr("runner.engine.disturbance.idle_and_stolen_s", lambda _: (machine.idle, machine.stolen))
        experiments = [{"name": name, "backend": "pytorch"} for name in names]
        spec = {"model": "some/model", "device": "cpu", "timing": timing, "experiment": experiments}
        report = runner.run(spec, results=tmp_path)[names[-1]]
        return report.shapes[0], {notice.code: notice for notice in report.warnings}

    return on


def four_fifths(now):
    return now % 2.5 < 2


def test_a_quiet_machine_loses_no_round(on):
    shape, warnings = on(Machine())
    assert (shape.disturbance, warnings) == (None, {})
    assert shape.phases["forward"].speedup.value == pytest.approx(3)


def test_rounds_beside_a_neighbour_are_set_aside_and_made_up_with_the_same_calls(on):
    shape, warnings = on(Machine(neighbour=lambda now: now % 2 < 0.7))
    phase = shape.phases["forward"]
    assert phase.speedup.value == pytest.approx(3)
    assert {ms for launch in phase.baseline_samples for one in launch for ms in one} == {60}
    assert sorted(first for launch in phase.token_samples for [first] in launch) == list(range(0, 150, 6))
    assert shape.disturbance.rounds - shape.disturbance.set_aside == 25
    counts = f"{shape.disturbance.set_aside} of {shape.disturbance.rounds} rounds"
    assert counts in warnings["busy_machine"].message and counts in shape.disturbance.seen


def test_kept_on_request_they_mislead_and_the_report_says_so(on, monkeypatch):
    monkeypatch.setenv("RUNNER_KEEP_DISTURBED", "1")
    shape, warnings = on(Machine(neighbour=four_fifths))
    assert shape.phases["forward"].speedup.value > 4
    assert "were kept" in warnings["busy_machine"].message
    monkeypatch.delenv("RUNNER_KEEP_DISTURBED")
    assert on(Machine(neighbour=four_fifths))[0].phases["forward"].speedup.value == pytest.approx(3)


@pytest.mark.parametrize("names", ["ab", "a"])
@pytest.mark.parametrize(("who", "seen"), [("neighbour", "waited for CPUs"), ("thief", "hypervisor")])
def test_with_no_clean_round_there_is_no_speedup_and_patience_is_spent_once(on, names, who, seen):
    machine = Machine(**{who: lambda now: True})
    shape, warnings = on(machine, names, precision=0.02)
    assert (shape.is_disturbed, shape.phases["forward"].speedup, shape.plan) == (True, None, None)
    assert list(warnings) == ["disturbed"] and seen in warnings["disturbed"].message
    assert PATIENCE_S < machine.now < 2 * PATIENCE_S


def test_one_long_burst_is_waited_out(on):
    shape, _ = on(Machine(neighbour=lambda now: 3 < now < 13))
    assert shape.phases["forward"].speedup.value == pytest.approx(3)


@pytest.mark.parametrize(
    "machine",
    [
        Machine(own_waiting=0.5, background=0.08),
        Machine(neighbour=lambda now: True, waits_for_neighbour=False, hurts=lambda now: False),
        Machine(hurts=four_fifths),
    ],
    ids=["threads wait for each other", "the neighbour has a CPU of its own", "only the times show it"],
)
def test_what_is_no_disturbance(on, machine):
    assert on(machine)[0].disturbance is None


@pytest.mark.parametrize("hidden", ["of the CPUs", "of the threads"])
def test_hidden_counters_are_not_taken_for_a_quiet_machine(on, hidden):
    class Sandbox(Machine):
        def answer(self, name, sent):
            if (answer := super().answer(name, sent)) and hidden == "of the threads":
                answer.reply.waited_s = None
            self.idle = 0 if hidden == "of the CPUs" else self.idle
            return answer

    assert list(on(Sandbox(idle=0 if hidden == "of the CPUs" else 1000))[1]) == ["disturbance_unknown"]


def test_a_long_wait_is_said_once(on, monkeypatch):
    notes = []
    monkeypatch.setattr("runner.core.progress.Progress.note", lambda _, text: notes.append(text))
    on(Machine(neighbour=lambda now: 3 < now < 13))
    assert sum("waiting up to" in note for note in notes) == 1


class NoisyWorker:
    """Its launch and each of its slices scatter. It is slowed by `harm` while the neighbour is busy."""

    needs = SimpleNamespace(cpus=(0, 1))

    def __init__(self, machine, chance, call_ms, harm, calls_per_slice=None):
        self.machine, self.chance, self.harm, self.calls_per_slice = machine, chance, harm, calls_per_slice
        self.call_ms = call_ms * chance.lognormvariate(0, 0.015)

    def ask(self, request):
        machine = self.machine
        if isinstance(request, Warm):
            return Warmed({}, self.call_ms, True, self.calls_per_slice)
        seconds = request.calls * self.call_ms * self.chance.lognormvariate(0, 0.03) / 1000
        shared = seconds * (machine.neighbour(machine.now) + machine.neighbour(machine.now + seconds)) / 2
        seconds += self.harm * shared
        machine.now, machine.idle = machine.now + seconds, machine.idle + seconds - shared
        samples = {"forward": [1000 * seconds / request.calls], "first": [request.first]}
        return Sliced(samples, 1000 * seconds, seconds, waited_s=shared / 2)


@pytest.fixture
def bursts(monkeypatch):
    """A machine whose neighbour is busy for 70% of the time, and whose idle time is counted in ticks."""
    machine = Machine(neighbour=lambda now: now % 1.7 < 1.2)
    clock = SimpleNamespace(monotonic=lambda: machine.now, process_time=lambda: 0)
    monkeypatch.setattr("runner.engine.disturbance.time", clock)
    monkeypatch.setattr("runner.engine.disturbance.idle_and_stolen_s", lambda _: (round(machine.idle, 2), 0))
    return machine


@pytest.mark.parametrize(("keep", "runs", "least", "most"), [("0", 200, 0.92, 0.995), ("1", 30, 0, 0.5)])
def test_intervals_cover_after_rounds_are_set_aside_and_after_a_pilot(bursts, monkeypatch, keep, runs, least, most):
    monkeypatch.setenv("RUNNER_KEEP_DISTURBED", keep)
    chance = random.Random(0)

    def launch(stretch=1):
        bursts.now += (pause := chance.uniform(0, 2))
        bursts.idle += pause
        workers = [NoisyWorker(bursts, chance, 30, harm=1), NoisyWorker(bursts, chance, 10, harm=0.1)]
        return [turns.series("forward") for turns in take_turns(workers, {}, 250, chance, stretch=stretch)]

    def covers():
        launches = [launch() for _ in range(5)]
        plan = make_plan([Spread.of(*zip(*launches, strict=True))], 0.02, launch_s=1, rounds_s=1, left_s=30)
        launches += [launch(plan.stretch) for _ in range(plan.launches - 5)]
        speedup = speed.speedup_from(speed.launch_figures(*zip(*launches, strict=True)), plan)
        return speedup.low <= 3 <= speedup.high

    assert least <= math.fsum(covers() for _ in range(runs)) / runs <= most


@pytest.mark.parametrize("seed", range(5))
def test_real_rows_are_all_made_up_and_stay_in_order(bursts, monkeypatch, seed):
    monkeypatch.delenv("RUNNER_KEEP_DISTURBED")
    worker = NoisyWorker(bursts, chance := random.Random(seed), 30, harm=1, calls_per_slice=2)
    [turns] = take_turns([worker], {}, 2000, chance, first_round=7)
    assert turns.conditions.set_aside > 0 and turns.timed_ms >= 2000
    assert turns.series("first") == [[2 * number] for number in range(7, 7 + len(turns.rounds))]


@pytest.mark.parametrize("cpus", [2, 32])
def test_a_short_timing_goes_on_until_the_counters_can_show_a_neighbour(bursts, monkeypatch, cpus):
    """As an operator's is. The neighbour's one CPU is less than the rounding of 32 CPUs' counters over three rounds."""
    monkeypatch.delenv("RUNNER_KEEP_DISTURBED")
    monkeypatch.setattr("runner.engine.disturbance.idle_and_stolen_s", lambda _: (1 + (cpus - 2) * bursts.now, 0))
    bursts.neighbour = lambda now: True
    worker = NoisyWorker(bursts, chance := random.Random(0), 20, harm=0)
    worker.needs = SimpleNamespace(cpus=range(cpus))
    assert take_turns([worker], {}, 1, chance)[0].is_disturbed


def test_making_up_ends_with_the_time_that_is_left(bursts, monkeypatch):
    monkeypatch.delenv("RUNNER_KEEP_DISTURBED")

    def seconds(left_s):
        worker = NoisyWorker(bursts, chance := random.Random(0), 30, harm=1)
        [turns] = take_turns([worker], {}, 10_000, chance, left_s=left_s)
        assert not turns.is_disturbed
        return turns.conditions.seconds

    assert seconds(12) == pytest.approx(12, abs=0.1) and seconds(None) > 30
