"""The model's tokenizer, as it was used for scoring."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from runtime import HERE, SETTINGS
from tokenizers import Tokenizer

TOKENIZER = Tokenizer.from_file(str(HERE / "tokenizer.json"))
if "truncation_side" in SETTINGS:  # The other tasks read a long text in windows.
    TOKENIZER.enable_truncation(SETTINGS["max_length"], direction=SETTINGS["truncation_side"])


def as_batch(encoding: Any, places: Sequence[int] | slice = slice(None)) -> Mapping[str, Any]:
    """The model's inputs for one text, or for some of its tokens."""
    lists = {"input_ids": encoding.ids, "attention_mask": encoding.attention_mask, "token_type_ids": encoding.type_ids}
    return {name: np.array(lists[name], np.int64)[None, places] for name in SETTINGS["input_names"]}


def windows(sliding: Sequence[bool]) -> list[list[int]]:
    """The places of the tokens in each window. Those that are not `sliding` are repeated in all."""
    inside, length, overlap = np.flatnonzero(sliding), SETTINGS["max_length"], SETTINGS["stride"]
    if len(sliding) <= length or not len(inside):
        return [list(range(len(sliding)))[:length]]
    first, end = inside[0], inside[-1] + 1
    room = length - (len(sliding) - (end - first))
    starts = range(first, end - overlap, room - overlap)
    return [[*range(first), *range(start, min(start + room, end)), *range(end, len(sliding))] for start in starts]
