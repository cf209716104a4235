"""Runs the two graphs that were measured: the encoder once, and the decoder for each token."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from graph import Graph

HERE = Path(__file__).resolve().parent
SETTINGS = json.loads((HERE / "settings.json").read_text(encoding="utf-8"))
ENCODER, DECODER = (Graph(HERE / SETTINGS[name], SETTINGS) for name in ("encoder", "decoder"))


def generate(batch: dict[str, Any], most: int, ends: list[int]) -> list[int]:
    """Greedily, for one row, up to one of the tokens `ends`."""
    past = {name: shape for name, (_, shape) in DECODER.inputs.items() if name.startswith("past.")}
    feed = batch | ENCODER.run(batch) | {name: np.zeros((1, shape[1], 0, shape[3])) for name, shape in past.items()}
    written: list[int] = []
    while len(written) < most and (token := int((found := DECODER.run(feed))["next_token"][0])) not in ends:
        written.append(token)
        feed |= {"decoder_input_ids": np.array([[token]])} | {
            name: found[name.replace("past", "present")] for name in past
        }
    return written
