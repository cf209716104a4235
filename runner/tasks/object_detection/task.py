"""Object detection by models like DETR, which give a class and a box for each of a fixed number of queries."""

import hashlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from runner.contracts.assignment import Model
from runner.contracts.backend import Session
from runner.contracts.context import versions
from runner.contracts.shipped import Shipped
from runner.contracts.signature import Batch, Signature, Tensor
from runner.core.errors import UserError
from runner.core.files import digest_of_value
from runner.data.coco import read_coco
from runner.data.columns import Role
from runner.data.images import open_image
from runner.data.rows import Rows, open_rows
from runner.data.table import Row, fold, listing
from runner.models.snapshots import read_settings
from runner.spec.dataset import Dataset
from runner.tasks.common.arrays import Arrays, write_arrays
from runner.tasks.common.images import PIXELS, image_script, load_processor, sample_image, save_image
from runner.tasks.common.rows import refuse_keys
from runner.tasks.common.scored import Example, Plan, Record, ScoredTask, read_details
from runner.tasks.common.scorers import Scorer
from runner.tasks.common.scripts import script_beside
from runner.tasks.object_detection.precision import MeanAveragePrecision, Objects

_ROLES = (Role("image", (), any), Role("objects", (), any, required=False, is_label=True))
_MOST_OBJECTS = 100  # COCO's limit for an image.
_SURE = 0.5  # Objects above this score are shown, and compared where there are no labels.
_SAME_BOX = 0.1  # Two boxes then agree within this share of their size.
_TIMED_IMAGE = (640, 480)


class ObjectDetection(ScoredTask):
    """Images keep their proportions, and none is padded."""

    default_batch_size = 1
    write_features = staticmethod(write_arrays)
    agreement_tells = False

    @property
    def _processor_options(self) -> dict[str, Any]:
        size = dataset.image_size if (dataset := self.context.job.dataset) else None
        return {"size": {"shortest_edge": min(size), "longest_edge": max(size)}} if size else {}

    def describe(self) -> Model:
        def measure(_: Path) -> dict[str, Any]:
            process = load_processor(model, **options)
            return {
                "shapes": [process(sample_image(0).resize(size)).shape for size in (_TIMED_IMAGE, _TIMED_IMAGE[::-1])]
            }

        model, options = self.model, self._processor_options
        if (settings := read_settings(Path(model.folder, "preprocessor_config.json"))).get("pad_size"):
            raise UserError(
                f"the processor of {model.name} pads images, which moves their boxes; remove its `pad_size`"
            )
        key = {"model": model.digest, "processor": [settings, options], **versions("transformers")}
        wide, tall = self.context.cache.get("described", key, measure).details["shapes"]
        config, digest = model.config | {"sizes_vary": wide != tall}, digest_of_value([model.digest, wide])
        return model.model_copy(update={"image_shape": wide, "digest": digest, "config": config})

    def signature(self) -> Signature:
        axes = ("batch", "", "height", "width") if self.model.config["sizes_vary"] else ("batch",)
        outputs = tuple(Tensor(name, "float32", ("batch",)) for name in ("logits", "pred_boxes"))
        return Signature("AutoModelForObjectDetection", (Tensor(PIXELS, "float32", axes),), outputs)

    def synthetic(self, batch_size: int, sequence_length: int, *, padded: bool = False) -> Batch:
        """Only the checks of an export give a length, and get smaller images of unlike sizes."""
        channels, height, width = self.model.image_shape
        if sequence_length > 1 and self.model.config["sizes_vary"]:
            height, width = 96 + 7 * (sequence_length % 40), 300 - 5 * (sequence_length % 40)
        random = np.random.default_rng(self.context.job.seed)
        return {PIXELS: random.standard_normal((batch_size, channels, height, width), np.float32)}

    def features(self, encoded: Path) -> Arrays:
        return Arrays(encoded)

    def scored_size(self, encoded: Path) -> tuple[int, int]:
        return self.batch_size, 1

    def plan(self, dataset: Dataset, folder: Path, labelled: bool) -> Plan:
        refuse_keys(dataset, ("max_length", "stride", "labels", "unanswerable", "metrics"), "is not for detection")
        rows = open_rows(self.context, dataset, _ROLES, labelled=labelled, read=read_coco)
        present = {each["class"] for row in rows.table.rows() for each in row["objects"]} if labelled else set()
        names, process = self._names(dataset, rows, present), load_processor(self.model, **self._processor_options)

        def example(row: Row) -> Example:
            name, image = open_image(row["image"])
            if None not in (stated := row["image"]["size"]) and list(image.size) != [float(size) for size in stated]:
                raise ValueError(
                    f"{name} is {list(image.size)} once upright, but its boxes are for {stated}; correct one"
                )
            _check_boxes(objects := row.get("objects") or [], name, image.size)
            described = f"{name} ({hashlib.sha256(image.tobytes()).hexdigest()[:12]})"
            feature = {PIXELS: process(image), "size": np.array(image.size)}
            return Example([described], objects if present else None, [feature], save=partial(save_image, image))

        return Plan(rows, bool(present), example, {"image_shape": self.model.image_shape}, {"outputs": names})

    def _names(self, dataset: Dataset, rows: Rows, present: set[str]) -> list[str]:
        """The data's name for each of the model's classes. Ids would not do: COCO's have gaps, and models' may not."""
        labels = self.model.config["id2label"]
        renamed = {fold(own): name for own, name in dataset.label_map.items()}
        if stray := renamed.keys() - set(map(fold, labels.values())):
            raise UserError(f"dataset.label_map names `{min(stray)}`, which is no label of the model; correct it")
        of_data = {fold(name): name for name in (*rows.table.class_names["objects"], *present)}
        if len(set(map(fold, present))) < len(present):
            raise UserError(f"two categories of {rows.table.name} differ only in their spelling; merge or rename them")
        own = [labels.get(str(place), "N/A") for place in range(1 + max(map(int, labels)))]
        names = [of_data.get(fold(name), name) for name in (renamed.get(fold(name), name) for name in own)]
        if unknown := sorted(present.difference(names)):
            raise UserError(
                f"{self.model.name} has no class {listing(unknown)}; in dataset.label_map, give the data's name for "
                "each of its labels that means one, or remove those annotations"
            )
        return names

    def rows(self, encoded: Path, batch_size: int) -> Iterator[Batch]:
        return ({PIXELS: batch[PIXELS]} for batch in super().rows(encoded, batch_size))

    def forward(self, encoded: Path, session: Session) -> Callable[[Batch], Batch]:
        return lambda batch: session.run({PIXELS: batch[PIXELS]})

    def prediction(self, details: Record, example: Record, windows: list[tuple[Batch, Batch]]) -> Record:
        """With a class for the background, each query gives its best class. Without, any may count, as in RT-DETR."""
        [(feature, outputs)], names = windows, details["outputs"]
        logits, boxes = outputs["logits"].astype(np.float64), outputs["pred_boxes"] * np.tile(feature["size"], 2)
        if logits.shape[1] > len(names):
            scores = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))[:, : len(names)]
            scores *= scores == scores.max(axis=1, keepdims=True)
        else:
            scores = np.exp(-np.logaddexp(0, -logits))
        best = zip(
            *np.unravel_index(np.argsort(-scores, axis=None, kind="stable")[:_MOST_OBJECTS], scores.shape), strict=True
        )
        boxes[:, :2] -= boxes[:, 2:] / 2
        found = [
            {"class": names[kind], "score": float(scores[at, kind]), "box": boxes[at].tolist()} for at, kind in best
        ]
        return {"answer": [each for each in found if each["score"] > 0]}

    def scorer(self, details: Record) -> Scorer:
        return MeanAveragePrecision()

    def sameness(self, baseline: Iterator[Record]) -> Callable[[Any, Any], bool]:
        def same(ours: Objects, theirs: Objects) -> bool:
            first, second = _sure(ours), _sure(theirs)
            if [each["class"] for each in first] != [each["class"] for each in second]:
                return False
            pairs = ((one["box"], other["box"]) for one, other in zip(first, second, strict=True))
            return all(np.allclose(one, other, 0, _SAME_BOX * max(other[2:])) for one, other in pairs)

        return same

    def show(self, example: Record, answer: Objects) -> str:
        return ", ".join(f"{each['class']} at {list(map(round, each['box']))}" for each in _sure(answer)) or "(none)"

    def dataset_to_ship_from(self, folder: Path) -> Dataset:
        save_image(sample_image(0), folder / "sample")
        (file := folder / "sample.json").write_text(
            '{"images": [{"id": 1, "file_name": "sample.png"}], "categories": []}'
        )
        return self.context.job.dataset or Dataset(path=str(file))

    def shipped(self, encoded: Path) -> Shipped:
        usage = (
            "An input is the path of an image. The answer has its objects with a score above 0.5, "
            "each with a box of x, y, width and height in pixels."
        )
        settings = {"labels": read_details(encoded)["outputs"]}
        return image_script(self.model, script_beside(__file__), settings, usage, **self._processor_options)

    def shipped_example(self, example: Example, prediction: Record) -> tuple[Any, Any]:
        return None, _sure(prediction["answer"])


def _sure(objects: Objects) -> Objects:
    return sorted(
        (each for each in objects if each.get("score", 1) > _SURE), key=lambda each: (each["class"], each["box"][0])
    )


def _check_boxes(objects: Objects, name: str, size: tuple[int, int]) -> None:
    """Other tools write corners, or shares of the image, and either would only give a low score."""
    boxes = np.array([each["box"] for each in objects]).reshape(-1, 4)
    if len(boxes) and boxes.max() < 2 < min(size):
        raise ValueError(f"the boxes of {name} are shares of the image; give x, y, width and height in pixels")
    if (boxes[:, :2] + boxes[:, 2:] > 1.1 * np.array(size) + 2).any():
        raise ValueError(f"a box of {name} reaches far beyond it; give x, y, width and height, and not corners")
