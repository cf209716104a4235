"""Finds the span of a passage that answers a question."""

from typing import Any

import numpy as np
from runtime import SETTINGS, run
from tokens import TOKENIZER, as_batch, windows

CANDIDATES, MOST_TOKENS = 20, 30


def predict(question_and_passage: list[str]) -> dict[str, Any]:
    question, passage = question_and_passage
    side = 0 if SETTINGS["passage_first"] else 1
    encoding = TOKENIZER.encode(*([passage, question] if side == 0 else [question, passage]))
    owners, length = np.array(encoding.sequence_ids, object), SETTINGS["max_length"]
    # A very long question is cut, to leave the passage room.
    most = max(1, (length - SETTINGS["stride"]) * 3 // 4 - encoding.sequence_ids.count(None))
    asks = owners == 1 - side
    kept = np.flatnonzero(~asks | (asks.cumsum() <= most) | (len(owners) <= length))
    best, span, no_answer = -np.inf, (0, 0), np.inf
    for window in (kept[places] for places in windows(owners[kept] == side)):
        batch = as_batch(encoding, window)
        outputs, inside = run(batch), np.flatnonzero(owners[window] == side)
        starts, ends = outputs["start_logits"][0], outputs["end_logits"][0]
        mark = np.argmax(batch["input_ids"][0] == SETTINGS["cls_id"])
        no_answer = min(no_answer, starts[mark] + ends[mark])
        for start in inside[np.argsort(-starts[inside], kind="stable")[:CANDIDATES]]:
            for end in inside[np.argsort(-ends[inside], kind="stable")[:CANDIDATES]]:
                if 0 <= end - start < MOST_TOKENS and starts[start] + ends[end] > best:
                    best, span = (
                        starts[start] + ends[end],
                        (encoding.offsets[window[start]][0], encoding.offsets[window[end]][1]),
                    )
    if SETTINGS["unanswerable"] and no_answer > best:
        span = (0, 0)
    return {"answer": passage[span[0] : span[1]].strip(), "start": span[0], "end": span[1]}
