"""`runner tune` as a user runs it, on a tiny model."""

import csv
import json
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from runner.core.errors import UserError
from runner.core.paths import PACKAGE
from runner.core.progress import Progress
from runner.results.checks import Estimate
from runner.results.store import find_reports, load_report
from runner.spec.load import load_specs
from runner.tuning.measurements import Measurer
from runner.tuning.tune import Tuning, _planning_within
from tests.support.reports import runner

ROWS = 600


@pytest.fixture(scope="module")
def texts():
    random = np.random.default_rng(0)
    return [" ".join(random.choice(list("abcdefghijklmnop"), random.integers(3, 12))) for _ in range(ROWS)]


@pytest.fixture(scope="module")
def fragile_bert(tmp_path_factory, tiny_bert, texts):
    """It gives both answers equally often, and one layer's input has an outlier that int8 cannot bear."""
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model = AutoModelForSequenceClassification.from_pretrained(tiny_bert)
    tokenizer, layer = AutoTokenizer.from_pretrained(tiny_bert), model.bert.encoder.layer[0]
    with torch.no_grad():
        layer.intermediate.dense.bias[0], layer.output.dense.weight[:, 0] = 3000, 0
        logits = model(**tokenizer(texts, padding=True, return_tensors="pt")).logits
        model.classifier.bias[0] += (logits[:, 1] - logits[:, 0]).median()
    model.save_pretrained(folder := tmp_path_factory.mktemp("fragile"))
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(autouse=True)
def spec(tmp_path, fragile_bert, texts, monkeypatch):
    lines = [f"{text},{'positive' if number % 2 else 'negative'}\n" for number, text in enumerate(texts)]
    (tmp_path / "rows.csv").write_text("text,label\n" + "".join(lines))
    (tmp_path / "tiny.toml").write_text(f"""
        model = "{fragile_bert}"
        device = "cpu"
        dataset = {{ path = "rows.csv" }}
        launcher = {{ name = "process" }}
        timing = {{ sequence_length = 16, seconds = 0.05, launches = 2 }}
        experiment = [{{ backend = "pytorch", threads = 1 }}]
    """)
    monkeypatch.chdir(tmp_path)


def tune(*flags):
    return runner("tune", "tiny.toml", *flags)


def test_it_excludes_layers_confirms_on_other_rows_and_ships_what_it_measured(tmp_path, texts, monkeypatch):
    # A tiny model's timings are noise. Real ones are taken, but these decide.
    timed = Measurer.speedup
    monkeypatch.setattr("runner.tuning.verdict._speedup", lambda report: Estimate(5, 4, 6))
    monkeypatch.setattr("runner.tuning.verdict._no_gain", lambda *_: None)
    monkeypatch.setattr(Measurer, "speedup", lambda measurer, recipe: timed(measurer, recipe) and 5)
    done = tune(
        "--only", "onnxruntime-static-int8", "--min-agreement", "0.85", "--time-budget", "1h", "--output", "ship"
    )
    assert done.exit_code == 0, done.output

    baseline, winner = sorted(map(load_report, find_reports(tmp_path / "results")), key=lambda each: each.position)[:2]
    assert (baseline.spec, winner.status, winner.quality.examples) == ("tiny-tune", "ok", ROWS / 2)
    (excluded,) = winner.config["experiment"]["quantization"]["exclude"]
    assert excluded.endswith("layer.0/output/dense/MatMul")
    assert winner.config["experiment"]["quantization"]["calibration"]["part"] == [0, 0.5]
    assert "calibration_overlap" not in [notice.code for notice in winner.warnings]
    with (tmp_path / "results/leaderboard.csv").open() as file:
        assert {row["examples"] for row in csv.DictReader(file)} == {"300"}

    figures = json.loads((tmp_path / "ship/figures.json").read_bytes())
    assert figures["measured"][0]["agreement"] == winner.quality.agreement >= 0.85
    (again,) = load_specs("ship/spec.toml")
    config = again.job(again.experiment[1]).model_dump(mode="json")
    assert config | {"task": None} == winner.config and config["dataset"]["part"] == [0.5, 1]

    held_out = sorted(np.random.default_rng(0).permutation(ROWS)[ROWS // 2 :])
    classify = runpy.run_path(str(PACKAGE.parent / "examples/classify.py"))["classify"]
    answers = dict(zip(held_out, classify(tmp_path / "ship", [texts[row] for row in held_out]), strict=True))
    assert np.mean([(answers[row] == "positive") == row % 2 for row in held_out]) == winner.quality.score
    assert all(answers[change.row - 1] == change.candidate for change in winner.quality.changed_examples)


def test_a_disturbed_search_ships_nothing_and_says_why(tmp_path, monkeypatch):
    monkeypatch.delenv("RUNNER_KEEP_DISTURBED")
    monkeypatch.setattr("runner.engine.turns.PATIENCE_S", 0)
    monkeypatch.setattr("runner.engine.turns.MAKE_UP_TIMES", 0)
    monkeypatch.setattr("runner.machine.isolation.IsolationWatch.troubles", lambda *_: {"a stranger used the GPU"})
    done = tune("--only", "onnxruntime-fp32")
    assert done.exit_code == 3 and "Nothing is shipped: the search could not time onnxruntime-fp32" in done.stdout
    assert "spoilt 3 quick timings" in done.stdout and not (tmp_path / "tuned").exists()


def test_a_spent_budget_ships_nothing_and_leaves_nothing_running(tmp_path):
    before = set(psutil.Process().children(recursive=True))
    done = tune("--time-budget", "3.5s")
    assert done.exit_code == 3 and "Nothing qualifies: the time ran out" in done.stdout
    assert set(psutil.Process().children(recursive=True)) <= before
    assert not (tmp_path / "tuned").exists() and not list(find_reports(tmp_path / "results"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_nothing_running(number):
    def as_in_a_terminal():  # A background job inherits an ignored SIGINT.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [sys.executable, "-m", "runner", "tune", "tiny.toml"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=as_in_a_terminal) as host:
        next(line for line in host.stderr if ": building" in line)
        workers = psutil.Process(host.pid).children(recursive=True)
        host.send_signal(number)
        assert "Traceback" not in host.stderr.read()
    assert host.returncode == 130 and workers
    _, alive = psutil.wait_procs(workers, timeout=1)
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in alive)


@pytest.mark.parametrize(("left", "limit"), [(500, 100), (40.5, 40), (-3, 1)])
def test_a_plan_for_precision_keeps_to_the_time_that_is_left(left, limit):
    (precise,) = load_specs("tiny.toml", ["timing.precision=0.02", "timing.max_seconds=100"])
    assert _planning_within(precise, left).timing.limit_s == limit


def test_list_starts_nothing(tmp_path):
    assert tune("--list", "--only", "*-fp32").stdout.split() == ["onnxruntime-fp32", "openvino-fp32"]
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max-score-drop", "1"], "0.01 is one point"),
        (["--max-score-drop", "nan"], "between 0 and 1"),
        (["--min-agreement", "99"], "not a percentage"),
        (["--time-budget", "soon"], "such as 90s"),
        (["--time-budget", "0"], "such as 90s"),
        (["--only", "onxx"], "matches no recipe"),
        (["--only", "pytorch-fp32"], "leaves nothing to try"),
        (["--output", "rows.csv"], "nothing is overwritten"),
        (["--set", "timing.seconds=0"], "needs timings"),
        (["--set", "sweep.seed=[1, 2]"], "tune takes one"),
    ],
)
def test_a_fault_in_the_command_is_found_before_anything_starts(tmp_path, flags, message):
    done = tune(*flags)
    assert done.exit_code == 2 and message in done.stderr
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize("strict", ["--strict", "--set=gate.strict=true"])
def test_the_budget_takes_percentages_and_the_gates_strict(monkeypatch, strict):
    monkeypatch.setattr("runner.cli.tune._list", lambda tuning: print(tuning.goal))
    done = tune("--list", "--max-score-drop", "0.7%", "--min-agreement", "99 %", strict)
    assert done.stdout == "Goal(max_score_drop=0.007, min_agreement=0.99, strict=True)\n"


def test_an_image_that_cannot_be_built_is_tried_once_and_its_recipes_are_left_out(monkeypatch):
    asked = []

    def prepare(launcher, needs, progress):
        asked.append(needs.backend)
        if needs.backend == "openvino":
            raise UserError("no room for it")

    monkeypatch.setattr("runner.launchers.process.ProcessLauncher.prepare", prepare)
    monkeypatch.setattr(Tuning, "_tune", lambda *_: None)
    only = ["onnxruntime-fp32", "openvino-fp32", "openvino-static-int8"]
    tuning = Tuning(load_specs("tiny.toml")[0], Path("results"), Progress(), None, only, 60)
    tuning.conduct()
    assert [recipe.name for recipe in tuning.recipes] == only[:1]
    assert (tuning.left_out, asked.count("openvino")) == (dict.fromkeys(only[1:], "no room for it"), 1)
