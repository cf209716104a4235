"""The size of a classifier's images, and processed images on disk."""

import os
import zlib
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from runner.contracts.assignment import Model
from runner.contracts.context import Context, versions
from runner.contracts.signature import Array, Batch
from runner.core.errors import UserError
from runner.core.files import digest_of_file
from runner.tasks.common.features import Feature, Features
from runner.tasks.common.images import PIXELS, load_processor

_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_IMAGES, _INDEX = "images.bin", "images.npy"


def image_shape(context: Context) -> list[int]:
    """Channels, height and width: what the processor gives, or without one, what the config says."""
    model = context.model
    files = [digest_of_file(file) for name in _PROCESSOR_FILES if (file := Path(model.folder, name)).is_file()]
    if timm := model.config.get("pretrained_cfg"):
        return list(timm["input_size"])
    if not files:
        config = model.config.get("vision_config") or model.config
        size = config.get("image_size") or 224
        return [config.get("num_channels") or 3, *([size, size] if isinstance(size, int) else size)]
    key = {"model": model.digest, "processor": files, "code": model.trust_remote_code, **versions("transformers")}
    return list(context.cache.get("described", key, lambda _: {"shape": _processed_shape(model)}).details["shape"])


def _processed_shape(model: Model) -> list[int]:
    from PIL import Image

    process = load_processor(model)
    wide, tall = (process(Image.new("RGB", size)).shape for size in ((400, 300), (300, 400)))
    if wide != tall:
        raise UserError(
            f"the image processor of {model.name} gives images of several sizes, which cannot be batched; "
            "make it resize or crop to one height and width"
        )
    return list(wide)


@contextmanager
def write_images(folder: Path) -> Iterator[Callable[[Feature], None]]:
    """Each channel holds 256 values at most, so compression saves two thirds and loses nothing."""
    ends = array("q", [0])
    with (folder / _IMAGES).open("wb") as file:
        yield lambda feature: ends.append(
            ends[-1] + file.write(zlib.compress(np.asarray(feature[PIXELS]).tobytes(), 1))
        )
    np.save(folder / _INDEX, ends)


class Images(Features):
    """Reads what `write_images` wrote."""

    def __init__(self, folder: Path, model: Model) -> None:
        self._path, self._model, self._ends = folder / _IMAGES, model, np.load(folder / _INDEX)
        self.lengths = np.ones(len(self._ends) - 1, np.int64)

    def __getitem__(self, index: int) -> Batch:
        start, end = self._ends[index : index + 2].tolist()
        with self._path.open("rb", buffering=0) as file:
            content = zlib.decompress(os.pread(file.fileno(), end - start, start))
        return {PIXELS: np.frombuffer(content, np.float32).reshape(self._model.image_shape)}

    def batch(self, indices: Sequence[int] | Array) -> Batch:
        return {PIXELS: np.stack([self[index][PIXELS] for index in indices])}
