"""Both backends reproduce independently computed scores to four decimals. Takes minutes; name datasets to run some."""

import sys

from benchmarks.common import DATA, SST2, Target, finish, run_spec

# The model, the rows, and the scores.
REFERENCES = {
    "sst2": (SST2, 872, {"accuracy": 0.910550, "f1": 0.913717}),
    "conll2003": ("dslim/bert-base-NER", 500, {"f1": 0.973311, "precision": 0.972758, "recall": 0.973864}),
    "squad_long": ("distilbert/distilbert-base-cased-distilled-squad", 200, {"f1": 0.883041, "exact_match": 0.795}),
    "mnli": ("facebook/bart-large-mnli", 60, {"accuracy": 0.90}),
}

SPEC = """
model = "{model}"
device = "cpu"
dataset = {{ path = "{path}", split = "validation", limit = {rows} }}
timing = {{ seconds = 0 }}
experiment = [{{ backend = "pytorch" }}, {{ backend = "onnxruntime" }}]
"""


def errors(name: str) -> list[Target]:
    model, rows, scores = REFERENCES[name]
    targets = []
    for backend, report in run_spec(SPEC.format(model=model, path=DATA / name, rows=rows)).items():
        assert report.quality and report.quality.examples == rows
        for metric, reference in scores.items():
            found = report.quality.metrics[metric]
            targets.append(
                Target(f"{name}, {backend}, {metric} {found:.6f}, off by", abs(found - reference), "<", 5e-5)
            )
    return targets


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(REFERENCES):
        sys.exit(f"there is no reference for {min(unknown)}; choose from {', '.join(REFERENCES)}")
    finish(*(target for name in sys.argv[1:] or REFERENCES for target in errors(name)))
