"""What the tasks on images share: the model's processor, in the worker and in a script."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from runner.contracts.assignment import Model
from runner.contracts.shipped import Shipped
from runner.contracts.signature import Array
from runner.core.errors import UserError

PIXELS = "pixel_values"


def load_processor(model: Model, **options: Any) -> Callable[[Any], Array]:
    """Turns an RGB image into one row of the model's input."""
    from transformers import AutoImageProcessor

    settings = _settings(model, options)
    try:
        processor = AutoImageProcessor.from_pretrained(model.folder, **settings["processor"])
    except (OSError, ValueError, TypeError, ImportError) as error:
        raise UserError(
            f"the image processor of {model.name} does not load ({str(error).strip()[:200]}); "
            "save it beside the model with `processor.save_pretrained`"
        ) from error

    def process(image: Any) -> Array:
        image = image.convert(settings["mode"])
        if settings["takes_images"]:
            return np.asarray(processor(image)[PIXELS][0], np.float32)
        # Left to guess, it would take the rows of an image that is 1 or 3 pixels high for its channels.
        given = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
        return np.asarray(processor(given, input_data_format="channels_first")[PIXELS][0], np.float32)

    return process


def image_script(model: Model, files: dict[str, Path], settings: dict[str, Any], usage: str, **options: Any) -> Shipped:
    """For a script that imports `pixels`."""
    files = files | {"pixels.py": Path(__file__).with_name("shipped_pixels.py")}
    needed = ("transformers", "pillow", *(("timm", "torch", "torchvision") if _is_timm(model) else ()))
    return Shipped(files, settings=_settings(model, options) | settings, requirements=needed, usage=usage)


def save_image(image: Any, path: Path) -> Path:
    image.save(path := path.with_suffix(".png"))
    return path


def sample_image(seed: int) -> Any:
    """Smooth blots of colour."""
    from PIL import Image

    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(6, 8, 3), dtype=np.uint8)).resize((320, 240))


def _settings(model: Model, options: dict[str, Any]) -> dict[str, Any]:
    # torchvision resizes a little differently, so a score would depend on whether it is installed.
    own = {} if _is_timm(model) else {"backend": "pil"}
    return {
        "processor": own | {"trust_remote_code": model.trust_remote_code} | options,
        "mode": "L" if model.config.get("num_channels") == 1 else "RGB",
        "takes_images": _is_timm(model),
    }


def _is_timm(model: Model) -> bool:
    return "pretrained_cfg" in model.config
