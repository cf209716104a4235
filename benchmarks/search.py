"""Retrieval over 100,000 documents, against sentence-transformers' evaluator. Each whole command is timed.

The model is MiniLM's first layer alone, so that embedding does not hide the search. The texts mix SciFact's words.
"""

import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from huggingface_hub import snapshot_download

from benchmarks.common import DATA, Target, finish, peer_python
from runner.results.store import find_reports, load_report

DOCUMENTS, QUERIES = 100_000, 5000
SPEC = """
model = "./model"
task = "text-retrieval"
device = "cpu"
dataset = { path = "data" }
timing = { seconds = 0 }
experiment = [{ backend = "pytorch" }]
"""
PEER = """
import json
from pathlib import Path
from sentence_transformers import SentenceTransformer
from sentence_transformers.evaluation import InformationRetrievalEvaluator

queries, corpus = (
    {row["_id"]: row["text"] for row in map(json.loads, open(f"data/{name}.jsonl"))} for name in ("queries", "corpus")
)
relevant = {line.split()[0]: {line.split()[1]} for line in list(open("data/qrels/test.tsv"))[1:]}
scores = InformationRetrievalEvaluator(queries, corpus, relevant)(SentenceTransformer("./model", device="cpu"))
Path("theirs.txt").write_text(str(scores["cosine_ndcg@10"]))
"""


def write_inputs(folder: Path) -> None:
    source = snapshot_download(
        "sentence-transformers/all-MiniLM-L6-v2", allow_patterns=["*.json", "*.txt", "*.safetensors"]
    )
    config = shutil.copytree(source, folder / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 1}))
    words = sorted({word for word in (DATA / "scifact/corpus.jsonl").read_text().split() if word.isalpha()})
    draw = random.Random(0)
    texts = {"corpus": [draw.choices(words, k=draw.randint(6, 14)) for _ in range(DOCUMENTS)]}
    texts["queries"] = [draw.sample(text, 3) for text in texts["corpus"][:QUERIES]]
    (folder / "data/qrels").mkdir(parents=True)
    for name, own in texts.items():
        rows = (json.dumps({"_id": f"{name[0]}{n}", "text": " ".join(text)}) + "\n" for n, text in enumerate(own))
        (folder / f"data/{name}.jsonl").write_text("".join(rows))
    judged = "".join(f"q{n}\tc{n}\t1\n" for n in range(QUERIES))
    (folder / "data/qrels/test.tsv").write_text(f"query-id\tcorpus-id\tscore\n{judged}")
    (folder / "spec.toml").write_text(SPEC)


def measure(folder: Path, *command: object) -> tuple[float, float]:
    """Its seconds, and the most MB that any of its processes held."""
    start, peak = time.monotonic(), 0
    process = psutil.Popen(list(map(str, command)), cwd=folder, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        for each in psutil.process_iter(["memory_info", "cwd"]):
            peak = max(peak, each.info["memory_info"].rss) if each.info["cwd"] == str(folder) else peak
        time.sleep(0.2)
    if process.returncode:
        sys.exit(f"{command[0]} failed")
    return time.monotonic() - start, peak / 1e6


def main() -> None:
    peer = peer_python("sentence-transformers", "sentence-transformers")
    with tempfile.TemporaryDirectory() as name:
        write_inputs(folder := Path(name))
        our_s, our_mb = measure(folder, sys.executable, "-m", "runner", "run", "spec.toml", "--launcher", "process")
        their_s, their_mb = measure(folder, peer, "-c", PEER)
        [ours] = (load_report(path).quality.score for path in find_reports(folder / "results"))
        theirs = float((folder / "theirs.txt").read_text())
    finish(
        Target(f"their {their_s:.0f} s over our {our_s:.0f} s", their_s / our_s, ">=", 1),
        Target(
            f"our {our_mb:.0f} MB (theirs: {their_mb:.0f}) over all scores'",
            our_mb / (QUERIES * DOCUMENTS * 4e-6),
            "<",
            1,
        ),
        Target(f"our nDCG@10 of {ours:.6f}, off theirs by", abs(ours - theirs), "<=", 1e-3),
    )


if __name__ == "__main__":
    main()
