"""Runs the model on one example."""

from typing import Any

import numpy as np
from runtime import SETTINGS, run


def predict(example: str | dict[str, Any]) -> dict[str, Any]:
    arrays = dict(np.load(example)) if isinstance(example, str) else example
    batch = {name: np.asarray(arrays[name], dtype)[None] for name, dtype in SETTINGS["inputs"].items()}
    outputs = run({name: array.repeat(SETTINGS["rows"], axis=0) for name, array in batch.items()})
    axes = SETTINGS["batch_axes"]
    return {
        "answer": {
            name: (each if axes[name] is None else each.take(0, axes[name])).tolist() for name, each in outputs.items()
        }
    }
