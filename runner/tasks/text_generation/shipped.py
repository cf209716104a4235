"""Writes on from a prompt, greedily; or picks the likeliest of some choices."""

import re
from typing import Any

import numpy as np
from runtime import SETTINGS, generate, run
from tokens import TOKENIZER

SPECIAL = [token.content for token in TOKENIZER.get_added_tokens_decoder().values() if token.special]


def ids_of(text: str) -> list[int]:
    return [*SETTINGS["start"], *TOKENIZER.encode(text, add_special_tokens=False).ids]


def write(prompt: str) -> dict[str, Any]:
    ids, start, room = ids_of(prompt), SETTINGS["start"], SETTINGS["max_length"] - SETTINGS["max_new_tokens"]
    ids = ids if len(ids) <= room else start + ids[len(ids) - room + len(start) :]
    new = generate({"input_ids": np.array([ids])}, SETTINGS["max_new_tokens"], SETTINGS["end_tokens"])
    text = TOKENIZER.decode(new, skip_special_tokens=False).lstrip()
    text = text[: min((text.index(stop) for stop in SETTINGS["stop"] if stop in text), default=None)]
    for mark in SPECIAL:
        text = text.replace(mark, "")
    found = re.search(SETTINGS["extract"] or r"(?s).+", text := text.strip())
    return {"answer": (found and (found[found.re.groups] or "").strip()) or None, "text": text}


def choose(prompt: str, choices: list[str]) -> dict[str, Any]:
    rows = [ids_of(prompt + SETTINGS["gap"] + choice) for choice in choices]
    columns = zip(ids_of(prompt.rstrip()), *rows, strict=False)
    shared = int(np.argmin([*(len(set(column)) == 1 for column in columns), False]))
    sums = []
    for ids in rows:
        logits = run({"input_ids": np.array([ids]), "attention_mask": np.ones((1, len(ids)), np.int64)})["logits"]
        logits = logits[0, shared - 1 : -1].astype(np.float64)
        log_p = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        sums.append(float(log_p[np.arange(len(logits)), ids[shared:]].sum()))
    return {"answer": int(np.argmax(sums)), "log_likelihoods": sums}


def predict(asked: str | list[str]) -> dict[str, Any]:
    question, *choices = [asked] if isinstance(asked, str) else asked
    prompt = SETTINGS["before"] + question + SETTINGS["after"]  # The solved examples and the chat template.
    return choose(prompt, choices) if choices else write(prompt)
