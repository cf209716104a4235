"""Real workers whose launches are all forked from the imports that the cold start timed."""

import os
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

import runner
from runner.contracts.requests import Costs, Load
from runner.core.records import Runtime
from runner.engine.worker import Worker
from runner.worker import launch
from tests.support.contexts import plain_job


@pytest.fixture
def go(tiny_bert, tmp_path_factory, monkeypatch):
    """Returns the report, and how many of the worker's processes imported the runtime."""
    timing = {"sequence_length": 16, "seconds": 0.02, "launches": 2}
    spec = {"model": str(tiny_bert), "device": "cpu", "launcher": {"name": "process"}, "timing": timing}
    spec["experiment"] = [{"backend": "onnxruntime", "threads": 1}]
    ask, begin = Worker.ask, Worker.begin

    def go(*, disk_mb=0, keep_imports=True, before_load=lambda: None, **keys):
        def asking(worker, request):
            reply = ask(worker, request)
            return replace(reply, disk_mb=disk_mb) if isinstance(reply, Costs) else reply

        def beginning(worker, stage, assignment):
            if isinstance(stage, Load) and stage.cold:
                before_load()
                stage.keep_imports &= keep_imports
                [log] = results.rglob("*.log")
                earlier.append(imports_in(log))  # An export imports it too.
            begin(worker, stage, assignment)

        monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
        monkeypatch.setattr(Worker, "ask", asking)
        monkeypatch.setattr(Worker, "begin", beginning)
        results, earlier = tmp_path_factory.mktemp("results"), []
        [report], [log] = runner.run(spec | keys, results=results), results.rglob("*.log")
        return report, imports_in(log) - earlier[0]

    return go


def imports_in(log):
    return len(re.findall(r"\| +onnxruntime$", log.read_text(), re.MULTILINE))


def test_libraries_are_imported_once_and_memory_is_that_of_a_process_that_did_all_by_itself(go):
    (forked, imports), (alone, imports_alone) = go(), go(keep_imports=False)
    assert (imports, imports_alone) == (1, 1 + 2)
    for cost_of in (lambda report: report.load_cost, lambda report: report.shapes[0].phases["forward"].cost):
        assert cost_of(forked).peak_ram_mb == pytest.approx(cost_of(alone).peak_ram_mb, rel=0.03)
        assert cost_of(forked).methods["peak_ram_mb"] == cost_of(alone).methods["peak_ram_mb"]


def test_scoring_is_forked_from_the_cold_starts_imports_too(go, tmp_path):
    (data := tmp_path / "rows.csv").write_text("text,label\ngood,1\nbad,0\n")
    report, imports = go(dataset={"path": str(data)})
    assert (report.quality.examples, imports) == (2, 1)
    assert report.load_cost.peak_ram_mb == pytest.approx(go()[0].load_cost.peak_ram_mb, rel=0.03)


def test_a_repeated_cold_start_is_a_new_interpreter_too(go):
    assert go(disk_mb=10**6)[1] == 2


def test_a_failed_import_is_explained(go, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(runner.ExperimentError, match="RuntimeError: a broken wheel"):
        go(before_load=lambda: (tmp_path / "onnxruntime.py").write_text("raise RuntimeError('a broken wheel')"))


def test_the_load_time_holds_the_imports_and_not_the_fork(monkeypatch, fake_clock):
    scenario = SimpleNamespace(runtime=lambda: Runtime(device="cpu", dtype="fp32", threads=1), allocator_peaks=tuple)
    monkeypatch.setattr(launch, "preload", lambda context: fake_clock.advance(4000))
    monkeypatch.setattr(launch, "scenario_for", lambda context: fake_clock.advance(1000) or scenario)
    monkeypatch.setattr(launch, "verify", lambda *_: None)
    monkeypatch.setattr("gc.freeze", lambda: None)
    cold = launch.Launch(SimpleNamespace(job=plain_job(), assignment=SimpleNamespace(gpus=[])))
    cold.import_libraries()
    fake_clock.advance(20_000)
    assert cold.load(Load(cold=True)).load_s == 5
