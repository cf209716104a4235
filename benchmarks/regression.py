"""`runner compare` passes an unchanged spec, and fails one whose candidate alone drops from two threads to one."""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common import SST2, Target, finish, run_spec
from runner.results.store import report_path, save_report

SPEC = f"""
model = "{SST2}"
device = "cpu"
timing = {{ batch_size = 1, sequence_length = 128, seconds = 2 }}

[[experiment]]
name = "fp32"
backend = "onnxruntime"
threads = 2

[[experiment]]
name = "int8"
backend = "onnxruntime"
threads = 2
quantization = {{ mode = "dynamic" }}
"""


def run_into(results: Path, *flags: str) -> Path:
    for report in run_spec(SPEC, *flags).values():
        save_report(report, report_path(results, report))
    return results


def compare(old: Path, new: Path) -> int:
    return subprocess.run([sys.executable, "-m", "runner", "compare", old, new]).returncode


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        old = run_into(Path(folder, "old"))
        unchanged = compare(old, run_into(Path(folder, "unchanged")))
        regressed = compare(old, run_into(Path(folder, "regressed"), "--set", "experiment.int8.threads=1"))
    finish(
        Target("exit code of the unchanged spec", unchanged, "<=", 0),
        Target("exit code of the regression", regressed, ">=", 3),
        Target("exit code of the regression", regressed, "<=", 3),
    )


if __name__ == "__main__":
    main()
