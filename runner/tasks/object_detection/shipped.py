"""Finds the objects in an image."""

from typing import Any

import numpy as np
from pixels import pixels_of
from runtime import SETTINGS, run

LEAST_SCORE = 0.5  # The mAP counts all, however unsure.


def predict(file: str) -> dict[str, Any]:
    batch, size = pixels_of(file)
    outputs, labels = run(batch), SETTINGS["labels"]
    logits, boxes = outputs["logits"][0].astype(np.float64), outputs["pred_boxes"][0] * np.tile(size, 2)
    has_background = logits.shape[1] > len(labels)
    scores = np.exp(
        logits - (np.logaddexp.reduce(logits, 1, keepdims=True) if has_background else np.logaddexp(0, logits))
    )
    found = []
    for place, kind in np.argwhere(scores[:, : len(labels)] > LEAST_SCORE):
        x, y, width, height = boxes[place].tolist()
        box = [x - width / 2, y - height / 2, width, height]
        found.append({"class": labels[kind], "score": float(scores[place, kind]), "box": box})
    return {"answer": sorted(found, key=lambda each: (each["class"], each["box"][0]))}
