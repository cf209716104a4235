"""ONNX Runtime generates PyTorch's greedy tokens, and both reproduce WikiText-2's perplexity. Takes minutes."""

import tempfile
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer

from benchmarks.common import DATA, Target, finish, run_spec
from tests.support.contexts import context_for
from tests.support.decoders import session_for

MODELS = ("distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")
PROMPTS = ["The old bridge over the river was closed last winter, because", "Water boils at", "Three things to pack:"]
NEW_TOKENS = 24
# distilgpt2 on the first 4,096 tokens of the test split, in windows of 1,024, by stride.
PERPLEXITIES = {1024: 41.2564, 512: 37.1825}

SPEC = """
model = "distilbert/distilgpt2"
device = "cpu"
dataset = {{ path = "{path}", split = "test", max_tokens = 4096, stride = {stride} }}
timing = {{ seconds = 0 }}
experiment = [{{ backend = "pytorch" }}, {{ backend = "onnxruntime" }}]
"""


def differing_tokens(model: str, scratch: Path) -> list[Target]:
    tokenizer = AutoTokenizer.from_pretrained(model, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    cases = {"one row": PROMPTS[:1], "left-padded": PROMPTS}
    batches = [dict(tokenizer(prompts, padding=True, return_tensors="np")) for prompts in cases.values()]
    generated = []
    for backend in ("pytorch", "onnxruntime"):
        session = session_for(context_for(scratch, {"backend": backend}, model=model))
        generated.append([session.bind_generate(batch, NEW_TOKENS)(lambda: None) for batch in batches])
    return [
        Target(f"{model}, {case}: tokens that differ, of {ours.size}", int(np.sum(ours != theirs)), "<=", 0)
        for case, theirs, ours in zip(cases, *generated, strict=True)
    ]


def perplexity_errors(stride: int) -> list[Target]:
    reports = run_spec(SPEC.format(path=DATA / "wikitext2", stride=stride))
    scores = {backend: report.quality.score for backend, report in reports.items()}
    return [
        Target(
            f"stride {stride}, {backend}: perplexity {score:.4f}, off by", abs(score - PERPLEXITIES[stride]), "<", 1e-3
        )
        for backend, score in scores.items()
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        targets = [target for model in MODELS for target in differing_tokens(model, Path(folder))]
    finish(*targets, *(target for stride in PERPLEXITIES for target in perplexity_errors(stride)))
