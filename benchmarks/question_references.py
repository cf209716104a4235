"""SmolLM2 on PIQA gives the reference accuracy, and on GSM8K it writes what transformers writes. Takes minutes."""

import json
import tempfile
from pathlib import Path

from benchmarks.common import DATA, Target, finish, run_spec

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PIQA_ACCURACY = 0.65  # On the first 200 rows.
PIQA = f"""
path = "{DATA / "piqa"}"
limit = 200
scoring = "choices"
prompt = "Question: {{goal}}\\nAnswer:"
choices = ["sol1", "sol2"]
"""
QUESTIONS, NEW_TOKENS = 4, 32


def scores(dataset: str) -> dict[str, float]:
    experiments = 'experiment = [{ backend = "pytorch", align_weights = true }, { backend = "onnxruntime" }]'
    spec = f'model = "{MODEL}"\ndevice = "cpu"\ntiming.seconds = 0\n{experiments}\n[dataset]\n{dataset}'
    return {name: report.quality.score for name, report in run_spec(spec).items()}


def write_what_transformers_answers(file: Path) -> None:
    from transformers import pipeline

    generate, rows = pipeline("text-generation", MODEL, dtype="float32", device="cpu"), []
    for line in (DATA / "gsm8k/test.jsonl").read_text().splitlines()[:QUESTIONS]:
        messages = [{"role": "user", "content": json.loads(line)["question"]}]
        [output] = generate(messages, max_new_tokens=NEW_TOKENS, do_sample=False)
        rows.append({"messages": messages, "reference": output["generated_text"][-1]["content"]})
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    targets = [
        Target(f"PIQA, {name}: accuracy {score:.4f}, off by", abs(score - PIQA_ACCURACY), "<", 1e-6)
        for name, score in scores(PIQA).items()
    ]
    with tempfile.TemporaryDirectory() as folder:
        write_what_transformers_answers(file := Path(folder, "answers.jsonl"))
        same = scores(f'path = "{file}"\nscoring = "answers"\nmax_new_tokens = {NEW_TOKENS}')
    targets += [
        Target(f"GSM8K, {name}: outputs that are transformers'", share, ">=", 1) for name, share in same.items()
    ]
    finish(*targets)
