"""Do verdicts hold at a named precision? Identical experiments, and a real slowdown of 3%.

It takes about 45 minutes; `identical` or `slowdown` runs one part, and a number after it replaces its count of runs.
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, median

import runner
from benchmarks.common import ROOT, SST2, Target, finish
from runner.core.records import Speedup

INT8 = {"backend": "onnxruntime", "quantization": "dynamic"}
SLOWDOWN = 0.03


def timed_runs(runs: int, precision: float, first: dict, second: dict, **keys: object) -> tuple[list[Speedup], float]:
    """The speedups of the runs that were not disturbed, and the median seconds of a whole run."""
    spec = {"device": "cpu", "launcher": {"name": "process"}, "timing": {"sequence_length": 32, "precision": precision}}
    spec |= {"experiment": [{"name": "a", **INT8, **first}, {"name": "b", **INT8, **second}], **keys}
    found, seconds = [], []
    for _ in range(runs):
        start = time.monotonic()
        with tempfile.TemporaryDirectory() as results:
            [shape] = runner.run(spec, results=results)["b"].shapes
        seconds.append(time.monotonic() - start)
        if speedup := shape.phases["forward"].speedup:
            found.append(speedup)
        figure = speedup and f"{speedup.value:.3f} ({speedup.low:.3f} to {speedup.high:.3f}) {speedup.verdict}"
        print(f"{figure or 'disturbed'} in {seconds[-1]:.0f} s; {shape.plan}", flush=True)
    return found, median(seconds)


def count(found: list[Speedup], *verdicts: str) -> int:
    return sum(speedup.verdict in verdicts for speedup in found)


def identical(runs: int = 40) -> list[Target]:
    found, seconds = timed_runs(runs, 0.02, {}, {}, model=SST2)
    holding = sum(each.low <= 1 <= each.high for each in found)
    return [
        Target(f"identical, called same, of {runs}", count(found, "same"), ">=", 0.9 * runs),
        Target(f"identical, called different, of {runs}", count(found, "faster", "slower"), "<=", runs / 40),
        Target(f"identical, interval holds 1.0, of {runs}", holding, ">=", 0.9 * runs),
        Target("identical, seconds of the median run", seconds, "<", 60),
    ]


def slowdown(runs: int = 20) -> list[Target]:
    with tempfile.TemporaryDirectory() as folder:
        (package := Path(folder, "slowed-1.dist-info")).mkdir()
        (package / "METADATA").write_text("Name: slowed\nVersion: 1\n")
        (package / "entry_points.txt").write_text("[evenbench.backends]\nslowed = benchmarks.slowed:Slowed\n")
        sys.path.append(folder)
        os.environ["PYTHONPATH"] = os.pathsep.join([folder, str(ROOT)])  # For the workers.
        plain, slowed = ({"backend": "slowed", "slower_by": share} for share in (0, SLOWDOWN))
        found, seconds = timed_runs(runs, 0.01, plain, slowed, model=SST2)
    size = 1 / geometric_mean(each.value for each in found) - 1
    print(f"it measures {size:.2%} on average, and the median run took {seconds:.0f} s")
    holding = sum(each.low <= 1 / (1 + SLOWDOWN) <= each.high for each in found)
    return [
        Target(f"the slowdown found, of {runs}", count(found, "slower"), ">=", 0.9 * runs),
        Target(f"the interval holds its true size, of {runs}", holding, ">=", 0.9 * runs),
    ]


if __name__ == "__main__":
    parts = {"slowdown": slowdown, "identical": identical}  # A process looks for plugins only once.
    finish(*(target for name in sys.argv[1:2] or parts for target in parts[name](*map(int, sys.argv[2:]))))
