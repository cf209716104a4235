"""Unattended runs: 100 kills at seeded random moments with nothing lost, and 200 experiments in flat host memory.

`kills` or `sweep` runs one part. Neither is a timing, so the machine need not be quiet.
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.common import Target, finish
from runner.results.store import find_reports, load_report
from tests.support.models import save_tiny_bert

KILLS, EXPERIMENTS = 100, 200


def write_spec(folder: Path, experiments: int) -> None:
    (folder / "spec.toml").write_text(f"""
model = "model"
device = "cpu"
timing = {{ sequence_length = 16, seconds = 0.02, launches = 2 }}
[[experiment]]
backend = "onnxruntime"
threads = 1
sweep = {{ timeout = {list(range(1000, 1000 + experiments))} }}
""")


def start(folder: Path, *flags: str) -> subprocess.Popen[bytes]:
    command = ["env", "--default-signal=INT", sys.executable, "-m", "runner", "run", "spec.toml", "--launcher=process"]
    marked = os.environ | {"ENDURANCE": str(folder)}
    return subprocess.Popen(
        [*command, *flags], cwd=folder, env=marked, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )


def survivors(folder: Path) -> int:
    for _ in range(50):
        found = sum(
            (each.info["environ"] or {}).get("ENDURANCE") == str(folder) for each in psutil.process_iter(["environ"])
        )
        if not found:
            break
        time.sleep(0.1)
    return found


def strike(host: subprocess.Popen[bytes], chance: random.Random) -> bool:
    """Kill the host, or one of its workers' processes. False if the run was over."""
    if host.poll() is not None:
        return False
    kind = chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT, "worker"])
    if kind != "worker":
        host.send_signal(kind)
        return True
    with suppress(psutil.Error, IndexError):
        chance.choice(psutil.Process(host.pid).children(recursive=True)).kill()
        return True
    return False


def kills(folder: Path) -> list[Target]:
    write_spec(folder, 2)
    start(folder).wait()
    began = time.monotonic()
    start(folder).wait()
    length = time.monotonic() - began
    chance, finished, struck, lost, left, done = random.Random(0), {}, 0, set(), 0, True
    while struck < KILLS:
        host = start(folder, *([] if done else ["--resume"]))
        with suppress(subprocess.TimeoutExpired):
            host.wait(chance.uniform(0, length))
        hit = strike(host, chance)
        struck += hit
        length *= 1.02 if hit else 0.9  # Follows the machine's load, so that most moments fall within a run.
        done = host.wait() == 0
        left += survivors(folder)
        reports = {path: load_report(path) for path in find_reports(folder / "results")}  # Raises for a damaged one.
        for path, report in finished.items():
            # A worker killed while resuming fails its experiment. The earlier report must wait, and come back.
            waiting = [] if done else list(map(load_report, path.parent.glob(f"{path.name}.replaced-*")))
            if report not in [reports.get(path), *waiting]:
                lost.add(path)
        lost |= {path for path, report in reports.items() if report.status != "ok" and not report.reason}
        finished = {path: each for path, each in reports.items() if each.status == "ok" and is_paired(each)} | finished
    return [
        Target(f"results lost or unexplained after {struck} kills, of {len(finished)} finished", len(lost), "<=", 0),
        Target("processes left running", left, "<=", 0),
        Target("exit code of the last --resume", start(folder, "--resume").wait(), "<=", 0),
    ]


def is_paired(report) -> bool:
    """A candidate whose baseline was killed is timed again on resuming."""
    return report.experiment == report.baseline or report.baseline_fingerprint is not None


def sweep(folder: Path) -> list[Target]:
    write_spec(folder, EXPERIMENTS)
    host, resident = start(folder, "--results", "sweep"), []
    while host.poll() is None:
        with suppress(psutil.Error):
            resident.append(psutil.Process(host.pid).memory_info().rss / 1e6)
        time.sleep(0.5)
    ok = sum(load_report(path).status == "ok" for path in find_reports(folder / "sweep"))
    early, late = resident[len(resident) // 10], resident[len(resident) * 9 // 10]
    return [
        Target("experiments that ended ok", ok, ">=", EXPERIMENTS),
        Target(f"host memory, {late:.0f} MB at nine tenths over {early:.0f} MB at one tenth", late / early, "<=", 1.1),
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        save_tiny_bert(Path(temporary, "model"))
        parts = [{"kills": kills, "sweep": sweep}[name] for name in sys.argv[1:] or ("kills", "sweep")]
        finish(*(target for part in parts for target in part(Path(temporary))))
