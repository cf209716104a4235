"""OpenVINO, embeddings and images reproduce independently computed scores. Takes minutes; name datasets to run some."""

import json
import sys

from benchmarks.common import DATA, SST2, Target, finish, run_spec

EVERY_BACKEND = ("pytorch", "onnxruntime", "openvino")
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
# The model, the split, the backends, the rows, and the scores.
REFERENCES = {
    "sst2": (SST2, "validation", ("openvino",), 872, {"accuracy": 0.910550, "f1": 0.913717}),
    "stsb": (MINILM, "test", EVERY_BACKEND, 1379, {"spearman": 0.820325}),
    "raw/stsb-test-no-header.csv": (MINILM, "test", ("openvino",), 1379, {"spearman": 0.820325}),
    "images": ("microsoft/resnet-50", "validation", EVERY_BACKEND, 40, {"accuracy": 37 / 40}),
}

SPEC = """
model = "{model}"
device = "cpu"
dataset = {{ path = "{path}", split = "{split}" }}
timing = {{ seconds = 0 }}
experiment = [{{ name = "fp32", sweep = {{ backend = {backends} }} }}]
"""


def errors(name: str) -> list[Target]:
    model, split, backends, rows, scores = REFERENCES[name]
    targets = []
    for report in run_spec(
        SPEC.format(model=model, path=DATA / name, split=split, backends=json.dumps(backends))
    ).values():
        assert report.quality and report.quality.examples == rows
        for metric, reference in scores.items():
            found = report.quality.metrics[metric]
            label = f"{name}, {report.backend}, {metric} {found:.6f}, off by"
            targets.append(Target(label, abs(found - reference), "<", 5e-5))
    return targets


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(REFERENCES):
        sys.exit(f"there is no reference for {min(unknown)}; choose from {', '.join(REFERENCES)}")
    finish(*(target for name in sys.argv[1:] or REFERENCES for target in errors(name)))
