"""The reported median latency over that of a bare loop on the same model, under both launchers.

The bare loops live in processes of their own, and run before each launch's rounds, so both meet the same machine.
One process can be a few percent off another, so each loop loads its model anew for each launch, as ours do.
"""

import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks.common import SST2, Target, finish
from runner.engine.run import Run
from runner.progress import Progress
from runner.results.store import find_reports, load_report
from runner.spec.load import specs_from_tables

LENGTHS, LAUNCHES, SECONDS = (16, 128), 10, 3
BARE = """
import json, os, sys, time
import numpy as np
backend, path = sys.argv[1:]
if backend == "pytorch":
    import torch
    from transformers import AutoModelForSequenceClassification
    torch.inference_mode().__enter__()
    load = lambda: AutoModelForSequenceClassification.from_pretrained(path)
    convert, call = torch.from_numpy, lambda inputs: model(**inputs)
else:
    import onnxruntime
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["THREADS"])
    load = lambda: onnxruntime.InferenceSession(path, options)
    convert, call = np.asarray, lambda inputs: model.run(None, inputs)
for line in sys.stdin:
    if int(line) == 16:
        model = load()
    ids = np.random.default_rng(0).integers(1000, 20000, (1, int(line)))
    inputs = {"input_ids": convert(ids), "attention_mask": convert(np.ones_like(ids))}
    for _ in range(3):
        call(inputs)
    times = []
    while sum(times) < 300:
        start = time.perf_counter()
        call(inputs)
        times.append(1000 * (time.perf_counter() - start))
    time.sleep(0.1)  # Until its threads stop spinning.
    print(json.dumps(times), flush=True)
"""


class BareLoops(Progress):
    """The engine reports progress before each shape of each launch, while no worker runs."""

    def __init__(self, results: Path) -> None:
        self.results = results
        self.loops: dict[str, subprocess.Popen[str]] = {}
        self.times: dict[tuple[str, int], list[float]] = defaultdict(list)

    def step(self, label: str, done: int | None = None, total: int | None = None) -> None:
        if not label.startswith("timing ") or done is None:
            return
        for report in () if self.loops else map(load_report, find_reports(self.results)):
            threads = f"THREADS={report.environment.runtime.threads}"
            command = ["env", threads, sys.executable, "-c", BARE, report.backend, report.artifact.path]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            self.loops[report.backend] = subprocess.Popen(command, text=True, **pipes)
            self._time(report.backend, LENGTHS[0])
        length = LENGTHS[done % len(LENGTHS)]
        for backend in self.loops:
            self.times[backend, length] += self._time(backend, length)

    def _time(self, backend: str, length: int) -> list[float]:
        print(length, file=self.loops[backend].stdin, flush=True)
        return json.loads(self.loops[backend].stdout.readline())


def targets(launcher: str) -> list[Target]:
    timing = {"sequence_length": list(LENGTHS), "launches": LAUNCHES, "seconds": SECONDS}
    experiments = [{"backend": "pytorch"}, {"backend": "onnxruntime"}]
    tables = {
        "model": SST2,
        "device": "cpu",
        "launcher": {"name": launcher},
        "timing": timing,
        "experiment": experiments,
    }
    with tempfile.TemporaryDirectory() as folder:
        bare, paths = BareLoops(Path(folder)), []
        Run(specs_from_tables(tables, "fidelity"), Path(folder), bare).conduct(paths.extend)
        reports = list(map(load_report, paths))
    for loop in bare.loops.values():
        loop.communicate()
    found = []
    for report in reports:
        for shape in report.shapes:
            ours, theirs = (
                shape.phases["forward"].latency.p50_ms,
                median(bare.times[report.backend, shape.sequence_length]),
            )
            name = f"{launcher} {report.backend} 1x{shape.sequence_length}: {ours:.2f} / {theirs:.2f} ms, % apart"
            found.append(Target(name, 100 * abs(ours / theirs - 1), "<=", 3))
    return found


if __name__ == "__main__":
    finish(*(target for launcher in sys.argv[1:] or ("process", "docker") for target in targets(launcher)))
