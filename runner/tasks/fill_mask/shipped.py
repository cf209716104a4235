"""Gives the likeliest token for each mask in a text."""

from typing import Any

import numpy as np
from runtime import SETTINGS, run
from tokens import TOKENIZER, as_batch


def predict(given: str | dict[str, Any]) -> dict[str, Any]:
    text, spans = (given, []) if isinstance(given, str) else (given["text"], given["hide"])
    encoding = TOKENIZER.encode(text)
    batch = as_batch(encoding)
    for place, (start, end) in enumerate(encoding.offsets):
        if any(start < last and first < end for first, last in spans):
            batch["input_ids"][0, place] = SETTINGS["mask_id"]
    best = run(batch)["logits"][0].argmax(axis=-1)
    masks = np.flatnonzero(batch["input_ids"][0] == SETTINGS["mask_id"])
    return {"answer": [TOKENIZER.decode([best[place]], skip_special_tokens=False).strip() for place in masks]}
