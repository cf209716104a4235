"""Whole runs in containers."""

import os
import subprocess
import sys

import pytest

from runner.results.store import find_reports, load_report
from tests.support.docker import containers_of

TOKEN = "hf_NotARealToken0123456789"
SENTENCE = "a dull plot saved by 2 warm and very funny leads who never meet"
SPEC = """
model = "model"
device = "cpu"
dataset = { path = "rows, one: é.csv" }
timing = { seconds = 0 }
[[experiment]]
backend = "pytorch"
[[experiment]]
backend = "onnxruntime"
"""


def run(folder, launcher):
    """The cache starts empty, so the first run does the export too."""
    command = [sys.executable, "-m", "runner", "run", "spec.toml", "--launcher", launcher, "--results", launcher]
    environment = os.environ | {"HF_TOKEN": TOKEN, "RUNNER_CACHE": str(folder / "docker-cache")}
    with subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as host:
        output = host.communicate()[0].decode()
    assert host.returncode == 0, output
    assert TOKEN not in output
    return host.pid, {report.experiment: report for report in map(load_report, find_reports(folder / launcher))}


@pytest.fixture
def project(tmp_path, tiny_bert):
    (tmp_path / "model").symlink_to(tiny_bert)
    words = SENTENCE.split()
    rows = (f"{' '.join(words[start : start + 1 + start % 5])},{start % 3 % 2}\n" for start in range(len(words)))
    (tmp_path / "rows, one: é.csv").write_text("text,label\n" + "".join(rows))
    (tmp_path / "spec.toml").write_text(SPEC)
    return tmp_path


def test_containers_give_the_scores_of_processes_and_leave_only_results(docker_engine, project):
    (pid, contained), (_, plain) = run(project, "docker"), run(project, "process")
    assert list(contained) == list(plain) and len(plain) == 2
    for name, report in contained.items():
        assert (report.status, report.environment.launcher, report.quality.examples) == ("ok", "docker", 14)
        assert (report.quality.score, report.quality.metrics) == (
            plain[name].quality.score,
            plain[name].quality.metrics,
        )
        assert docker_engine.api.inspect_image(report.environment.image_id)["RepoTags"][0].startswith(
            f"evenbench-{name}:"
        )
    assert containers_of(docker_engine, pid) == []
    files = [file for file in project.glob("docker*/**/*") if file.is_file()]
    assert {file.stat().st_uid for file in files} == {os.getuid()}
    assert not [file for file in files if TOKEN.encode() in file.read_bytes()]
