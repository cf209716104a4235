"""Search, translation, speech, detection and masks on real models: each against a separate script on transformers.

Name some tasks to run only those. The ONNX model is also exported, and verified in an environment of its own.
The scores that come with the data were made by such scripts.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import pandas as pd
import tomli_w

from benchmarks import separate_scripts as separate
from benchmarks.common import DATA, Target, finish
from benchmarks.shipping import runner, verified
from runner.results.store import find_reports, load_report

BACKENDS = os.environ.get("BACKENDS", "pytorch onnxruntime openvino").split()
NTREX = {"path": str(DATA / "ntrex-en-de/test.jsonl"), "columns": {"reference": "de"}, "limit": 50}
CLIPS = {"path": str(DATA / "librispeech/test.jsonl"), "language": "en"}


def cases(scratch: Path) -> dict:
    """By name: the task, the model, the dataset, the published score if there is one, and the separate script."""
    squad = pd.read_parquet(DATA / "squad_long/validation.parquet").drop_duplicates("context").head(12)
    passages = squad["context"].str[:400].tolist()
    ranked = [
        {"query": query, "document": text, "label": int(text == right)}
        for query, right in zip(squad["question"], passages, strict=True)
        for text in passages
    ]
    articles = [{"article": text, "summary": text.partition(". ")[0]} for text in squad["context"].str[:900]]
    for name, rows in (("ranked", ranked), ("articles", articles)):
        (scratch / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return {
        "retrieval": (
            "text-retrieval",
            "sentence-transformers/all-MiniLM-L6-v2",
            {"path": str(DATA / "scifact")},
            0.757239,
            None,
        ),
        "ranking": (
            "text-ranking",
            "cross-encoder/ms-marco-MiniLM-L6-v2",
            {"path": str(scratch / "ranked.jsonl")},
            None,
            separate.ranking,
        ),
        "translation": (
            "translation",
            "google-t5/t5-small",
            NTREX | {"prompt": "translate English to German: {en}"},
            0.499585,
            None,
        ),
        "summarization": (
            "summarization",
            "google-t5/t5-small",
            {"path": str(scratch / "articles.jsonl"), "max_new_tokens": 40},
            None,
            separate.summarization,
        ),
        "whisper": ("automatic-speech-recognition", "openai/whisper-tiny", CLIPS, 0.182609, None),
        "ctc": (
            "automatic-speech-recognition",
            "facebook/wav2vec2-base-960h",
            CLIPS | {"limit": 12},
            None,
            separate.ctc,
        ),
        "detection": (
            "object-detection",
            "facebook/detr-resnet-50",
            {"path": str(DATA / "coco/instances_val.json"), "image_size": [480, 800]},
            0.448,
            None,
        ),
        "masks": (
            "fill-mask",
            "distilbert/distilbert-base-uncased",
            {"path": str(DATA / "sst2"), "limit": 100},
            None,
            separate.masks,
        ),
    }


def check(
    scratch: Path, name: str, task: str, model: str, dataset: dict, published: float | None, script
) -> list[Target]:
    spec = {"model": model, "task": task, "device": "cpu", "dataset": dataset, "timing": {"seconds": 0}}
    (scratch / f"{name}.toml").write_text(
        tomli_w.dumps(spec | {"experiment": [{"backend": each} for each in BACKENDS]})
    )
    if code := runner(scratch, "run", f"{name}.toml", "--launcher", "process"):
        return [Target(f"{name}: exit code", code, "<=", 0)]
    expected, limit = published or script(model, dataset), 0.005 if task == "object-detection" else 1e-6
    paths = list(find_reports(scratch / "results" / name))
    targets = [
        Target(
            f"{name} on {report.backend}: {report.quality.score:.6f}, off {expected:.6f} by",
            abs(report.quality.score - expected),
            "<=",
            limit,
        )
        for report in map(load_report, paths)
    ]
    if code := runner(scratch, "export", paths[0], name, "--examples", 3):
        return [*targets, Target(f"{name}: exit code of `export`", code, "<=", 0)]
    return [*targets, verified(scratch, scratch / name, name)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        known = cases(Path(folder))
        finish(*(target for name in sys.argv[1:] or known for target in check(Path(folder), name, *known[name])))
