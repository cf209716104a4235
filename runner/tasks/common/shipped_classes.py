"""From a classifier's logits to its answer."""

from typing import Any

import numpy as np
from runtime import SETTINGS


def classify(logits: Any) -> dict[str, Any]:
    logits, names = logits.astype(np.float64), SETTINGS["labels"]
    if SETTINGS["reading"] == "number":
        return {"answer": logits.item()}
    if SETTINGS["reading"] == "several classes":
        return {"answer": sorted({name for name, logit in zip(names, logits, strict=True) if logit > 0})}
    if len(logits) == 1:  # It tells the second of two classes from the first.
        logits = np.array([0, logits.item()])
    weights = np.exp(logits - logits.max())
    return {"answer": names[logits.argmax()], "probability": float(1 / weights.sum())}
