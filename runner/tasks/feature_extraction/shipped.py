"""Gives the embedding of a text, or the similarity of two."""

from typing import Any

import numpy as np
from embedding import embed
from runtime import SETTINGS


def predict(text: str | list[str]) -> dict[str, Any]:
    if isinstance(text, str):
        return {"answer": embed(text, SETTINGS["prefix"]).tolist()}
    first, second = (embed(each, SETTINGS["prefix"]) for each in text)
    return {"answer": float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second)))}
