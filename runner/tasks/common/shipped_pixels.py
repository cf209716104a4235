"""From an image's file to the model's input."""

from typing import Any

import numpy as np
from PIL import Image, ImageOps
from runtime import HERE, SETTINGS
from transformers import AutoImageProcessor

PROCESSOR = AutoImageProcessor.from_pretrained(HERE, **SETTINGS["processor"])


def pixels_of(file: str) -> tuple[dict[str, Any], tuple[int, int]]:
    """Also gives the width and the height of the image, once it is upright."""
    image = ImageOps.exif_transpose(Image.open(file))
    if image.mode.startswith("I;16"):  # Pillow would clip these at 255.
        image = Image.fromarray((np.asarray(image) // 256).astype(np.uint8))
    image = image.convert("RGB").convert(SETTINGS["mode"])
    planes = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    found = PROCESSOR(image) if SETTINGS["takes_images"] else PROCESSOR(planes, input_data_format="channels_first")
    return {"pixel_values": np.asarray(found["pixel_values"], np.float32)}, image.size
