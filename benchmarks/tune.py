"""What `runner tune` finds for DistilBERT on SST-2, and whether the folder that it ships stands alone.

`python -m benchmarks.tune best` searches every recipe, and `... exclude` only ONNX Runtime's static int8. Each takes
minutes, and installs the winner's runtime into a new virtual environment.
"""

import csv
import json
import subprocess
import sys
import tempfile
import time
import tomllib
import venv
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w

from benchmarks.common import DATA, ROOT, SST2, Target, finish, run_spec

SPEC = f"""
model = "{SST2}"
device = "cpu"
dataset = {{ path = "{DATA / "sst2"}", split = "validation" }}
timing = {{ batch_size = 1, sequence_length = 128, seconds = 1.5 }}
experiment = [{{ name = "pytorch", backend = "pytorch" }}]
"""
DEFAULT_INT8 = {"name": "default-int8", "backend": "onnxruntime", "quantization": {"mode": "dynamic"}}
# The full recipe loses no accuracy on the search's half, so the budget that it misses has to be one of agreement.
LEAST_AGREEMENT = 0.99


def best(folder: Path) -> list[Target]:
    seconds, figures, _ = tune(folder, "--max-score-drop", "0.01")
    (row,) = figures["measured"]
    alike, over_default = check_shipped(folder, figures)
    return [
        Target("seconds to tune", seconds, "<=", 600),
        Target("winner over PyTorch fp32 at 1 x 128", row["speedup"], ">=", 6),
        Target("held-out loss of accuracy", -row["score_delta"], "<=", 0.01),
        # Within 2%, no difference is called real; the winner may be the default itself.
        Target("winner over the default int8", over_default, ">=", 0.98),
        *alike,
    ]


def exclude(folder: Path) -> list[Target]:
    recipe = "onnxruntime-static-int8"
    _, figures, search = tune(folder, "--min-agreement", str(LEAST_AGREEMENT), "--only", recipe)
    (row,) = figures["measured"]
    alike, over_fp32 = check_shipped(folder, figures, rival={"name": "fp32", "backend": "onnxruntime"})
    return [
        Target("the full recipe's agreement", float(search[recipe]["search_agreement"]), "<", LEAST_AGREEMENT),
        Target("layers excluded", len(figures["experiment"]["quantization"]["exclude"]), ">=", 1),
        Target("held-out agreement", row["agreement"], ">=", LEAST_AGREEMENT),
        Target("winner over PyTorch fp32", row["speedup"], ">", 1.02),
        Target("winner over ONNX Runtime fp32", over_fp32, ">", 1.02),
        *alike,
    ]


def tune(folder: Path, *flags: str) -> tuple[float, dict, dict[str, dict]]:
    """The seconds that it took, the shipped figures, and the search's record."""
    (folder / "sst2.toml").write_text(SPEC)
    places = ["--results", folder / "results", "--output", folder / "ship", "--launcher", "process"]
    start = time.monotonic()
    if subprocess.run([sys.executable, "-m", "runner", "tune", folder / "sst2.toml", *places, *flags]).returncode:
        sys.exit("MISSED: the search found nothing to ship")
    seconds = time.monotonic() - start
    with next(folder.glob("results/*/*/search.csv")).open() as file:
        search = {row["candidate"]: row for row in csv.DictReader(file)}
    return seconds, json.loads((folder / "ship/figures.json").read_bytes()), search


def check_shipped(folder: Path, figures: dict, rival: dict = DEFAULT_INT8) -> tuple[list[Target], float]:
    """The clean environment's answers become the labels, so the measured winner must get every one right.

    That run also times the winner beside `rival`, and its speedup is returned.
    """
    rows = pd.read_parquet(DATA / "sst2/validation.parquet")
    rows = rows.iloc[np.sort(np.random.default_rng(0).permutation(len(rows))[len(rows) // 2 :])]
    answers = predict_in_clean_environment(folder, figures["experiment"]["backend"], rows["sentence"].tolist())
    names = json.loads((folder / "ship/labels.json").read_bytes())
    accuracy = np.mean([answer == names[label] for answer, label in zip(answers, rows["label"], strict=True)])
    pd.DataFrame({"sentence": rows["sentence"], "label": answers}).to_parquet(folder / "answers.parquet")
    spec = tomllib.loads((folder / "ship/spec.toml").read_text())
    spec["dataset"]["path"] = str(DATA / "sst2")
    winner = spec["experiment"][1]
    if winner.get("quantization", {}).get("mode") == "static":
        winner["quantization"]["calibration"] = {"path": spec["dataset"]["path"]}
    spec |= {"dataset": {"path": str(folder / "answers.parquet")}, "experiment": [rival, winner]}
    del spec["gate"]
    report = run_spec(tomli_w.dumps(spec))[winner["name"]]
    return [
        Target("clean environment: answers equal to the measured model's", report.quality.score, ">=", 1),
        Target(
            "clean environment: accuracy off the report's", abs(accuracy - figures["measured"][0]["score"]), "<", 1e-9
        ),
    ], report.shapes[0].phases["forward"].speedup.value


def predict_in_clean_environment(folder: Path, runtime: str, texts: list[str]) -> list[str]:
    venv.create(folder / "venv")
    python = folder / "venv/bin/python"
    packages = [f"{name}=={version(name)}" for name in (runtime, "tokenizers")]
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile", *packages]
    subprocess.run(install, check=True)
    command = [python, "-I", ROOT / "examples/classify.py", folder / "ship"]
    done = subprocess.run(command, input="\n".join(texts), stdout=subprocess.PIPE, text=True, check=True)
    return done.stdout.splitlines()


if __name__ == "__main__":
    parts, targets = {"best": best, "exclude": exclude}, []
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            targets += parts[part](Path(scratch))
    finish(*targets)
