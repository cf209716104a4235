"""Scores each of a query's candidates. The higher its score, the better a candidate answers."""

from typing import Any

from runtime import run
from tokens import TOKENIZER, as_batch


def predict(query_and_candidates: list[str] | str) -> dict[str, Any]:
    if isinstance(query_and_candidates, str):
        raise ValueError('give a list, as in ["the query", "a candidate", "another"]')
    query, *candidates = query_and_candidates
    logits = (run(as_batch(TOKENIZER.encode(query, candidate)))["logits"][0] for candidate in candidates)
    scores = [float(each[0] if len(each) == 1 else each[1] - each[0]) for each in logits]
    return {"answer": scores, "order": sorted(range(len(scores)), key=lambda place: -scores[place])}
