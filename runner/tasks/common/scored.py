"""What the tasks share whose examples each get one answer, from one forward pass over each of their features."""

import hashlib
import json
import shutil
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from runner.contracts.backend import Session
from runner.contracts.signature import Batch, Tensor
from runner.contracts.task import EXAMPLES, Task
from runner.core.errors import UserError
from runner.core.metrics import Floats, Statistics
from runner.core.records import ChangedExample, Metric, Notice, Quality
from runner.data.evaluate_modules import with_further_metrics
from runner.data.rows import Rows
from runner.data.table import Row
from runner.spec.dataset import Dataset
from runner.tasks.common.changes import write_changes
from runner.tasks.common.features import Feature, Features, read_lines, write_features, write_lines
from runner.tasks.common.own_score import own_scores
from runner.tasks.common.rows import read_rows
from runner.tasks.common.scorers import Scorer
from runner.tasks.common.scripts import EXAMPLE_FILES

PREDICTIONS = "predictions.jsonl"
_DETAILS = "details.json"

Record = dict[str, Any]

_COUNTED = {
    "truncated": ("were longer than the model's input, and were cut", "Raise dataset.max_length if the model allows."),
    "unlabelled": (
        "have no label, or a mark such as -1 or n/a, and were left out",
        "If such a mark is a label, set dataset.no_label = [].",
    ),
    "empty": ("lack a text, and were left out", "Check dataset.columns, or remove those rows."),
}


@dataclass(frozen=True)
class Example:
    inputs: list[Any]  # One or two texts, or one list of words, as they are shown.
    label: Any  # None where there is none.
    features: list[Feature]
    truncated: bool = False
    group: str | None = None  # The examples of one group, such as a document's sentences, are not independent.
    raw: list[Any] | None = None  # Its texts, where `inputs` has them without the spaces around them.
    # Where `inputs` only name it: saves the raw input under this path with a suffix of its own, which it returns.
    save: Callable[[Path], Path] | None = None


@dataclass
class Plan:
    """What a task found out about the data, and how a row of it becomes an example."""

    rows: Rows
    labelled: bool
    example: Callable[[Row], Example | None]  # None for a row with no text. A ValueError says what is wrong with it.
    method: Record  # Goes into the report.
    details: Record = field(default_factory=dict)  # For `predict` and `score`. `outputs` names the logits, to ship.


class ScoredTask(Task):
    """A subclass gives `signature`, `plan`, `prediction` and `scorer`. The other methods have defaults."""

    default_batch_size = 16
    pad_left = False
    takes_own_score = True
    # False where answers that are just as good seldom are the same, as are two translations. Beside a score, there is
    # then no agreement, and changed answers are listed only if `lists_changes`.
    agreement_tells, lists_changes = True, False
    has_windows = True  # Whether an example's several features are windows over one text.
    write_features = staticmethod(write_features)

    @abstractmethod
    def plan(self, dataset: Dataset, folder: Path, labelled: bool) -> Plan:
        """Open the data, check it against the model, and say how its rows become examples."""

    @abstractmethod
    def prediction(self, details: Record, example: Record, windows: list[tuple[Batch, Batch]]) -> Record:
        """The `answer`, and whatever else `distances` needs, from each feature and its outputs."""

    @abstractmethod
    def scorer(self, details: Record) -> Scorer:
        """A new scorer for the answers."""

    def show(self, example: Record, answer: Any) -> str:
        """An answer or a label, for a person to read."""
        return str(answer)

    def module_inputs(self, details: Record, labels: list[Any], predictions: list[Record], features: Any) -> Record:
        """The keyword arguments for an `evaluate` module that declares these `features`."""
        return {"references": labels, "predictions": [prediction["answer"] for prediction in predictions]}

    def sameness(self, baseline: Iterator[Record]) -> Callable[[Any, Any], bool]:
        """The test of whether two answers agree."""
        return lambda ours, theirs: bool(ours == theirs)

    def shares_names(self, ours: Record, theirs: Record) -> bool:
        """Whether two predictions for one example name things alike, so that their answers can be compared."""
        return True

    def distances(self, ours: Record, theirs: Record) -> dict[str, float]:
        """How far one example's outputs lie from the baseline's. The report has the mean of each."""
        return {}

    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(Tensor(name, "int64", ("batch", "sequence")) for name in self.model.input_names)

    def encode(self, dataset: Dataset, folder: Path, *, labelled: bool = True) -> dict[str, Any]:
        if dataset.max_tokens:
            raise UserError("dataset.max_tokens is for text generation; use dataset.limit or dataset.max_length")
        plan = self.plan(dataset, folder, labelled)
        counts = self._write(read_rows(plan.rows, plan.example), plan, folder)
        if not counts["examples"]:
            raise UserError(
                f"{plan.rows.table.name} has no row with text in {plan.rows.columns}; check dataset.columns"
            )
        if labelled:
            self._warn_of(counts, plan)
        facts = plan.rows.facts({reason: counts[reason] for reason in ("unlabelled", "empty")})
        details = {"counts": counts, "labelled": plan.labelled, "method": facts | plan.method}
        (folder / _DETAILS).write_text(json.dumps(details | plan.details))
        return details

    def _write(self, examples: Iterable[tuple[int, Example | None]], plan: Plan, folder: Path) -> Counter[str]:
        counts = Counter(dict.fromkeys(("examples", "truncated", "unlabelled"), 0))
        with self.write_features(folder) as add_feature, write_lines(folder / EXAMPLES) as add_example:
            for number, example in examples:
                if not example or (plan.labelled and example.label is None):
                    counts["unlabelled" if example else "empty"] += 1
                    continue
                counts.update(examples=1, truncated=example.truncated)
                if len(example.features) > 1 and self.has_windows:
                    counts["windowed"] += 1
                for feature in example.features:
                    add_feature(feature)
                kept = {"row": number, "inputs": example.inputs, "label": example.label, "group": example.group}
                add_example(kept | {"features": len(example.features)})
        return counts

    def _warn_of(self, counts: Counter[str], plan: Plan) -> None:
        total = counts["examples"] + counts["unlabelled"] + counts["empty"]
        for code, (what, remedy) in _COUNTED.items():
            if counts[code]:
                message = f"{counts[code]} of {total} rows {what}"
                self.context.warn(Notice(code=code, message=message, remedy=remedy, figure=counts[code]))
        if not plan.labelled:
            message = f"{plan.rows.table.name} has no labels, so there is no score, only agreement with the baseline"
            self.context.warn(Notice(code="no_labels", message=message, remedy="Check dataset.split and columns."))

    def scoring_modules(self, encoded: Path) -> tuple[str, ...]:
        details = read_details(encoded)
        return self.scorer(details).libraries if details["labelled"] else ()

    def label_names(self, encoded: Path) -> list[str] | None:
        return read_details(encoded).get("outputs")

    def shipped_example(self, example: Example, prediction: Record) -> tuple[Any, Any] | None:
        """Its raw input and its answer, in the forms of the task's script. None if that cannot take it."""
        inputs = example.raw or example.inputs
        return inputs[0] if len(inputs) == 1 else inputs, prediction["answer"]

    def shipped_examples(self, session: Session, folder: Path, count: int) -> list[tuple[Any, Any]]:
        """The first examples take the very path that they took to be scored."""
        dataset, work = self.context.job.dataset, self.context.scratch / "first"
        assert dataset
        work.mkdir()
        plan = self.plan(dataset, work, labelled=True)
        usable = (pair for pair in read_rows(plan.rows, plan.example) if pair[1])
        first = list(islice((pair for pair in usable if pair[1].label is not None or not plan.labelled), count))
        self._write(first, plan, work)
        shutil.copyfile(self.context.encoded / _DETAILS, work / _DETAILS)
        self.predict(work, session)
        found = []
        for (row, example), prediction in zip(first, read_lines(self.context.scratch / PREDICTIONS), strict=True):
            if (pair := self.shipped_example(example, prediction)) and example.save:
                (folder / EXAMPLE_FILES).mkdir(exist_ok=True)
                pair = str(example.save(folder / EXAMPLE_FILES / str(row)).relative_to(folder)), pair[1]
            found += [pair] if pair else []
        return found

    def features(self, encoded: Path) -> Features:
        return Features(encoded, self.model, pad_left=self.pad_left)

    def scored_features(self, encoded: Path) -> Features:
        """Their batches go to `forward`, which may need more than the model's inputs."""
        return self.features(encoded)

    def rows(self, encoded: Path, batch_size: int) -> Iterator[Batch]:
        return self.features(encoded).shuffled(batch_size, self.context.job.seed)

    def scored_size(self, encoded: Path) -> tuple[int, int]:
        lengths = self.features(encoded).lengths
        return min(self.batch_size, len(lengths)), int(lengths.max())

    def forward(self, encoded: Path, session: Session) -> Callable[[Batch], Batch]:
        """The call that turns a batch of features into the outputs that `prediction` reads."""
        return session.run

    def predict(self, encoded: Path, session: Session) -> None:
        details, features = read_details(encoded), self.scored_features(encoded)
        progress = partial(self.context.progress, "scoring", total=len(features))
        progress(0)
        outputs = features.outputs(self.forward(encoded, session), self.batch_size, progress)
        paired = ((features[index], output) for index, output in enumerate(outputs))
        with write_lines(self.context.scratch / PREDICTIONS) as add:
            for example in read_lines(encoded / EXAMPLES):
                windows = list(islice(paired, example["features"]))
                numbers = (tensor for _, output in windows for tensor in output.values() if tensor.dtype.kind == "f")
                if not all(np.isfinite(tensor).all() for tensor in numbers):
                    raise UserError(
                        f"the model's output for row {example['row']} is NaN or infinite, so it has no score; "
                        "try a wider dtype, or quantize less"
                    )
                add({"row": example["row"], "label": example["label"], **self.prediction(details, example, windows)})

    def score(self, encoded: Path) -> Quality:
        details, scratch = read_details(encoded), self.context.scratch
        scorer, identity, groups = self.scorer(details), hashlib.sha256(), []
        for example, prediction in zip(read_lines(encoded / EXAMPLES), read_lines(scratch / PREDICTIONS), strict=True):
            identity.update(json.dumps([example["row"], example["inputs"]]).encode())
            groups.append(example.get("group") or example["row"])
            scorer.add(example["label"] if details["labelled"] else None, prediction["answer"])
        own = self._own_scores(details)
        metric, values = own or (scorer.metric, scorer.statistics(groups, self.context.job.seed))
        assert metric.formula, "a scorer's metric has a formula"
        statistics = Statistics(metric.formula, values, f"{metric.name} {identity.hexdigest()}")
        statistics.save(scratch)
        counts = details["counts"]
        fields = {"examples": counts.pop("examples"), "counts": counts, "classes": scorer.classes()}
        fields["method"] = details["method"] | {"batch_size": self.batch_size}
        if details["labelled"]:
            metrics = with_further_metrics(self.context, scorer.metrics(), partial(self._module_inputs, encoded))
            metrics |= {metric.name: statistics.score()} if own else {}
            fields |= {"metric": metric.name, "score": metrics[metric.name], "metrics": metrics}
            fields["declared_metrics"] = [metric]
            if notice := scorer.notice():
                self.context.warn(notice)
        is_telling = self.agreement_tells or not details["labelled"]
        if (baseline := self._comparable_baseline(statistics)) and (is_telling or self.lists_changes):
            fields |= self._compare(encoded, baseline, scorer)
            fields["agreement"] = (fields["examples"] - fields["changed"]) / fields["examples"] if is_telling else None
        return Quality(**fields | ({"gained": None, "lost": None} if own else {}))

    def for_own_score(self, prediction: Record) -> tuple[Any, Any]:
        """The answer and the label, as `dataset.score` gets them."""
        return prediction["answer"], prediction["label"]

    def _own_scores(self, details: Record) -> tuple[Metric, Floats] | None:
        if not (own := self.context.job.dataset and self.context.job.dataset.score):
            return None
        if not details["labelled"]:
            raise UserError("dataset.score needs labels, and the data has none; check dataset.columns, or remove it")
        predictions = read_lines(self.context.scratch / PREDICTIONS)
        return own_scores(own, ((each["row"], *self.for_own_score(each)) for each in predictions))

    def _module_inputs(self, encoded: Path, features: Any) -> Record:
        labels = [example["label"] for example in read_lines(encoded / EXAMPLES)]
        predictions = list(read_lines(self.context.scratch / PREDICTIONS))
        return self.module_inputs(read_details(encoded), labels, predictions, features)

    def _comparable_baseline(self, ours: Statistics) -> Path | None:
        """The baseline's predictions, if it answered the same examples in the same kind of way."""
        if not (folder := self.context.assignment.baseline_scratch):
            return None
        theirs, baseline = Statistics.load(Path(folder)), Path(folder, PREDICTIONS)
        if not theirs or theirs.identity != ours.identity:
            message = "the baseline's model has another task or read other rows, so quality is not compared with it"
            self.context.warn(Notice(code="not_paired", message=message, remedy="Compare models of one task."))
            return None
        if all(map(self.shares_names, read_lines(self.context.scratch / PREDICTIONS), read_lines(baseline))):
            return baseline
        message = "this model and the baseline's name or number their labels differently, so answers are not compared"
        remedy = "Name the data's labels in dataset.labels, and give both models' labels those names in label_map."
        self.context.warn(Notice(code="labels_differ", message=message, remedy=remedy))
        return None

    def _compare(self, encoded: Path, baseline: Path, scorer: Scorer) -> Record:
        same, distances = self.sameness(read_lines(baseline)), defaultdict(list)

        def changes() -> Iterator[tuple[ChangedExample, str]]:
            files = (encoded / EXAMPLES, self.context.scratch / PREDICTIONS, baseline)
            for example, ours, theirs in zip(*map(read_lines, files), strict=True):
                for name, distance in self.distances(ours, theirs).items():
                    distances[name].append(distance)
                if not same(ours["answer"], theirs["answer"]):
                    yield self._change(example, ours, theirs, scorer)

        fields = write_changes(self.context.scratch, changes())
        if not scorer.count or not scorer.has_right_answers:
            fields |= {"gained": None, "lost": None}
        return fields | {"against_baseline": {name: fmean(values) for name, values in distances.items()}}

    def _change(self, example: Record, ours: Record, theirs: Record, scorer: Scorer) -> tuple[ChangedExample, str]:
        label = example["label"]
        change = ChangedExample(
            row=example["row"],
            text=" | ".join(part if isinstance(part, str) else " ".join(part) for part in example["inputs"]),
            label=None if label is None else self.show(example, label),
            baseline=self.show(example, theirs["answer"]),
            candidate=self.show(example, ours["answer"]),
        )
        # Each side has the label in its own model's spelling.
        now, before = (label is not None and scorer.is_right(side["label"], side["answer"]) for side in (ours, theirs))
        return change, "changed" if now == before else "gained" if now else "lost"


def read_details(encoded: Path) -> Record:
    return dict(json.loads((encoded / _DETAILS).read_bytes()))
