"""What a run takes beyond its timed work, against one bare script that loads the model and calls it once.

optimum-benchmark 0.6 runs only its PyTorch backend with today's libraries, so the script is the standing baseline.
That tool is run too, inline, on PyTorch three times over; it would also have to export and quantize.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.common import SST2, Target, finish, peer_python, run_spec

ROUNDS = 3
PEER = f"""
from optimum_benchmark import Benchmark, BenchmarkConfig, InferenceConfig, InlineConfig, PyTorchConfig
shapes = dict(batch_size=1, sequence_length=128, max_position_embeddings=1)
backend = PyTorchConfig(model="{SST2}", device="cpu", task="text-classification", library="transformers")
scenario = InferenceConfig(duration=3, memory=True, input_shapes=shapes)
config = BenchmarkConfig(name="peer", backend=backend, scenario=scenario, launcher=InlineConfig())
print(sum(Benchmark.launch(config).forward.latency.values))
"""
BARE = f"""
import torch
from transformers import AutoModelForSequenceClassification
model = AutoModelForSequenceClassification.from_pretrained("{SST2}", local_files_only=True)
with torch.inference_mode():
    model(input_ids=torch.ones(1, 128, dtype=torch.long))
"""
SPEC = f"""
model = "{SST2}"
device = "cpu"
experiment = [
    {{ name = "pytorch", backend = "pytorch" }},
    {{ name = "ort", backend = "onnxruntime" }},
    {{ name = "int8", backend = "onnxruntime", quantization = "dynamic" }},
]
"""


def seconds(*arguments: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - start


def outside_s(*flags: str, launcher: str = "process") -> float:
    """The run's time, less the sum of the samples in its reports."""
    start = time.perf_counter()
    reports = run_spec(SPEC, *flags, launcher=launcher)
    wall = time.perf_counter() - start
    latencies = [shape.phases["forward"].latency for report in reports.values() for shape in report.shapes]
    return wall - sum(latency.count * latency.mean_ms for latency in latencies) / 1000


def peer_outside_s(python: Path) -> float:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        done = subprocess.run([python, "-c", PEER], check=True, stdout=subprocess.PIPE, cwd=folder)
        return time.perf_counter() - start - float(done.stdout.split()[-1])


def start_up() -> list[Target]:
    commands = {"--help": ("-m", "runner", "--help"), "import runner": ("-c", "import runner")}
    commands["runner check"] = ("-m", "runner", "check", "bert-ort")
    return [
        Target(f"{name}, seconds", median(seconds(*command) for _ in range(5)), "<", 0.5 if "check" in name else 0.3)
        for name, command in commands.items()
    ]


def main() -> None:
    quick = ("--set", "timing.seconds=0.01", "--set", "timing.launches=2", "--only", "pytorch")
    run_spec(SPEC, *quick, launcher="docker")  # Downloads the model, and builds images if need be.
    subprocess.run([sys.executable, "-m", "runner", "images", "build", "onnxruntime"], check=True, capture_output=True)
    peer = peer_python("optimum-benchmark", "optimum-benchmark==0.6.0", "transformers<5")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["RUNNER_CACHE"] = cache
        first = outside_s()
        two_shapes = ("--set", "timing.sequence_length=[128, 64]")
        rounds = [
            (seconds("-c", BARE), outside_s(), outside_s(*two_shapes), outside_s(launcher="docker"))
            for _ in range(ROUNDS)
        ]
    script, second, further, docker = map(median, zip(*rounds, strict=True))
    inline = sum(peer_outside_s(peer) for _ in range(3))
    print(f"optimum-benchmark, inline, PyTorch three times: {inline:.1f} s, or {inline / script:.1f} bare scripts")
    finish(
        Target(f"second run, {second:.1f} s, in bare scripts of {script:.1f} s", second / script, "<=", 2.7),
        Target(f"first run, {first:.1f} s, in bare scripts", first / script, "<=", 4 * 2.7),
        Target("a further shape, mean seconds per experiment", (further - second) / 3, "<", 2),
        Target("Docker over process, seconds per experiment", (docker - second) / 3, "<", 1.5),
        *start_up(),
    )


if __name__ == "__main__":
    main()
