"""Translates or summarizes a text, greedily."""

from typing import Any

import numpy as np
from runtime import HERE, SETTINGS, generate
from transformers import AutoTokenizer

TOKENIZER = AutoTokenizer.from_pretrained(HERE, trust_remote_code=SETTINGS["trust_remote_code"])


def predict(text: str) -> dict[str, Any]:
    prompt = SETTINGS["before"] + text + SETTINGS["after"]
    ids = np.array([TOKENIZER(prompt, truncation=True, max_length=SETTINGS["max_length"])["input_ids"]])
    batch = {"input_ids": ids, "attention_mask": np.ones_like(ids), "decoder_input_ids": np.array([SETTINGS["start"]])}
    written = generate(batch, SETTINGS["max_new_tokens"], SETTINGS["end_tokens"])
    return {"answer": TOKENIZER.decode(written, skip_special_tokens=True).strip()}
