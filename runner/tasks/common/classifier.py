"""What the classifiers of texts and of images share: logits that mean one class, several classes, or a number."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from runner.contracts.context import Context
from runner.contracts.signature import Batch
from runner.core.errors import UserError
from runner.data.columns import Role, is_prose
from runner.data.rows import Rows
from runner.data.table import fold
from runner.spec.dataset import Dataset
from runner.tasks.common import targets
from runner.tasks.common.binary import two_classes
from runner.tasks.common.labels import Labels, spelling
from runner.tasks.common.rows import survey
from runner.tasks.common.scored import Record, ScoredTask
from runner.tasks.common.scorers import Classes, Numbers, Scorer, Sets

LABEL = Role(
    "label",
    ("target", "class", "classes", "category", "sentiment", "polarity", "gold", "gold_label", "score", "rating"),
    lambda values: not is_prose(values),
    required=False,
    is_label=True,
)
# Two numbers agree if they differ by at most this share of the range of the baseline's answers.
_SAME_NUMBER = 0.01


class Classifier(ScoredTask):
    """A subclass gives `signature`, and a `plan` that calls `read_labels`."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        config = self.model.config
        self.width = len(config["id2label"])
        self.several = config.get("problem_type") == "multi_label_classification"
        self.regression = not self.several and (self.width == 1 or config.get("problem_type") == "regression")

    def training_targets(self, batch: Batch) -> Batch:
        random, count = np.random.default_rng(self.context.job.seed), len(next(iter(batch.values())))
        if self.several or self.regression:
            values = random.random((count, self.width), np.float32)
            return {"labels": values.round() if self.several else values}
        return {"labels": random.integers(self.width, size=count, dtype=np.int64)}

    def read_labels(
        self, rows: Rows, dataset: Dataset, labels: Labels, labelled: bool
    ) -> tuple[targets.Reader | None, Record, Record]:
        """What reads a row's label, if there are any, and the plan's method and details."""
        if self.regression and self.width > 1 and labelled:
            raise UserError(
                f"{self.model.name} predicts {self.width} numbers, and only one can be scored; remove [dataset]"
            )
        if binary := self._binary(rows, labels):
            classes, matched = binary
            has_labels = matched.keys() & set(survey(rows, "label", spelling))
            read = (lambda cell: matched.get(spelling(cell))) if has_labels else None
            return read, {"positive_label": classes[1]}, {"outputs": classes[1:], "classes": classes}
        if "label" not in rows.columns:
            read = None
        elif self.regression:
            read = targets.numbers(rows, dataset)
        else:
            read = targets.label_sets(rows, labels) if self.several else targets.single_labels(rows, labels)
        labels.warn_if_by_position(self.context)
        # The data's order says which of two classes is the positive one.
        order = [fold(name) for name in labels.class_names]
        classes = sorted(dict.fromkeys(labels.outputs), key=lambda name: [*order, fold(name)].index(fold(name)))
        return read, {}, {"outputs": labels.outputs, "classes": classes}

    def _binary(self, rows: Rows, labels: Labels) -> tuple[list[str], dict[str, str]] | None:
        """The two classes that a single output tells apart, unless the model or the labels call for another reading."""
        if self.width > 1 or "label" not in rows.columns or self.model.config.get("problem_type") == "regression":
            return None
        present = targets.spellings(rows)
        if self.several and (len(present) != 2 or present & {"", "0", "False", "[]", "[0]"}):
            return None  # A flag or a list, as for several outputs.
        return two_classes(present, labels)

    def prediction(self, details: Record, example: Record, windows: list[tuple[Batch, Batch]]) -> Record:
        logits, names = windows[0][1]["logits"].astype(np.float64), details["outputs"]
        if "positive_label" in details["method"]:
            logits, names = np.array([0.0, logits.item()]), details["classes"]  # Their softmax is its sigmoid.
        elif self.regression:
            return {"answer": logits.item()}
        elif self.several:
            return {"answer": sorted({name for name, logit in zip(names, logits, strict=True) if logit > 0})}
        shares, weights = dict.fromkeys(details["classes"], 0.0), np.exp(logits - logits.max())
        for name, share in zip(names, (weights / weights.sum()).tolist(), strict=True):
            shares[name] += share
        return {"answer": names[logits.argmax()], "shares": shares}

    def shipped_classes(self, details: Record) -> tuple[dict[str, Path], Record]:
        """The file and the settings with which a script reads the logits."""
        is_binary = "positive_label" in details["method"]
        reading = "number" if self.regression else "several classes" if self.several else "one class"
        settings = {
            "reading": "one class" if is_binary else reading,
            "labels": details["classes" if is_binary else "outputs"],
        }
        return {"classes.py": Path(__file__).with_name("shipped_classes.py")}, settings

    def scorer(self, details: Record) -> Scorer:
        if "positive_label" in details["method"] or not (self.regression or self.several):
            return Classes(details["classes"])
        return Numbers() if self.regression else Sets()

    def show(self, example: Record, answer: Any) -> str:
        return answer if isinstance(answer, str) else ", ".join(answer) if self.several else f"{answer:.6g}"

    def sameness(self, baseline: Iterator[Record]) -> Callable[[Any, Any], bool]:
        numbers = np.fromiter((record["answer"] for record in baseline if isinstance(record["answer"], float)), float)
        if not len(numbers):
            return lambda ours, theirs: _folded(ours) == _folded(theirs)  # Two models may differ in case.
        tolerance = _SAME_NUMBER * np.ptp(numbers)
        return lambda ours, theirs: bool(np.isclose(ours, theirs, rtol=1e-4, atol=tolerance))

    def shares_names(self, ours: Record, theirs: Record) -> bool:
        if isinstance(ours["answer"], float):
            return True
        if ours["label"] is not None and theirs["label"] is not None:
            return _folded(ours["label"]) == _folded(theirs["label"])
        return self.several or not _folded(list(ours["shares"])).isdisjoint(_folded(list(theirs["shares"])))

    def distances(self, ours: Record, theirs: Record) -> dict[str, float]:
        if isinstance(ours["answer"], float):
            return {"mae": abs(ours["answer"] - theirs["answer"])}
        if "shares" not in ours:
            return {}
        own, other = ours["shares"], theirs["shares"]
        if own.keys() != other.keys():  # Two models may differ in case.
            own, other = ({fold(name): share for name, share in side.items()} for side in (own, other))
        if own.keys() != other.keys():
            return {}
        wanted, found = np.array([(share, own[name]) for name, share in other.items()]).T + 1e-300
        return {"kl_divergence": max(0.0, float(wanted @ np.log(wanted / found)))}

    def module_inputs(self, details: Record, labels: list[Any], predictions: list[Record], features: Any) -> Record:
        classes = details["classes"]

        def converted(value: Any, key: str) -> Any:
            if isinstance(value, list):
                return [int(name in value) for name in classes]
            as_it_is = isinstance(value, float) or getattr(features[key], "dtype", "") == "string"
            return value if as_it_is else classes.index(value)

        references = [converted(label, "references") for label in labels]
        if "prediction_scores" in features:  # As ROC AUC takes.
            shares = np.array([list(prediction["shares"].values()) for prediction in predictions])
            return {"references": references, "prediction_scores": shares[:, 1] if len(classes) == 2 else shares}
        answers = [converted(prediction["answer"], "predictions") for prediction in predictions]
        return {"references": references, "predictions": answers}


def _folded(answer: str | list[str]) -> set[str]:
    return set(map(fold, [answer] if isinstance(answer, str) else answer))
