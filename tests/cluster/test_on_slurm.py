"""`runner submit`, on a real cluster of two nodes whose arrays hold two tasks."""

import csv
import os
import subprocess
import time

import pytest
from click.testing import CliRunner

from runner.cli import main
from runner.cluster.submission import submissions
from runner.results.store import find_reports, load_report
from tests.support.cluster import AWKWARD

SPEC = f"""
name = '''{AWKWARD}'''
model = "model"
device = "cpu"
launcher = {{ name = "process" }}
dataset = {{ path = "rows.csv" }}
timing = {{ seconds = 0, sequence_length = 8 }}
sweep = {{ dataset.limit = [7, 11, 24] }}
[[experiment]]
backend = "onnxruntime"
"""


@pytest.fixture
def project(slurm, awkward_project, monkeypatch):
    (awkward_project / "spec.toml").write_text(SPEC)
    monkeypatch.chdir(awkward_project)
    yield awkward_project
    for submission in submissions(awkward_project / "results"):
        subprocess.run(["scancel", f"--name={submission.job_name}"], check=True)


def invoke(*arguments, code=0):
    done = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done


def rows(results):
    with (results / "leaderboard.csv").open(encoding="utf-8-sig") as file:
        return [(row["spec"], row["status"], row["examples"], row["score"]) for row in csv.DictReader(file)]


def until(found):
    deadline = time.monotonic() + 120
    while not (value := found()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def test_a_killed_task_is_resumed_and_every_row_is_there_once(project):
    results = project / "results"
    invoke("run", "spec.toml", "--results", "local")
    name = invoke("submit", "spec.toml", "--cpus", "1", "--time", "10").stdout.strip()
    (project / "spec.toml").write_text("not a spec any more")
    (submission,) = submissions(results)
    assert (submission.id, submission.tasks) == (name, 3)

    victim = next(entry for entry in submission.entries if entry.task == 1)
    until(victim.paths(results)[0].exists)
    job = submission.log(1).readlink().stem
    subprocess.run(["scancel", "--full", "--signal=KILL", job], check=True)
    assert f"{victim.spec} is not complete" in invoke("submit", "--status", "--wait", code=1).stdout
    assert "experiments: 2 ok, 1 interrupted" in invoke("submit", "--status").stdout
    finished = {path: path.read_bytes() for path in find_reports(results) if load_report(path).status == "ok"}

    (project / "spec.toml").write_text(SPEC)
    done = invoke("submit", "spec.toml", "--resume", "--wait")
    assert "2 of 3 comparisons are complete" in done.stderr
    assert submissions(results)[-1].tasks == 1
    assert rows(results) == rows(project / "local")
    assert len({score for *_, score in rows(results)}) == 3
    assert {path: path.read_bytes() for path in finished} == finished
    assert {len(load_report(path).environment.cpus) for path in finished} == {1}
    assert not list(project.parent.rglob("pwned"))

    # A requeued task goes on with its own run, though a later one exists; and the last to end merges.
    (victim.folder(results).parent / "29990101-000000-0000000").mkdir()
    (results / "leaderboard.csv").unlink()
    script, environment = submission.folder / "array-0.sh", os.environ | {"SLURM_ARRAY_TASK_ID": "1"}
    again = subprocess.run(["sh", script], env=environment | {"SLURM_CPUS_ON_NODE": "1"}, capture_output=True)
    assert b"onnxruntime: kept" in again.stderr, again.stderr
    assert rows(results) == rows(project / "local")

    # Results of another spec do not pass for those of a submission that never ran.
    held = ("submit", "spec.toml", "--resume", "--set", "seed=1", "--sbatch-arg=--hold")
    assert "0 of 3 comparisons are complete" in invoke(*held).stderr
    invoke("submit", "--cancel")
    assert "3 comparison(s) are not complete" in invoke("submit", "--status", "--wait", code=1).stdout


def test_held_tasks_are_shown_not_submitted_twice_and_cancelled(project):
    held = ("spec.toml", "--sbatch-arg=--hold", "--max-running", "1")
    name = invoke("submit", *held).stdout.strip()
    assert "tasks: 0 of 3 ended, 3 pending (JobHeldUser)" in invoke("submit", "--status", name).stdout
    waits = subprocess.check_output(["squeue", "-h", f"--name=evenbench-{name}", "--format=%K %E"], text=True)
    assert "0-1%1" in waits
    assert "afterany" in waits
    assert f"submission {name} is still at work" in invoke("submit", *held, "--resume", code=2).stderr
    assert f"cancelled {name}" in invoke("submit", "--cancel").stdout
    shown = invoke("submit", "--status").stdout
    assert "3 of 3 ended" in shown
    assert "its task never began" in shown


def test_a_rejection_gives_slurms_reason_and_leaves_nothing(project):
    done = invoke("submit", "spec.toml", "--partition", "nowhere", code=2)
    assert "invalid partition specified: nowhere" in done.stderr
    assert [path.name for path in (project / "results").rglob("*")] == [".submissions", "submitting.lock"]


def test_what_cannot_be_fetched_stops_the_submission(project):
    (project / "model" / "config.json").unlink()
    done = invoke("submit", "spec.toml", code=2)
    assert "has no config.json" in done.stderr
    assert not submissions(project / "results")


def test_a_gpu_task_is_prepared_on_a_login_node_without_one(project):
    done = invoke("submit", "spec.toml", "--set", "device=cuda", "--set", "experiment.dtype=fp16", code=2)
    assert "Invalid generic resource" in done.stderr  # It came as far as Slurm, which has no GPU either.


def test_no_job_is_given_the_hub_token(project, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_NotARealToken")
    monkeypatch.setenv("KEPT", "yes")
    python = project / "python"
    python.write_text('#!/bin/sh\necho "token=$HF_TOKEN kept=$KEPT"\n')
    python.chmod(0o755)
    monkeypatch.setattr("runner.cluster.script.sys", type("sys", (), {"executable": str(python)}))
    invoke("submit", "spec.toml", "--tasks", "1", "--wait", code=1)
    (log,) = (project / "results").glob(".submissions/*/logs/*")
    assert log.read_text() == "token= kept=yes\n"


def test_an_engine_runs_as_a_task(project, tiny_gguf):
    top = f'model = "{tiny_gguf}"\nlauncher.name = "process"\n'
    timing = "timing = { seconds = 0.2, launches = 2, sequence_length = 8, new_tokens = 4 }\n"
    (project / "spec.toml").write_text(top + timing + '[[experiment]]\nbackend = "llama.cpp"\nfile = "f32.gguf"\n')
    invoke("submit", "spec.toml", "--cpus", "1", "--time", "10", "--wait")
    [report] = map(load_report, find_reports(project / "results"))
    assert (report.status, report.environment.runtime.threads) == ("ok", 1)
    assert report.shapes[0].phases["decode"].throughput > 0
