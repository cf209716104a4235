"""Models in, and folders out. Each folder is verified in a new environment that has only its own requirements.

`modules` takes a convolutional and a recurrent module from `init` to a tuned folder. `hub` holds `tune`'s MiniLM
against the Hub's ready int8 file. `tasks` exports the ready specs of the tasks that `task_references` leaves out.
"""

import json
import subprocess
import sys
import tempfile
import tomllib
import venv
from functools import cache
from pathlib import Path

import numpy as np
import tomli_w

from benchmarks.common import DATA, Target, finish, run_spec

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
HUB_INT8 = {
    "name": "hub",
    "backend": "onnxruntime",
    "model": "Xenova/all-MiniLM-L6-v2",
    "file": "onnx/model_quantized.onnx",
}
MODULES = """
from torch import nn

def convolutional():
    blocks = [nn.Sequential(nn.Conv2d(width, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU()) for width in (3, 64, 64)]
    return nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(256, 10))

class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(32, 256, 2, batch_first=True), nn.Linear(256, 10)

    def forward(self, steps):
        states, last = self.lstm(steps)
        return {"logits": self.head(states[:, -1]), "state": last}
"""
READY_SPECS = ("bert-ort", "ner", "qa", "embeddings", "images", "smollm2")
ROWS = {"convolutional": (3, 48, 48), "Recurrent": (64, 32)}


def runner(folder: Path, *arguments: object) -> int:
    return subprocess.run([sys.executable, "-m", "runner", *map(str, arguments)], cwd=folder).returncode


@cache
def environment(scratch: Path, requirements: str) -> Path:
    home = Path(tempfile.mkdtemp(dir=scratch))
    venv.create(home)
    install = ["--python", home / "bin/python", "install", "--quiet", "--no-compile", *requirements.splitlines()[1:]]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    return home / "bin/python"


def verified(scratch: Path, folder: Path, name: str) -> Target:
    """After it was moved."""
    moved = folder.rename(folder.with_name(f"{folder.name} moved"))
    python = environment(scratch, (moved / "requirements.txt").read_text())
    return Target(f"{name}: exit code of `verify`", runner(scratch, "verify", moved, "--python", python), "<=", 0)


def modules(scratch: Path) -> list[Target]:
    (scratch / "models.py").write_text(MODULES)
    targets, random = [], np.random.default_rng(0)
    for name, shape in ROWS.items():
        # Rows differ in their level, as real ones do. Pure noise would give nearly the same outputs for all.
        rows = random.normal(size=(1000, *shape)) + random.normal(size=(1000, shape[0], *[1] * (len(shape) - 1)))
        np.savez(scratch / "rows.npz", x=rows.astype(np.float32))
        runner(scratch, "init", f"models.py:{name}", "--dataset", "rows.npz", "--force")
        quick = ["--set", "timing={batch_size = 8, seconds = 1}", "--time-budget", "4m", "--launcher", "process"]
        if runner(scratch, "tune", "models.toml", "--min-agreement", "95%", "--output", name, *quick):
            sys.exit(f"MISSED: nothing to ship for {name}")
        [row] = json.loads((scratch / name / "figures.json").read_bytes())["measured"]
        targets.append(Target(f"{name}: {row['experiment']} over PyTorch", row["speedup"], ">", 1))
        targets.append(verified(scratch, scratch / name, name))
    return targets


def hub(scratch: Path) -> list[Target]:
    spec = {
        "model": MINILM,
        "device": "cpu",
        "launcher": {"name": "process"},
        "dataset": {"path": str(DATA / "stsb"), "split": "validation"},
        "timing": {"batch_size": 1, "sequence_length": 128, "seconds": 1.5},
        "experiment": [{"backend": "pytorch", "align_weights": True}],
    }
    (scratch / "minilm.toml").write_text(tomli_w.dumps(spec))
    if runner(scratch, "tune", "minilm.toml", "--max-score-drop", "0.003", "--output", "minilm"):
        sys.exit("MISSED: nothing to ship")
    winner = tomllib.loads((scratch / "minilm/spec.toml").read_text())["experiment"][1]
    if winner.get("quantization", {}).get("mode") == "static":  # As it was calibrated: not on the test split.
        winner["quantization"].setdefault("calibration", {"split": "validation"})
    spec["dataset"]["split"], spec["experiment"] = "test", [HUB_INT8, winner]
    reports = run_spec(tomli_w.dumps(spec))
    ours, theirs = reports[winner["name"]], reports["hub"]
    speedup, quality = ours.shapes[0].phases["forward"].speedup, ours.quality
    ends = f"{quality.score_delta_low:+.4f} to {quality.score_delta_high:+.4f}"
    scores = f"{quality.score:.4f} less {theirs.quality.score:.4f} ({ends})"
    return [
        Target(
            f"{winner['name']} over the Hub's int8 ({speedup.low:.2f} to {speedup.high:.2f})", speedup.value, ">=", 1
        ),
        Target(f"Spearman on STS-B's test split, {scores}", quality.score_delta, ">=", 0),
        verified(scratch, scratch / "minilm", "MiniLM"),
    ]


def tasks(scratch: Path) -> list[Target]:
    targets, quick = [], ["--set", "timing.seconds=0.1", "--launcher", "process", "--only", "pytorch", "--only", "ort"]
    for name in READY_SPECS:
        if runner(scratch, "run", name, *quick):
            sys.exit(f"MISSED: {name} did not run")
        [report] = (scratch / "results" / name).glob("*/ort.json")
        if runner(scratch, "export", report, name):
            sys.exit(f"MISSED: {name} was not exported")
        targets.append(verified(scratch, scratch / name, name))
    return targets


if __name__ == "__main__":
    parts = {part.__name__: part for part in (modules, hub, tasks)}
    with tempfile.TemporaryDirectory() as folder:
        finish(*(target for name in sys.argv[1:] or parts for target in parts[name](Path(folder))))
