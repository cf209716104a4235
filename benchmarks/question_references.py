"""SmolLM2 on PIQA gives the reference accuracy and lm-eval's answers, and on GSM8K it writes what transformers writes.

It needs llama.cpp's programs and the extra `lm-eval`, and takes a quarter of an hour.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.common import DATA, Target, finish
from benchmarks.gguf import SMOLLM2, smollm2_gguf
from tests.support.scoring import scored

PIQA_ACCURACY, ROWS = 0.65, 200
PIQA = {"limit": ROWS, "scoring": "choices", "prompt": "Question: {goal}\nAnswer:", "choices": ["sol1", "sol2"]}
QUESTIONS, NEW_TOKENS = 4, 32
EXACT = {"pytorch": {"backend": "pytorch", "align_weights": True}, "onnxruntime": {"backend": "onnxruntime"}}


def right_by_the_harness(rows: Path, folder: Path) -> list[bool]:
    """Its own task `piqa` on its own transformers model, with only the data's place changed."""
    from lm_eval import simple_evaluate, tasks

    task = {
        "include": str(Path(tasks.__file__).with_name("piqa") / "piqa.yaml"),
        "task": "local",
        "dataset_path": "json",
    }
    task |= {"dataset_kwargs": {"data_files": {"validation": str(rows)}}, "training_split": None}
    (file := folder / "local.yaml").write_text(json.dumps(task))
    model = {"pretrained": SMOLLM2, "dtype": "float32"}
    results = simple_evaluate("hf", model, [str(file)], device="cpu", limit=ROWS)
    return [bool(sample["acc"]) for sample in results["samples"]["local"]]


def piqa_targets(folder: Path) -> list[Target]:
    llama = {"backend": "llama.cpp", "file": str(smollm2_gguf()), "quantization": "Q8_0"}
    targets, theirs = [], None
    for name, experiment in (EXACT | {"llama.cpp Q8_0": llama}).items():
        scoring = scored(folder / name, SMOLLM2, DATA / "piqa", experiment, **PIQA)
        score, limit = scoring.quality.score, 1e-6 if name in EXACT else 0.03
        targets.append(Target(f"PIQA, {name}: accuracy {score:.4f}, off by", abs(score - PIQA_ACCURACY), "<=", limit))
        ours = [answer == example["label"] for answer, example in zip(scoring.answers, scoring.examples, strict=True)]
        theirs = theirs or right_by_the_harness(next((DATA / "piqa").glob("*.jsonl")), folder)
        differing = sum(one != other for one, other in zip(ours, theirs, strict=True))
        print(f"{name}: {differing} examples differ from lm-eval's", flush=True)
        targets += [Target(f"PIQA, {name}: examples unlike lm-eval's", differing, "<=", 0)] * (name in EXACT)
    return targets


def gsm8k_targets(folder: Path) -> list[Target]:
    from transformers import pipeline

    generate, rows = pipeline("text-generation", SMOLLM2, dtype="float32", device="cpu"), []
    for line in (DATA / "gsm8k/test.jsonl").read_text().splitlines()[:QUESTIONS]:
        messages = [{"role": "user", "content": json.loads(line)["question"]}]
        [output] = generate(messages, max_new_tokens=NEW_TOKENS, do_sample=False)
        rows.append({"messages": messages, "reference": output["generated_text"][-1]["content"]})
    (file := folder / "answers.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    keys: dict[str, Any] = {"scoring": "answers", "max_new_tokens": NEW_TOKENS}
    shares = {name: scored(folder / name, SMOLLM2, file, each, **keys).quality.score for name, each in EXACT.items()}
    return [Target(f"GSM8K, {name}: outputs that are transformers'", share, ">=", 1) for name, share in shares.items()]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        finish(*piqa_targets(Path(temporary)), *gsm8k_targets(Path(temporary)))
