"""A user's own module, program or graph, on the real backends."""

import runpy

import numpy as np
import pytest
import torch

from runner.core.errors import UserError
from runner.spec.load import specs_from_tables
from runner.worker.implementations import scenario_for
from tests.support.contexts import context_for
from tests.support.modules import line_of, run_own, save_images, save_modules, save_steps

ORT, OPENVINO = {"backend": "onnxruntime"}, {"backend": "openvino"}
IMAGE = {"x": {"shape": ["batch", 3, 12, 12]}}


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    return save_modules(tmp_path_factory.mktemp("code"))


def built(code, name):
    torch.manual_seed(0)
    return runpy.run_path(str(code))[name]().eval()


def outputs_of(scoring, name="output"):
    files = sorted(scoring.context.scratch.glob("outputs-*.npz"), key=lambda file: int(file.stem.split("-")[1]))
    return [np.load(file)[name] for file in files]


@pytest.mark.parametrize("experiment", [None, ORT, OPENVINO])
def test_a_convolutional_module_gives_its_own_outputs_and_accuracy(tmp_path, code, experiment):
    labels = np.arange(12) % 4
    rows = save_images(tmp_path / "rows.npz", y=labels)
    expected = built(code, "convolutional")(torch.tensor(np.load(rows)["images"]).float()).detach().numpy()
    scoring = run_own(tmp_path / "run", f"{code}:convolutional", experiment, dataset={"path": rows})
    assert np.array(outputs_of(scoring)) == pytest.approx(expected, abs=1e-5)
    assert (scoring.quality.metric, scoring.quality.score) == ("accuracy", np.mean(expected.argmax(1) == labels))
    assert scoring.context.model.is_fixed


@pytest.mark.parametrize("experiment", [None, ORT, OPENVINO])
def test_a_recurrent_module_keeps_nested_outputs_with_their_rows(tmp_path, code, experiment):
    from pyarrow import parquet

    rows = save_steps(tmp_path / "rows.parquet")
    scoring = run_own(tmp_path / "run", f"{code}:Recurrent", experiment, dataset={"path": rows})
    module = built(code, "Recurrent")
    for steps, hidden in zip(
        parquet.read_table(rows)["steps"].to_pylist(), outputs_of(scoring, "output.state.0"), strict=True
    ):
        assert hidden == pytest.approx(module(torch.tensor([steps]))["state"][0][:, 0].detach().numpy(), abs=1e-5)
    assert scoring.context.model.config["inputs"]["steps"]["shape"] == ["batch", "sequence", 6]


def test_the_work_of_a_recurrent_layer_counts_in_the_quantized_share(tmp_path, code):
    def share(**more):
        experiment = ORT | {"quantization": {"mode": "dynamic", **more}}
        inputs = {"steps": {"shape": ["batch", "sequence", 6]}}
        return run_own(tmp_path, f"{code}:Recurrent", experiment, inputs=inputs).context.assignment.artifact.details[
            "quantized_share"
        ]

    assert share() == 1
    assert share(operators="Gemm") == pytest.approx(32 * 3 / (32 * 3 + 128 * 4 * 32 * (6 + 32)))


def test_weights_that_no_seed_fixes_are_built_once(tmp_path, code):
    np.savez(rows := tmp_path / "rows.npz", x=np.random.default_rng(0).normal(size=(6, 5)))
    first = run_own(tmp_path / "a", f"{code}:unseeded", dataset={"path": rows})
    quality = run_own(tmp_path / "b", f"{code}:unseeded", ORT, baseline=first, dataset={"path": rows}).quality
    assert quality.agreement == 1 and quality.against_baseline["output_error"] < 1e-5


def test_a_checkpoint_that_the_code_reads_is_noticed_when_it_changes(tmp_path, code):
    np.savez(rows := tmp_path / "rows.npz", x=np.ones((2, 5)))
    for weight in (1, 2):
        torch.save({"weight": torch.full((2, 5), weight), "bias": torch.zeros(2)}, code.with_name("checkpoint.pt"))
        scoring = run_own(tmp_path / str(weight), f"{code}:from_checkpoint", ORT, dataset={"path": rows})
        assert outputs_of(scoring)[0].tolist() == [5 * weight] * 2


def test_closeness_goes_by_the_spread_and_a_users_metric_is_paired(tmp_path, code):
    x = np.random.default_rng(0).normal(size=(20, 5))
    np.savez(rows := tmp_path / "rows.npz", x=x, y=np.full((20, 2), 1000.0))
    score = {"function": f"{code}:squared_error", "higher_is_better": False, "scale": "amount"}
    runs = []
    for bias in (1000, 1002):  # 0.2% of their size, and twice their spread.
        torch.save({"weight": torch.eye(2, 5), "bias": torch.full((2,), bias)}, weights := tmp_path / f"{bias}.pt")
        keys = {"weights": weights, "dataset": {"path": rows, "score": score}, "baseline": runs[0] if runs else None}
        runs.append(run_own(tmp_path / f"run{bias}", f"{code}:unseeded", **keys))
    quality = runs[1].quality
    assert (quality.metric, quality.agreement) == ("squared_error", 0)
    assert quality.score == pytest.approx(np.square(x[:, :2] + 2).mean(), rel=1e-3)
    assert quality.score_delta_low < quality.score - np.square(x[:, :2]).mean() < quality.score_delta_high


def test_weights_are_loaded_as_weights_only(tmp_path, code):
    torch.save(torch.nn.Linear(5, 2), whole := tmp_path / "whole.pt")
    with pytest.raises(UserError, match="weights only"):
        context_for(tmp_path, model=f"{code}:unseeded", weights=whole)


@pytest.mark.parametrize("experiment", [None, ORT])
def test_a_program_tells_its_inputs(tmp_path, code, experiment):
    module, rows = built(code, "convolutional"), save_images(tmp_path / "rows.npz")
    program = torch.export.export(module, (torch.zeros(2, 3, 12, 12),), dynamic_shapes=({0: torch.export.Dim("rows")},))
    torch.export.save(program, file := tmp_path / "model.pt2")
    with pytest.raises(UserError, match="trust_remote_code"):
        specs_from_tables({"model": str(file), "experiment": [ORT]}, "spec")
    scoring = run_own(tmp_path / "run", file, experiment, trust_remote_code=True, dataset={"path": rows})
    expected = module(torch.tensor(np.load(rows)["images"]).float()).detach().numpy()
    assert np.array(outputs_of(scoring)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("experiment", [ORT, OPENVINO])
def test_a_graph_with_a_fixed_batch_needs_nothing_else(tmp_path, code, experiment):
    module, rows = built(code, "convolutional"), save_images(tmp_path / "rows.npz", rows=5)
    names = {"input_names": ["pixels"], "output_names": ["scores"]}
    torch.onnx.export(module, (torch.zeros(2, 3, 12, 12),), file := tmp_path / "model.onnx", dynamo=False, **names)
    scoring = run_own(tmp_path / "run", file, experiment, dataset={"path": rows})
    expected = module(torch.tensor(np.load(rows)["images"]).float()).detach().numpy()
    assert np.array(outputs_of(scoring, "scores")) == pytest.approx(expected, abs=1e-5)
    with pytest.raises(UserError, match="fix the batch at 2"):
        context_for(tmp_path, experiment, model=file)


def test_an_object_of_the_python_api_reaches_the_worker(tmp_path):
    class Doubling(torch.nn.Module):
        def forward(self, x):
            return 2 * x

    np.savez(rows := tmp_path / "rows.npz", x=np.ones((2, 3)), y=[2.0, 4.0])
    score = {"function": lambda output, label: output[0] == label, "higher_is_better": True}
    assert run_own(tmp_path / "run", Doubling(), dataset={"path": rows, "score": score}).quality.score == 0.5


@pytest.mark.parametrize("lora", [None, {"rank": 2}])
def test_a_module_trains(tmp_path, code, lora):
    experiment = {"backend": "pytorch", "lora": lora}
    context = run_own(tmp_path, f"{code}:convolutional", experiment, inputs=IMAGE, scenario="training").context
    training = scenario_for(context)
    before = {name: weight.clone() for name, weight in training.model.named_parameters()}
    training.optimizer.param_groups[0]["lr"] = 0.1
    training.step({"batch_size": 2, "sequence_length": None}).run()
    changed = [name for name, weight in training.model.named_parameters() if not weight.equal(before[name])]
    assert changed and all("lora" in name for name in changed) == bool(lora)
    assert (training.runtime().details["trained_weights"] == 2 * (256 + 4)) == bool(lora)


@pytest.mark.parametrize(
    ("name", "inputs", "said"),
    [
        ("broken", {}, f"own_models.py, line {line_of('undefined')}: NameError"),
        ("absent", {}, "has no `absent`; name one of: convolutional, Recurrent"),
        ("Recurrent", {}, "the shape of the input `steps` is not known"),
        ("Recurrent", {"step": {}, "scale": {}}, "no input `step`; did you mean `steps`"),
        ("Recurrent", {"steps": {"shape": ["batch", 4, 5]}}, rf"`steps` of \[2, 4, 5\].*line {line_of('self.lstm(')}"),
        ("Unexportable", {"x": {"shape": ["batch", 3, 3]}}, f"cannot be exported.*line {line_of('eigvalsh')}"),
    ],
)
def test_a_fault_names_its_line_or_its_input(tmp_path, code, name, inputs, said):
    with pytest.raises(UserError, match=said):
        run_own(tmp_path, f"{code}:{name}", ORT, inputs=inputs)


@pytest.mark.parametrize(
    ("arrays", "said"),
    [
        ({"x": np.zeros((3, 5)), "y": np.zeros(2)}, "3 in `x`, 2 in `y`"),
        ({"x": np.array([None, 1], object)}, "cannot be read as arrays"),
        ({"x": np.full((3, 5), np.nan)}, "row 1: `input` holds NaN"),
        ({"x": np.zeros((3, 5), np.uint8)}, "as bytes"),
        ({"a": np.zeros((3, 5)), "b": np.zeros((3, 5))}, "inputs.input.column"),
    ],
)
def test_rows_that_do_not_fit_are_refused(tmp_path, code, arrays, said):
    np.savez(rows := tmp_path / "rows.npz", **arrays)
    with pytest.raises(UserError, match=said):
        run_own(tmp_path / "run", f"{code}:unseeded", dataset={"path": rows})


def test_a_module_that_takes_no_short_rows_is_exported_at_its_own_lengths(tmp_path):
    (tmp_path / "net.py").write_text("import torch\n\ndef build():\n    return torch.nn.Conv1d(1, 4, 80)")
    np.savez(tmp_path / "rows.npz", x=np.ones((2, 1, 200), "f"))
    keys = {"inputs": {"x": {"shape": ["batch", 1, "sequence"]}}, "dataset": {"path": tmp_path / "rows.npz"}}
    assert outputs_of(run_own(tmp_path / "run", f"{tmp_path}/net.py:build", ORT, **keys))[0].shape == (4, 121)


def test_a_module_is_exported_again_if_a_file_that_it_reads_changes_its_work(tmp_path):
    source = "import torch\n\ndef build():\n    return torch.nn.Hardtanh(int(open('value.txt').read()), 9)"
    (tmp_path / "net.py").write_text(source)
    np.savez(tmp_path / "rows.npz", x=np.ones((2, 3), "f"))
    for value in (1, 2):
        (tmp_path / "value.txt").write_text(str(value))
        scoring = run_own(
            tmp_path / f"run{value}", f"{tmp_path}/net.py:build", ORT, dataset={"path": tmp_path / "rows.npz"}
        )
        assert outputs_of(scoring)[0].tolist() == [value] * 3
