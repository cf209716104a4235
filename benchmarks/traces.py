"""Converts all published traces to Parquet, and ten times as many, with the real command."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import DATA, Target, finish


def convert(source: Path, folder: Path) -> tuple[float, float]:
    """Seconds and peak MB, the interpreter's start included."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "runner", "trace", "convert", source, folder / "out.parquet"])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("the conversion failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        text = "".join(file.read_text() for file in sorted((DATA / "traces").rglob("*.txt")))
        # Each copy has sizes of its own, so that nothing is gained from repetition.
        (folder / "tenfold.txt").write_text("".join(text.replace("T([1", f"T([1{copy}") for copy in range(10)))
        seconds, megabytes = sorted(convert(DATA / "traces", folder) for _ in range(3))[1]
        more_seconds, more_megabytes = convert(folder / "tenfold.txt", folder)
    finish(
        Target("seconds to convert all traces", seconds, "<", 3),
        Target("peak MB", megabytes, "<", 300),
        Target("time for ten times as much, as a multiple", more_seconds / seconds, "<=", 10),
        Target("memory for ten times as much, as a multiple", more_megabytes / megabytes, "<=", 10),
    )


if __name__ == "__main__":
    main()
