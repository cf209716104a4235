"""The commands `run` and `check`."""

import csv
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner

from runner.cli import main
from runner.results.store import find_reports, load_report
from tests.support.models import SST2
from tests.support.scripted import Script, error, use_script

SPEC = """
model = "some/model"
device = "cpu"
[[experiment]]
backend = "pytorch"
[[experiment]]
name = "[red]ort"
backend = "onnxruntime"
"""
ML_LIBRARIES = {"torch", "transformers", "onnxruntime", "datasets"}


@pytest.fixture
def script(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "specs").mkdir()
    (tmp_path / "specs" / "mine.toml").write_text(SPEC)
    return use_script(monkeypatch, Script(latency=lambda name, *_: 30.0 if name == "pytorch" else 10.0))


def invoke(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def leaderboard(results):
    with (results / "leaderboard.csv").open(encoding="utf-8-sig") as file:
        return {row["experiment"]: row for row in csv.DictReader(file)}


def imported(log):
    return set(re.findall(r"^import time:.*\| +(\w+)$", log, re.MULTILINE))


def test_results_go_to_stdout_and_progress_to_stderr(script, tmp_path):
    done = invoke("run", "mine")
    assert done.exit_code == 0
    assert "Ship [red]ort: 3.00x faster" in done.stdout
    assert "timing pytorch, [red]ort" in done.stderr
    assert float(leaderboard(tmp_path / "results")["[red]ort"]["speedup"]) == pytest.approx(3)


def test_exit_codes_in_their_order(script):
    assert invoke("run", "mine", "--set", "gate.min_speedup=2").exit_code == 0
    assert invoke("run", "mine", "--set", "gate.min_speedup=4").exit_code == 3
    script.fault = lambda name, request: error("failed", "broken") if name != "pytorch" else None
    assert invoke("run", "mine", "--set", "gate.min_speedup=4").exit_code == 1


def test_a_fault_in_any_spec_starts_nothing(script, tmp_path):
    (tmp_path / "bad.toml").write_text(SPEC + "thread = 2")
    done = invoke("run", "mine", "bad.toml")
    assert (done.exit_code, script.started, done.stdout) == (2, [], "")
    assert done.stderr == "error: bad.toml, line 9: experiment 2: unknown key `thread`; did you mean `threads`?\n"


def test_a_results_folder_that_cannot_be_written(script):
    done = invoke("run", "mine", "--results", "/sys/results")
    assert (done.exit_code, script.started) == (2, [])
    assert "/sys/results is read-only" in done.stderr


def test_check_lists_the_expanded_experiments(script):
    done = invoke("check", "mine", "--set", "experiment.pytorch.sweep={ threads = [1, 2] }")
    assert "pytorch@threads=1 (baseline): pytorch, threads=1\n    pytorch@threads=2: " in done.stdout
    assert (done.exit_code, script.started) == (0, [])


@pytest.mark.parametrize("arguments", [["--help"], ["check", "bert-ort"], ["run", "--help"]])
def test_the_host_imports_no_ml_library(arguments):
    done = subprocess.run([sys.executable, "-Ximporttime", "-m", "runner", *arguments], capture_output=True, text=True)
    assert (done.returncode, imported(done.stderr) & {"click", "pandas", *ML_LIBRARIES}) == (0, {"click"})


def test_auto_says_why_it_takes_process_and_an_unknown_model_fails_alone(tiny_bert, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    (tmp_path / "s.toml").write_text(SPEC.replace("pytorch", "onnxruntime") + f'model = "{tiny_bert}"')
    quick = ("--set", "timing.seconds=0.01", "--set", "timing.launches=2")
    done = invoke("run", str(tmp_path / "s.toml"), "--results", str(tmp_path), *quick)
    rows = leaderboard(tmp_path)
    assert (done.exit_code, rows["onnxruntime"]["status"], rows["[red]ort"]["status"]) == (1, "failed", "ok")
    assert "the model some/model is not cached" in rows["onnxruntime"]["reason"]
    assert (float(rows["[red]ort"]["latency_p50_ms"]) > 0, rows["[red]ort"]["speedup"]) == (True, "")
    assert "launcher: process, as Docker cannot be used" in done.stderr


def test_the_main_job_and_a_second_run_of_it(tmp_path, monkeypatch):
    def run(results, *flags):
        quick = ["--set=timing.seconds=0.05", "--set=timing.launches=2", "--set=dataset.limit=40", "--set=device=cpu"]
        command = [sys.executable, "-m", "runner", "run", "bert-ort", "--launcher=process", "--results", results]
        done = subprocess.run([*command, *quick, *flags], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return leaderboard(results)

    first = run(tmp_path / "first")
    assert (list(first), first["ort"]["model"]) == (["pytorch", "ort", "ort-int8"], SST2)
    assert (first["ort"]["score"], float(first["ort"]["agreement"])) == (first["pytorch"]["score"], 1)
    assert float(first["pytorch"]["score"]) > 0.7
    assert all(first["ort-int8"][key] for key in ("speedup_low", "score_delta_high", "peak_ram_mb", "model_revision"))

    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    second = run(tmp_path / "second", "--only", "ort-int8")
    [path] = find_reports(tmp_path / "second")
    assert (second["ort-int8"]["score"], load_report(path).artifact.cached) == (first["ort-int8"]["score"], True)
    assert imported(path.with_suffix(".log").read_text()) & ML_LIBRARIES == {"onnxruntime"}
