"""Classifies an image."""

from typing import Any

from classes import classify
from pixels import pixels_of
from runtime import run


def predict(file: str) -> dict[str, Any]:
    return dict(classify(run(pixels_of(file)[0])["logits"][0]))
