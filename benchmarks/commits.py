"""Does `compare --against` tell a slower commit from an empty one, beside a process that takes a core in bursts?

The model is 40 equal matrix products, and the slower commit has 42. It takes about a quarter of an hour. A number as
argument replaces the 20 runs of each.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import runner
from benchmarks.common import Target, finish
from benchmarks.neighbours import neighbours
from tests.support.repositories import commit, save_products

SPEC = """
model = "model.onnx"
device = "cpu"
launcher = { name = "process" }
timing = { seconds = 1, precision = 0.01, max_seconds = 20 }
experiment = [{ backend = "onnxruntime" }]
"""


def outcome(folder: Path, products: int, label: str) -> str:
    """That of the check on time, for a commit with so many products after one with 40."""
    for count in (40, products):
        save_products(folder / "model.onnx", count)
        commit(folder, {"spec.toml": SPEC})
    _, check = runner.compare(folder / "spec.toml", against="HEAD~", max_slowdown=0.02).checks
    print(f"{label}: {check.outcome}: {check.detail}", flush=True)
    return check.outcome


def main(runs: int) -> None:
    empty, slower = Counter(), Counter()
    with tempfile.TemporaryDirectory() as folder, neighbours(1, 0.5):
        for _ in range(runs):
            empty[outcome(Path(folder), 40, "empty")] += 1
            slower[outcome(Path(folder), 42, "5% slower")] += 1
    finish(
        Target(f"of {runs} empty commits, those that fail ({dict(empty)})", empty["fail"], "<=", runs / 20),
        Target(f"of {runs} slower commits, those that fail ({dict(slower)})", slower["fail"], ">=", 0.9 * runs),
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
