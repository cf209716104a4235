"""From a text to its embedding: the model, its pooling, and the layers after that."""

from typing import Any

import numpy as np
from runtime import HERE, SETTINGS, run
from tokens import TOKENIZER, as_batch

POOLINGS: dict[str, Any] = {
    "cls": lambda states: states[0],
    "lasttoken": lambda states: states[-1],
    "max": lambda states: states.max(axis=0),
    "mean": lambda states: states.mean(axis=0),
    "mean_sqrt_len_tokens": lambda states: states.sum(axis=0) / np.sqrt(len(states)),
    "weightedmean": lambda states: np.average(states, axis=0, weights=np.arange(1, len(states) + 1)),
}
ACTIVATIONS: dict[str, Any] = {
    "Identity": lambda values: values,
    "Tanh": np.tanh,
    "ReLU": lambda values: values.clip(0),
}
DENSE = dict(np.load(HERE / "dense.npz"))


def embed(text: str, prefix: str) -> Any:
    text = (prefix + text).lower() if SETTINGS["lower_case"] else prefix + text
    states = run(as_batch(TOKENIZER.encode(text)))["last_hidden_state"][0]
    values = np.concatenate([POOLINGS[mode](states) for mode in SETTINGS["pooling"]])
    for place, (kind, activation) in enumerate(SETTINGS["layers"]):
        if kind == "Dense":
            values = DENSE[f"{place}.linear.weight"] @ values + DENSE.get(f"{place}.linear.bias", 0)
            values = ACTIVATIONS[activation](values)
        else:
            values = values / max(np.linalg.norm(values), 1e-12)
    return values[: SETTINGS["width"]]
