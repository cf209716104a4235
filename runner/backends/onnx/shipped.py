"""Runs the graph that was measured."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from graph import Graph

HERE = Path(__file__).resolve().parent
SETTINGS = json.loads((HERE / "settings.json").read_text(encoding="utf-8"))
GRAPH = Graph(HERE / SETTINGS["file"], SETTINGS)


def run(batch: dict[str, Any]) -> dict[str, Any]:
    """One pass over a batch without padding."""
    if SETTINGS["is_decoder"]:
        batch = _step(batch["input_ids"], 0, every_logit=True) | _empty_cache(GRAPH)
    elif "token_type_ids" in GRAPH.inputs and "input_ids" in batch:
        batch = {"token_type_ids": np.zeros_like(batch["input_ids"])} | batch
    found = GRAPH.run(batch)
    return {ours: found[its] for ours, its in SETTINGS["outputs"].items()}


def generate(batch: dict[str, Any], most: int, ends: list[int]) -> list[int]:
    """Greedily, for one row, up to one of the tokens `ends`."""
    ids, cache, written = batch["input_ids"], _empty_cache(GRAPH), list[int]()
    feed = _step(ids, 0)
    while len(written) < most:
        found = GRAPH.run(feed | cache)
        if (token := int(found["next_token"][0])) in ends:
            break
        written.append(token)
        if (past := ids.shape[1] + len(written) - 1) == SETTINGS["cache_void_after"]:
            feed, cache = _step(np.hstack([ids, [written]]), 0), _empty_cache(GRAPH)
        else:
            feed, cache = (
                _step(np.array([[token]]), past),
                {name: found[name.replace("past", "present")] for name in cache},
            )
    return written


def _step(ids: Any, past: int, *, every_logit: bool = False) -> dict[str, Any]:
    total, kept = past + ids.shape[1], np.arange(ids.shape[1])[0 if every_logit else -1 :]
    return {
        "input_ids": ids,
        "attention_mask": np.ones((1, total)),
        "position_ids": np.arange(past, total)[None],
        "logit_positions": kept[None] if "total_length" in GRAPH.inputs else kept,
        "total_length": np.array([total]),
    }


def _empty_cache(graph: Any) -> dict[str, Any]:
    shapes = {name: shape for name, (_, shape) in graph.inputs.items() if name.startswith("past.")}
    return {name: np.zeros((1, shape[1], 0, shape[3])) for name, shape in shapes.items()}
