"""`runner explain` finds a layer that was planted to be slow, through each backend's real profiler."""

import json

import pytest
from click.testing import CliRunner

from runner.cli import main
from runner.explaining.account import Account, gap_cells
from runner.explaining.kinds import kind_of
from runner.explaining.requests import Part, Profile, Profiled
from tests.support.modules import run_own
from tests.support.repositories import SPEC, save_products

MODULE = """import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.planted, self.last = nn.Conv2d(1, 64, 1), nn.Conv2d(64, 64, 15, padding=7), nn.Conv2d(64, 1, 1)

    def forward(self, x):
        return self.last(self.planted(self.first(x).sin()).sin())


def build():
    return Net(), torch.zeros(1, 1, 24, 24)
"""


@pytest.mark.parametrize("backend", ["pytorch", "onnxruntime", "openvino"])
def test_the_planted_layer_comes_first(tmp_path, backend, monkeypatch):
    monkeypatch.setattr("runner.machine.pinning.pin_busy_threads", lambda *_: None)  # This process runs other tests.
    (tmp_path / "net.py").write_text(MODULE)
    context = run_own(tmp_path / "run", f"{tmp_path}/net.py:build", {"backend": backend, "threads": 1}).context
    context.assignment.is_profiled = True
    profile = Profile({"batch_size": 1, "sequence_length": None}).answer(context)
    slowest = profile.parts[0]
    assert ("planted" in slowest.layer, kind_of(slowest.operator)) == (True, "convolutions"), profile.parts[:3]
    assert 0.4 * profile.call_ms < slowest.ms <= sum(part.ms for part in profile.parts) <= 1.02 * profile.call_ms


def test_the_command_gives_a_table_a_chart_and_a_trace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_products(tmp_path / "model.onnx", 3)
    (tmp_path / "spec.toml").write_text(
        SPEC.replace('"ort"', '"<b>ort"').replace(", precision = 0.3, max_seconds = 1", "")
    )
    assert CliRunner().invoke(main, ["run", "spec.toml"]).exit_code == 0
    done = CliRunner().invoke(main, ["explain", "results/spec", "--output", "out"])
    assert done.exit_code == 0, done.output
    assert "product2" in done.output and "Operators cover" in done.output
    [trace] = (tmp_path / "out").glob("*.trace")
    assert {event["args"]["layer"] for event in json.loads(trace.read_text())["traceEvents"]} == {
        f"product{n}" for n in range(3)
    }
    assert "<b>&lt;b&gt;ort</b>" in (tmp_path / "out" / "explain.html").read_text()
    save_products(tmp_path / "model.onnx", 4)
    done = CliRunner().invoke(main, ["explain", "results/spec"])
    assert (done.exit_code, "has changed since it was measured" in done.output) == (1, True)


def test_the_gap_is_split_by_kind_of_work_and_adds_up():
    def account(name, call_ms, *parts):
        return Account(name, "1 x 8", Profiled(4, call_ms, [Part(*each) for each in parts], ""), None, None, [])

    slow = account("slow", 10, ("a", "aten::linear", 6), ("b", "aten::layer_norm", 1), ("a", None, 2))
    quick = account("quick", 4, ("a", "MatMulInteger", 2), ("b", "LayerNormalization", 1), ("c", "QuantizeLinear", 0.5))
    assert slow.covered == pytest.approx(0.7)
    assert gap_cells(slow, quick)[1:] == [
        ["matrix products and attention", "6.000", "2.000", "-4.000", "aten::linear"],
        ["outside operators", "3.000", "0.500", "-2.500", ""],
        ["quantizing and casting", "0.000", "0.500", "+0.500", "QuantizeLinear"],
        ["normalization", "1.000", "1.000", "+0.000", "aten::layer_norm"],
    ]
