"""Image classification: the model's processor turns each image into pixels."""

import hashlib
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from runner.contracts.assignment import Model
from runner.contracts.shipped import Shipped
from runner.contracts.signature import Batch, Signature, Tensor
from runner.core.files import digest_of_value
from runner.data.columns import Role
from runner.data.images import is_image, open_image
from runner.data.rows import open_rows
from runner.data.table import Row
from runner.spec.dataset import Dataset
from runner.tasks.common.classifier import LABEL, Classifier
from runner.tasks.common.features import Features
from runner.tasks.common.images import PIXELS, image_script, load_processor, sample_image, save_image
from runner.tasks.common.rows import refuse_keys
from runner.tasks.common.scored import Example, Plan, read_details
from runner.tasks.common.scripts import script_beside
from runner.tasks.image_classification.pixels import Images, image_shape, write_images
from runner.tasks.image_classification.synonyms import SynonymLabels

_IMAGE = Role("image", ("img", "picture", "photo", "jpg", "png"), lambda values: all(map(is_image, values)))
_LABEL = replace(LABEL, also_called=(*LABEL.also_called, "fine_label", "cls"))


class ImageClassification(Classifier):
    default_batch_size = 8
    write_features = staticmethod(write_images)

    def describe(self) -> Model:
        """Adds the image's shape. A model with no weights is known by its config alone, so its digest takes it in."""
        model, shape = self.model, image_shape(self.context)
        return model.model_copy(update={"image_shape": shape, "digest": digest_of_value([model.digest, shape])})

    def signature(self) -> Signature:
        inputs, outputs = (Tensor(name, "float32", ("batch",)) for name in (PIXELS, "logits"))
        return Signature("AutoModelForImageClassification", (inputs,), (outputs,))

    def synthetic(self, batch_size: int, sequence_length: int, *, padded: bool = False) -> Batch:
        random = np.random.default_rng(self.context.job.seed)
        return {PIXELS: random.standard_normal((batch_size, *self.model.image_shape), np.float32)}

    def features(self, encoded: Path) -> Features:
        return Images(encoded, self.model)

    def plan(self, dataset: Dataset, folder: Path, labelled: bool) -> Plan:
        refuse_keys(dataset, ("max_length", "stride"), "is for texts, and the model's processor sizes the images")
        rows = open_rows(self.context, dataset, (_IMAGE, _LABEL), layout="images", labelled=labelled)
        labels = SynonymLabels(self.model, dataset, rows.class_names("label"))
        read, method, details = self.read_labels(rows, dataset, labels, labelled)
        process = load_processor(self.model)

        def example(row: Row) -> Example:
            name, image = open_image(row["image"])
            # Examples are told apart by their inputs, and many images have no name of their own.
            described = f"{name} ({hashlib.sha256(image.tobytes()).hexdigest()[:12]})"
            label = read(row["label"]) if read else None
            return Example([described], label, [{PIXELS: process(image)}], save=partial(save_image, image))

        return Plan(rows, bool(read), example, {"image_shape": self.model.image_shape} | method, details)

    def dataset_to_ship_from(self, folder: Path) -> Dataset:
        return self.context.job.dataset or Dataset(path=str(save_image(sample_image(0), folder / "sample").parent))

    def shipped(self, encoded: Path) -> Shipped:
        files, settings = self.shipped_classes(read_details(encoded))
        usage = "An input is the path of an image. Its answer is a class, a list of classes or a number."
        return image_script(self.model, script_beside(__file__) | files, settings, usage)
