"""Classifies a text, or a pair of texts."""

from typing import Any

from classes import classify
from runtime import run
from tokens import TOKENIZER, as_batch


def predict(text: str | list[str]) -> dict[str, Any]:
    encoding = TOKENIZER.encode(*([text] if isinstance(text, str) else text))
    return dict(classify(run(as_batch(encoding))["logits"][0]))
