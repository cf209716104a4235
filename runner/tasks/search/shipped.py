"""Embeds a query or a document. The dot product of the two is the score that was ranked by."""

from typing import Any

import numpy as np
from embedding import embed
from runtime import SETTINGS


def predict(given: str | dict[str, str]) -> dict[str, Any]:
    [(role, text)] = ({"query": given} if isinstance(given, str) else given).items()
    values = embed(text, SETTINGS["prefixes"][role])
    return {"answer": (values / (np.linalg.norm(values) if SETTINGS["similarity"] == "cosine" else 1)).tolist()}
