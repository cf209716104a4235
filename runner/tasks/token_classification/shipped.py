"""Finds the entities among the words of a sentence."""

import re
from typing import Any

from runtime import SETTINGS, run
from tokens import TOKENIZER, as_batch, windows


def tags_of(words: list[str]) -> list[str]:
    """A word takes the tag of its first token, in the window that shows most on both sides of it."""
    encoding = TOKENIZER.encode(words, is_pretokenized=True)
    owners, tags, margins = encoding.word_ids, ["O"] * len(words), [-1] * len(words)
    for window in windows([owner is not None for owner in owners]):
        best = run(as_batch(encoding, window))["logits"][0].argmax(axis=-1)
        for place, token in enumerate(window):
            word, margin = owners[token], min(place, len(window) - 1 - place)
            if word is not None and (token == 0 or owners[token - 1] != word) and margin > margins[word]:
                tags[word], margins[word] = SETTINGS["labels"][best[place]], margin
    return tags


def predict(sentence: str | list[str]) -> dict[str, Any]:
    words = re.findall(r"\w+|[^\w\s]", sentence) if isinstance(sentence, str) else sentence
    found: list[dict[str, Any]] = []
    before = "O"
    for place, tag in enumerate(tags_of(words)):
        if tag[0] in "IE" and before[0] in "BI" and tag[2:] == before[2:]:
            found[-1] |= {"end": place + 1, "text": f"{found[-1]['text']} {words[place]}"}
        elif tag != "O":
            found.append({"kind": tag[2:], "start": place, "end": place + 1, "text": words[place]})
        before = tag
    return {"answer": found}
