"""Merging 10,000 reports of real size takes under 10 s and 500 MB, and time grows linearly."""

import csv
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path
from statistics import fmean

from benchmarks.common import ROOT, Target, finish
from runner.results.report import Report
from runner.results.speed import SAMPLES_FOR_P99
from runner.results.store import find_reports, load_report, report_path

FEW, MANY, SPECS = 2_500, 10_000, 100
FIXTURES = ROOT / "tests" / "fixtures" / "reports" / "v1" / "bert-ort"


def lengthened(report: Report) -> Report:
    """With as many samples at each shape as a p99 needs, which is more than the default budget gives this model."""
    for phase in (phase for shape in report.shapes for phase in shape.phases.values()):
        times = math.ceil(SAMPLES_FOR_P99 / phase.latency.count)
        phase.samples, phase.baseline_samples = phase.samples * times, phase.baseline_samples * times
    return report


def fill(results: Path, originals: list[Report], first: int, last: int) -> None:
    """Copies of a real run, spread over specs and dates, each with figures of its own."""
    for number in range(first, last):
        run, place = divmod(number, len(originals))
        original = originals[place]
        changes = {
            "spec": f"spec-{run % SPECS}",
            "run": f"{run:06}",
            "started_at": original.started_at + timedelta(run),
        }
        report = original.model_copy(update=changes)
        for phase in (phase for shape in report.shapes for phase in shape.phases.values()):
            phase.latency.p50_ms = phase.latency.mean_ms * random.uniform(0.9, 1)
        path = report_path(results, report)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(report.model_dump_json())


def merge(results: Path, expected: int) -> tuple[float, float]:
    """The seconds and the peak MB of the whole command."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "runner", "leaderboard", "--results", results]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    seconds = time.perf_counter() - start
    with (results / "leaderboard.csv").open(newline="") as file:
        merged = len({(row["run"], row["experiment"]) for row in csv.DictReader(file)})
    if status or merged != expected:
        sys.exit(f"the leaderboard holds {merged} of {expected} reports")
    print(f"{expected:,} reports: {seconds:.2f} s")
    return seconds, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    originals = [lengthened(load_report(path)) for path in find_reports(FIXTURES)]
    print(f"a report has {fmean(len(report.model_dump_json()) for report in originals) / 1000:.0f} kB on average")
    random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        fill(Path(folder), originals, 0, FEW)
        few_s, _ = merge(Path(folder), FEW)
        fill(Path(folder), originals, FEW, MANY)
        many_s, many_mb = merge(Path(folder), MANY)
    finish(
        Target("seconds for 10,000 reports", many_s, "<", 10),
        Target("peak MB", many_mb, "<", 500),
        Target("time per report, 10,000 over 2,500", many_s / MANY / (few_s / FEW), "<=", 1.25),
    )


if __name__ == "__main__":
    main()
