"""Real workers beside real neighbours: the kernel's counters must reach the engine, from a container too."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest

import runner
from runner.engine.turns import take_turns


@pytest.fixture
def every_core_taken(monkeypatch):
    """The run gets one CPU, and a neighbour takes half of it during the timing. Other tests keep the rest."""
    monkeypatch.delenv("RUNNER_KEEP_DISTURBED")
    monkeypatch.setattr("runner.engine.turns.PATIENCE_S", 0)
    with ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, cpus := os.sched_getaffinity(0))
        os.sched_setaffinity(0, {min(cpus)})
        neighbour = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
        stack.callback(neighbour.kill)
        neighbour.send_signal(signal.SIGSTOP)

        def beside_it(*arguments, **keys):
            neighbour.send_signal(signal.SIGCONT)
            return take_turns(*arguments, **keys)

        monkeypatch.setattr("runner.engine.measurement.take_turns", beside_it)
        yield


@pytest.mark.parametrize(
    ("launcher", "scenario", "backend"),
    [
        ("process", "inference", "onnxruntime"),
        ("docker", "inference", "onnxruntime"),
        ("process", "training", "pytorch"),
    ],
)
def test_beside_a_neighbour_there_is_no_speedup(
    launcher, scenario, backend, tiny_bert, tmp_path, every_core_taken, request
):
    if launcher == "docker":
        request.getfixturevalue("docker_engine")
    experiments = [{"name": name, "backend": backend} for name in "ab"]
    spec = {"model": str(tiny_bert), "device": "cpu", "launcher": {"name": launcher}, "experiment": experiments}
    spec |= {"scenario": scenario, "timing": {"sequence_length": 8, "seconds": 0.4, "launches": 2}}
    [shape] = runner.run(spec, results=tmp_path / "results")["b"].shapes
    assert (shape.is_disturbed, [phase.speedup for phase in shape.phases.values()]) == (True, [None])
    assert "waited for CPUs" in shape.disturbance.seen
