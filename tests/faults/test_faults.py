"""Real faults, most under both launchers. Each case starts beside an earlier run, which must come through untouched."""

import errno
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from runner.core.cache import locked
from runner.results.store import find_reports
from tests.faults.harness import Host

SPEC = """
model = "{model}"
device = "cpu"
timing = {{ sequence_length = 16, seconds = 0.05, launches = 2 }}
experiment = [
    {{ name = "a", backend = "onnxruntime", threads = 1 }},
    {{ name = "b", backend = "onnxruntime", threads = 1, quantization = "dynamic" }},
]
"""
LONG = ("--set", "timing.seconds=1.5")  # Time enough to strike while it is timing.
TIMING = "timing a, b"


@pytest.fixture(scope="module", params=["process", "docker"])
def earlier(request, tiny_bert, tmp_path_factory):
    """A finished run, which also fills the cache."""
    engine = request.getfixturevalue("docker_engine") if request.param == "docker" else None
    folder = tmp_path_factory.mktemp("faults")
    (folder / "spec.toml").write_text(SPEC.format(model=tiny_bert))
    host = Host(folder / "spec.toml", folder / "results", engine)
    host.process.wait()  # Building the images may take minutes.
    assert host.end() == 0, host.output
    return host


@pytest.fixture
def start(earlier, tmp_path):
    hosts = []

    def start(*flags, results=tmp_path / "results"):
        if not (results / "spec").exists():
            shutil.copytree(earlier.results, results, dirs_exist_ok=True)
        hosts.append(Host(earlier.results.with_name("spec.toml"), results, earlier.engine, *flags))
        return hosts[-1]

    yield start
    for host in hosts:
        host.process.kill()
        for path in find_reports(earlier.results):
            assert (host.results / path.relative_to(earlier.results)).read_bytes() == path.read_bytes()


# For faults that only the host meets, or that reach a launcher just as another test's fault does.
on_the_host = pytest.mark.parametrize("earlier", ["process"], indirect=True)


def artifact_of_b(earlier):
    return Path(earlier.reports()["b"].artifact.path)


def speedup_of_b(host):
    return host.reports()["b"].shapes[0].phases["forward"].speedup


def assert_only_b_fails(host, status, words):
    assert (host.end(), host.statuses()) == (1, ["ok", status]), host.output
    assert words in host.reports()["b"].reason
    assert host.says(words)


@on_the_host
def test_a_worker_killed_at_start_up(start):
    host = start()
    host.worker(1).kill()
    assert_only_b_fails(host, "failed", "while starting")


@on_the_host
def test_a_worker_killed_while_preparing(start, earlier):
    with locked(artifact_of_b(earlier).parent):  # Holds it in that stage.
        host = start()
        host.wait_for("b: building")
        host.stage(1).kill()
    assert_only_b_fails(host, "failed", "was killed by SIGKILL while building")


def test_a_worker_killed_while_timing(start):
    host = start(*LONG)
    host.wait_for(TIMING)
    host.worker(1).kill()
    assert_only_b_fails(host, "failed", "was killed by SIGKILL while")
    assert host.reports()["a"].shapes[0].phases["forward"].latency.count > 0


def test_a_worker_that_hangs(start):
    host = start(*LONG, "--set", "experiment.b.timeout=4")
    host.wait_for(TIMING)
    host.stage(1).suspend()
    assert_only_b_fails(host, "timeout", "after 4 s; if it needs longer, raise `timeout`")


def test_a_shape_beyond_the_memory_limit(start):
    shapes = ("--set", "timing.batch_size=[1, 8192]", "--set", "timing.sequence_length=256")
    host = start(*shapes, "--set", "launcher.memory_mb=1000")  # Checking the export at a new length loads PyTorch.
    assert (host.end(), host.statuses()) == (1, ["out_of_memory"] * 2), host.output
    assert [shape.status for shape in host.reports()["b"].shapes] == ["ok", "out_of_memory"]
    assert speedup_of_b(host)
    assert host.says("use a smaller shape")


@on_the_host
def test_a_length_whose_check_is_beyond_the_memory_limit(start, earlier):
    lengths = f"timing.sequence_length=[{earlier.reports()['b'].shapes[0].sequence_length}, 200]"
    host = start("--set", lengths, "--set", "launcher.memory_mb=200")
    assert (host.end(), host.statuses()) == (1, ["out_of_memory"] * 2), host.output
    assert [shape.status for shape in host.reports()["b"].shapes] == ["ok", "out_of_memory"]
    assert speedup_of_b(host)
    assert host.says("could not be checked at this length")


def test_a_worker_that_floods_its_output_with_bytes_that_are_not_text(start, earlier):
    with locked(artifact_of_b(earlier).parent):
        host = start()
        host.wait_for("b: building")
        try:
            output = Path(f"/proc/{host.stage(1).pid}/fd/1").open("wb")  # noqa: SIM115 - where its prints go
        except PermissionError:
            pytest.skip("only root may write to a container's pipes")
        with output:
            output.write(b'\xff\xfe\n{"kind": "exit"}\n' * 2_000_000 + b"the end")
    assert (host.end(), host.statuses()) == (0, ["ok", "ok"]), host.output
    log = max(host.results.rglob("b.log")).read_bytes()
    assert len(log) < 3e6
    assert b"bytes left out" in log
    assert b"the end" in log


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_signal_to_the_host_and_then_resume(start, earlier, number, code):
    """tests/release has SIGTERM, which the host turns into SIGINT's exception."""
    with locked(artifact_of_b(earlier).parent):
        host = start()
        host.wait_for("b: building")
        host.process.send_signal(number)
        assert (host.end(), host.statuses()) == (code, ["interrupted"] * 2), host.output
    stopped = host.reports()["b"]
    assert "--resume" in stopped.reason
    again = start("--resume")
    assert (again.end(), again.statuses(), again.reports()["b"].run) == (0, ["ok", "ok"], stopped.run)
    assert speedup_of_b(again)
    assert not list(Path(os.environ["RUNNER_CACHE"], "scratch").iterdir())


@pytest.mark.parametrize("earlier", ["docker"], indirect=True)
def test_the_engine_stopping(start, request):
    cut = request.getfixturevalue("losable_engine")
    host = start(*LONG)
    host.wait_for(TIMING)
    cut()
    assert (host.end(), host.statuses()) == (1, ["failed"] * 2), host.output
    assert "Docker engine" in host.reports()["b"].reason


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("only root may mount a small disk")
    yield disk
    subprocess.run(["umount", disk], check=True)


@on_the_host
def test_a_full_disk(small_disk, start, earlier):
    with locked(artifact_of_b(earlier).parent):
        host = start(results=small_disk)
        host.wait_for("b: building")
        with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
            (small_disk / "filler").write_bytes(bytes(3_000_000))
    assert (host.end(), host.statuses()) == (1, ["interrupted"] * 2), host.output
    assert host.output.count("the disk is full") == 1
    (small_disk / "filler").unlink()
    again = start("--resume", results=small_disk)
    assert (again.end(), again.statuses()) == (0, ["ok", "ok"])


@on_the_host
def test_two_runs_at_once_take_turns(start, earlier):
    with locked(artifact_of_b(earlier).parent):
        first = start()
        first.wait_for("b: building")
        second = start()
        second.wait_for("waiting for another run")
    assert (first.end(), second.end(), second.statuses()) == (0, 0, ["ok", "ok"])
    assert len(list(find_reports(first.results))) == 6
    assert len((first.results / "leaderboard.csv").read_text().splitlines()) > 2


@on_the_host
def test_a_truncated_report_and_a_truncated_artifact(start, earlier, tmp_path):
    run = tmp_path / "results" / "spec" / "29990101-000000-000"
    shutil.copytree(earlier.results, tmp_path / "results")
    shutil.copytree(next(find_reports(earlier.results)).parent, run)
    kept, artifact = (run / "a.json").read_bytes(), artifact_of_b(earlier)
    size = artifact.stat().st_size
    for damaged in (run / "b.json", artifact):
        os.truncate(damaged, damaged.stat().st_size // 2)
    host = start("--resume")
    assert (host.end(), host.statuses()) == (0, ["ok", "ok"]), host.output
    assert host.says("a: kept")
    assert ((run / "a.json").read_bytes(), artifact.stat().st_size) == (kept, size)
    assert host.reports()["b"].artifact.cached is False
    assert speedup_of_b(host)
