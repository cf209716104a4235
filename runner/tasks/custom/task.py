"""A model of the user's own. Its outputs are held against the baseline's, and scored where there are labels."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from runner.contracts.assignment import Model
from runner.contracts.backend import Session
from runner.contracts.shipped import Shipped
from runner.contracts.signature import Batch, Signature, Tensor
from runner.core.errors import UserError
from runner.core.files import digest_of_value
from runner.core.records import Notice
from runner.data import calibration_data
from runner.data.columns import Role
from runner.data.rows import open_rows
from runner.data.table import Row, Table
from runner.data.values import is_missing
from runner.spec.dataset import Columns, Dataset
from runner.spec.inputs import BATCH, SEQUENCE
from runner.tasks.common.arrays import Arrays, write_arrays
from runner.tasks.common.rows import refuse_keys, survey
from runner.tasks.common.scored import Example, Plan, Record, ScoredTask
from runner.tasks.common.scorers import Classes, Scorer
from runner.tasks.common.scripts import script_beside
from runner.tasks.custom.closeness import error_of, spreads_of
from runner.tasks.custom.graph import declared
from runner.tasks.custom.inputs import LABEL_NAMES, Settled, settle

DEFAULT_TOLERANCE = 0.05
_LABEL = Role("label", LABEL_NAMES, lambda _: False, required=False, is_label=True)
_TEXT_KEYS = ("max_length", "stride", "labels", "label_map", "unanswerable", "metrics")
_LONGEST_PROBE = 21


class _Unscored(Scorer):
    """Where only the user's own function knows what a label means."""

    metric, has_right_answers = Classes.metric, False

    def tally(self, label: Any, answer: Any) -> tuple[float, ...]:
        return (0,)

    def metrics(self) -> dict[str, float]:
        return {}


class Custom(ScoredTask):
    default_batch_size = 8
    write_features = staticmethod(write_arrays)
    _spreads: dict[str, float]

    @cached_property
    def _inputs(self) -> dict[str, Settled]:
        return {name: Settled(**facts) for name, facts in self.model.config["inputs"].items()}

    @cached_property
    def _batch_axes(self) -> dict[str, int | None]:
        shapes = {name: facts["shape"] for name, facts in self.model.config["outputs"].items()}
        return {name: shape.index(BATCH) if BATCH in shape else None for name, shape in shapes.items()}

    @cached_property
    def _fixed_rows(self) -> int | None:
        return next((rows for each in self._inputs.values() if isinstance(rows := each.shape[0], int)), None)

    @property
    def batch_size(self) -> int:
        """An output without a batch axis belongs to an example only if that ran alone."""
        return 1 if None in self._batch_axes.values() else self._fixed_rows or super().batch_size

    def describe(self) -> Model:
        context, model, job = self.context, self.model, self.context.job
        if model.config:
            raise UserError(f"{model.name} is a transformers model; remove `task`, or build it in a file.py:function")
        if job.source in ("function", "program"):
            inputs, config, folder = self._describe_module()
            built_digest = digest_of_value([folder.parent.name, config["calls"]])
            built = model.model_copy(update={"folder": str(folder), "built_digest": built_digest})
        else:
            told, outputs = declared(Path(str(job.model if job.source == "graph" else context.own_graph)))
            inputs, config, built = settle(job.inputs, told, self._table()), {"outputs": outputs}, model
        fixed = {rows for each in inputs.values() if (rows := each.shape[0]) != BATCH}
        if fixed and job.timing.seconds and len(fixed | set(job.timing.batch_size)) > 1:
            raise UserError(
                f"the inputs fix the batch at {max(fixed)}; set timing.batch_size to that, or export it anew"
            )
        config["inputs"] = {name: asdict(each) for name, each in inputs.items()}
        digest = digest_of_value([model.digest, built.built_digest, config])
        is_fixed = all(SEQUENCE not in each.shape for each in inputs.values())
        return built.model_copy(update={"config": config, "digest": digest, "is_fixed": is_fixed})

    def _describe_module(self) -> tuple[dict[str, Settled], Record, Path]:
        from runner.models.modules import Wrapped, build, save_once
        from runner.tasks.custom.module import Calls, outputs_of, own_lengths, told_by

        module, example = build(self.context.job)
        folder = save_once(self.context, module)
        told, is_positional = told_by(module, example, self.context.job.inputs)
        inputs = settle(self.context.job.inputs, told, self._table())
        by_position = list(inputs) if is_positional else []
        wrapped = Wrapped(module, by_position).float().eval()
        given = [*(each.length for each in inputs.values()), *self.context.job.timing.sequence_length]
        lengths = own_lengths(wrapped, inputs, next((each for each in given if isinstance(each, int)), 1))
        with Calls() as calls:
            outputs = outputs_of(wrapped, inputs, lengths)
        config = {"by_position": by_position, "outputs": outputs, "calls": calls.digest.hexdigest()}
        return inputs, config | {"own_lengths": lengths}, folder

    def _table(self) -> Table | None:
        """Whole, so that every part of the data gives the same inputs."""
        if not (dataset := self.context.job.dataset or calibration_data(self.context.job)):
            return None
        whole = dataset.model_copy(update={"columns": Columns(), "part": None, "limit": None})
        return open_rows(self.context, whole, (), labelled=False).table

    def signature(self) -> Signature:
        def tensors(side: str) -> Iterator[Tensor]:
            for name, facts in self.model.config[side].items():
                yield Tensor(
                    name, facts["dtype"], tuple(axis if isinstance(axis, str) else "" for axis in facts["shape"])
                )

        return Signature("", tuple(tensors("inputs")), tuple(tensors("outputs")))

    def synthetic(self, batch_size: int, sequence_length: int, *, padded: bool = False) -> Batch:
        """An export is traced and checked on very short rows. A module that cannot take those gets its own lengths."""
        random, rows = np.random.default_rng(self.context.job.seed), self._fixed_rows or batch_size
        own, timed = self.model.config.get("own_lengths"), self.context.job.timing.sequence_length
        if own and sequence_length <= _LONGEST_PROBE and sequence_length not in timed:
            sequence_length = own[sequence_length % len(own)]
        return {name: each.random(random, rows, sequence_length) for name, each in self._inputs.items()}

    def training_targets(self, batch: Batch) -> Batch:
        return {}

    def training_loss(self, forward: Callable[..., Any], tensors: dict[str, Any]) -> Any:
        """Any loss on all outputs takes the same backward pass through the model."""
        if not (outputs := [each for each in forward(**tensors).values() if each.requires_grad]):
            raise UserError("no output of the module has a gradient, so it cannot be trained; return its logits")
        return sum(output.float().square().mean() for output in outputs)

    def features(self, encoded: Path) -> Arrays:
        return Arrays(encoded)

    def scored_size(self, encoded: Path) -> tuple[int, int]:
        features = self.features(encoded)
        return min(self.batch_size, len(features)), max(map(self.length_of, features.of_each_shape()))

    def plan(self, dataset: Dataset, folder: Path, labelled: bool) -> Plan:
        refuse_keys(dataset, _TEXT_KEYS, "is not for a model of your own")
        further = {f"inputs.{name}": each.column or name for name, each in self._inputs.items()}
        rows = open_rows(self.context, dataset, (_LABEL,), labelled=labelled, further=further)
        logits = self._logits(survey(rows, "label", lambda cell: cell)) if "label" in rows.columns else None
        has_labels = "label" in rows.columns and bool(logits or dataset.score)
        if "label" in rows.columns and not has_labels:
            message = (
                f"`{rows.columns['label']}` is not scored, as it does not hold the class of one output's largest value"
            )
            self.context.warn(Notice(code="unused_labels", message=message, remedy="Name a function in dataset.score."))

        def example(row: Row) -> Example:
            arrays = {name: each.read(name, row[f"inputs.{name}"]) for name, each in self._inputs.items()}
            digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays.values())).hexdigest()[:12]
            label = np.asarray(row["label"]).tolist() if has_labels and not is_missing(row["label"]) else None
            return Example([f"({digest})"], label, [arrays], save=partial(_save, arrays))

        method = {"classes_from": logits} if logits else {"tolerance": dataset.tolerance or DEFAULT_TOLERANCE}
        if logits and dataset.tolerance:
            raise UserError(
                'with classes, answers agree if those do; remove dataset.tolerance, or set columns.label = ""'
            )
        return Plan(rows, has_labels, example, method)

    def _logits(self, labels: Iterator[Any]) -> str | None:
        """The one output that is a vector for each example, if every label is a place in it."""
        shapes = {
            name: facts["shape"] for name, facts in self.model.config["outputs"].items() if "float" in facts["dtype"]
        }
        vectors = {name: shape[1] for name, shape in shapes.items() if len(shape) == 2 and shape[0] == BATCH}
        given = [label for label in labels if not is_missing(label)]
        if len(vectors) != 1 or not given or not all(type(label) is int for label in given):
            return None
        [(name, width)] = vectors.items()
        return name if isinstance(width, int) and width > 1 and 0 <= min(given) <= max(given) < width else None

    def forward(self, encoded: Path, session: Session) -> Callable[[Batch], Batch]:
        def run(batch: Batch) -> Batch:
            count = len(next(iter(batch.values())))
            rows = self._fixed_rows or count
            outputs = session.run({name: np.resize(array, (rows, *array.shape[1:])) for name, array in batch.items()})
            for name, axis in self._batch_axes.items():
                if axis is not None and outputs[name].shape[axis : axis + 1] != (rows,):
                    if count > 1:
                        raise UserError(f"the output `{name}` has no row for each example; set dataset.batch_size = 1")
                    axis = None
                outputs[name] = np.asarray(outputs[name])[None] if axis is None else np.moveaxis(outputs[name], axis, 0)
            return outputs

        return run

    def prediction(self, details: Record, example: Record, windows: list[tuple[Batch, Batch]]) -> Record:
        [(_, outputs)] = windows
        file = str(_save(outputs, self.context.scratch / f"outputs-{example['row']}"))
        logits = details["method"].get("classes_from")
        return {"answer": int(outputs[logits].argmax()) if logits else file, "file": file}

    def for_own_score(self, prediction: Record) -> tuple[Any, Any]:
        """A sole output comes as an array, and several by their names."""
        outputs, label = _load(prediction["file"]), prediction["label"]
        return outputs if len(outputs) > 1 else next(iter(outputs.values())), np.array(label) if isinstance(
            label, list
        ) else label

    def scorer(self, details: Record) -> Scorer:
        return _ClassIds([]) if "classes_from" in details["method"] else _Unscored()

    def sameness(self, baseline: Iterator[Record]) -> Callable[[Any, Any], bool]:
        files, dataset = [prediction["file"] for prediction in baseline], self.context.job.dataset
        self._spreads, tolerance = (
            spreads_of(lambda: map(_load, files)),
            (dataset and dataset.tolerance) or DEFAULT_TOLERANCE,
        )
        return lambda ours, theirs: ours == theirs if isinstance(ours, int) else self._error(ours, theirs) <= tolerance

    def shares_names(self, ours: Record, theirs: Record) -> bool:
        return type(ours["answer"]) is type(theirs["answer"])

    def distances(self, ours: Record, theirs: Record) -> dict[str, float]:
        return {"output_error": self._error(ours["file"], theirs["file"])}

    def _error(self, ours: str, theirs: str) -> float:
        return error_of(_load(ours), _load(theirs), self._spreads)

    def show(self, example: Record, answer: Any) -> str:
        values = next(iter(_load(answer).values())) if isinstance(answer, str) and Path(answer).is_file() else answer
        return np.array2string(np.ravel(values) if np.ndim(values) else np.array(values), precision=4, threshold=6)

    def dataset_to_ship_from(self, folder: Path) -> Dataset:
        arrays = {self._inputs[name].column or name: array for name, array in self.synthetic(2, 32).items()}
        return self.context.job.dataset or Dataset(path=str(_save(arrays, folder / "sample")))

    def shipped(self, encoded: Path) -> Shipped:
        settings = {"inputs": {name: each.dtype for name, each in self._inputs.items()}}
        takes = ", ".join(f"`{name}` of {each.shape[1:]}" for name, each in self._inputs.items())
        usage = f"An input is an object of nested lists, or an `.npz` file, with {takes}. The answer holds the outputs."
        more = {"rows": self._fixed_rows or 1, "batch_axes": self._batch_axes}
        return Shipped(script_beside(__file__), settings=settings | more, usage=usage)

    def shipped_example(self, example: Example, prediction: Record) -> tuple[Any, Any]:
        return None, {name: array.tolist() for name, array in _load(prediction["file"]).items()}


class _ClassIds(Classes):
    def add(self, label: Any, answer: Any) -> None:
        super().add(None if label is None else str(label), str(answer))


def _save(arrays: Batch, path: Path) -> Path:
    np.savez(path := path.with_suffix(".npz"), allow_pickle=False, **arrays)
    return path


def _load(file: str) -> Batch:
    with np.load(file) as saved:
        return dict(saved)
