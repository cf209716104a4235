"""Does a speedup stay true on a busy machine? PyTorch against int8, beside processes that take a core in bursts.

It takes about half an hour, and an hour with --precision.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from statistics import geometric_mean

import runner
from benchmarks.common import Target, finish
from runner.machine.cpus import allowed_cpus
from runner.results.advice import advise

SPEC = {
    "model": "sentence-transformers/all-MiniLM-L6-v2",
    "device": "cpu",
    "launcher": {"name": "process"},
    "timing": {"sequence_length": 32, "seconds": 1.5},
    "experiment": [{"backend": "pytorch"}, {"name": "int8", "backend": "onnxruntime", "quantization": "dynamic"}],
}
NEIGHBOUR = """
import random, sys, time
share = float(sys.argv[1])
while True:
    period = random.uniform(1, 3)
    until = time.monotonic() + share * period
    while time.monotonic() < until:
        pass
    time.sleep((1 - share) * period)
"""


@contextmanager
def neighbours(count: int, busy_share: float) -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(count):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", NEIGHBOUR, str(busy_share)]))
            stack.callback(process.kill)
        yield


def run(label: str) -> tuple[float | None, bool]:
    """The speedup, if there is one, and whether there is advice."""
    with tempfile.TemporaryDirectory() as results:
        reports = list(runner.run(SPEC, results=results))
    [shape] = reports[1].shapes
    speedup, found = shape.phases["forward"].speedup, shape.disturbance
    figure = f"{speedup.value:.2f} ({speedup.low:.2f} to {speedup.high:.2f})" if speedup else "disturbed"
    print(f"{label}: {figure}; {found.seen if found else 'no round set aside'}", flush=True)
    return speedup and speedup.value, advise(reports).choice is not None


def main(runs: int) -> None:
    quiet, beside = [], {0.5: [], 0.8: []}
    for number in range(runs):
        if number % 4 == 0:  # Among the others, as the machine's own speed wanders.
            quiet.append(run("quiet")[0])
        for share, found in beside.items():
            with neighbours(1, share):
                found.append(run(f"busy {share:.0%}")[0])
    with neighbours(len(allowed_cpus()), 1):
        speedup, advises = run("every core taken")
    truth, targets = geometric_mean(filter(None, quiet)), []
    for share, found in beside.items():
        ratios = [each / truth for each in found if each]
        label = f"busy {share:.0%}, of {runs} runs"
        print(f"{label}: {', '.join(f'{ratio:.3f}' for ratio in sorted(ratios))} of the quiet {truth:.2f}")
        right = runs - sum(abs(ratio - 1) > 0.05 for ratio in ratios)
        targets.append(Target(f"{label}: within 5% or disturbed", right, ">=", 0.9 * runs))
        targets.append(Target(f"{label}: with a figure", len(ratios), ">=", runs / 2))
    finish(*targets, Target("every core taken: speedups and pieces of advice", bool(speedup) + advises, "<", 1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=int, nargs="?", default=20, help="beside each neighbour")
    parser.add_argument("--precision", action="store_true", help="time to within 2%%, for up to 90 s")
    arguments = parser.parse_args()
    if arguments.precision:
        SPEC["timing"] |= {"precision": 0.02, "max_seconds": 90}
    main(arguments.runs)
