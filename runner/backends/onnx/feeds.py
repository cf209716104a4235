"""Fits a task's batches to the inputs that a graph declares, which in a user's own graph may differ.

A decoder is exported as one graph that serves prefill, decode and scoring.
Inputs: `input_ids` and `position_ids` of the new tokens, `attention_mask` of past and new tokens, `logit_positions`
(which of the new tokens need logits), and `past.N.key|value`, whose length is 0 in a prefill.
Outputs: `logits`, `next_token` (the greedy choice at the last of those positions), and `present.N.key|value`.

A graph for a shared cache has `total_length`, of past and new tokens, in place of the mask. Its rows are padded on the
right, and its `logit_positions` are batch x kept, counted through all rows.
"""

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from runner.contracts.signature import Array, Batch
from runner.core.errors import UserError

PAST, PRESENT = "past.", "present."
TOTAL_LENGTH = "total_length"
# Of a model with an encoder, which `parts` describes.
ENCODER, DECODER = "encoder", "decoder"
CROSS, START, SOURCE_MASK = "cross.", "decoder_input_ids", "attention_mask"
_NUMPY_NAMES = {"float": "float32", "double": "float64"}


class Input(NamedTuple):
    """An input that a graph declares, with the fields that an ONNX Runtime session gives it."""

    name: str
    type: str  # Such as `tensor(float)`.
    shape: list[Any]  # An axis that may vary has a name, or None.


def feed_for(inputs: Sequence[Input], batch: Batch) -> Batch:
    """The inputs of a graph that is no decoder, in its own types."""
    feed = {}
    for declared in inputs:
        if declared.name not in (*batch, "token_type_ids"):
            given = ", ".join(batch)
            raise UserError(f"the graph has an input `{declared.name}`, but the task gives {given}; use those names")
        array = batch[declared.name] if declared.name in batch else np.zeros_like(batch["input_ids"])
        sizes = zip(declared.shape or (), array.shape, strict=False)
        if any(isinstance(fixed, int) and fixed != size for fixed, size in sizes):
            raise UserError(
                f"the graph fixes `{declared.name}` at {declared.shape}, and cannot take {list(array.shape)}; "
                "export it with dynamic axes, or time that shape only"
            )
        feed[declared.name] = np.ascontiguousarray(array, numpy_type(declared))
    if "attention_mask" in batch.keys() - feed.keys() and not batch["attention_mask"].all():
        raise UserError(
            "the graph has no input `attention_mask`, so padding would change its answers; "
            "export it with one, or use batches of one row"
        )
    return feed


def prefill_feed(inputs: Sequence[Input], batch: Batch, last: int = 0) -> Batch:
    """A decoder's inputs for a left-padded batch. It gives the logits of every token, or of the `last` so many."""
    feed = prompt_feed([tensor.name for tensor in inputs], batch, last)
    for tensor in inputs:
        if tensor.name.startswith(PAST):
            shape = (len(batch["input_ids"]), tensor.shape[1], 0, tensor.shape[3])
            feed[tensor.name] = np.zeros(shape, numpy_type(tensor))
    return feed


def prompt_feed(names: Container[str], batch: Batch, last: int = 0) -> Batch:
    """As `prefill_feed`, without the cache. `names` are the graph's inputs."""
    mask = batch["attention_mask"]
    feed = batch | {
        "position_ids": np.maximum(mask.cumsum(axis=1) - 1, 0),
        "logit_positions": np.arange(mask.shape[1], dtype=np.int64)[-last:],
    }
    if TOTAL_LENGTH in names:
        feed = _padded_on_the_right(feed)
    return {name: array for name, array in feed.items() if name in names}


def _padded_on_the_right(feed: Batch) -> Batch:
    """No token attends to what follows it, so this padding needs no mask, and decoding writes over it in the cache.

    The logits still come in the places of the left-padded batch.
    """
    mask, positions = feed["attention_mask"], feed["position_ids"]
    rows, length = mask.shape
    return {
        "input_ids": np.take_along_axis(feed["input_ids"], np.argsort(mask == 0, axis=1, kind="stable"), axis=1),
        "position_ids": np.tile(np.arange(length), (rows, 1)),
        "logit_positions": positions[:, feed["logit_positions"]] + length * np.arange(rows)[:, None],
        TOTAL_LENGTH: np.array([length], np.int32),
    }


def decode_feed(names: Container[str], prompt_mask: Array, tokens: Array, step: int) -> Batch:
    """A decoder's inputs, but for the cache, that follow the tokens which `step` (from 0) generated.

    `names` are the graph's inputs: the exporter drops what a model ignores, such as positions under ALiBi.
    """
    feed = {
        "input_ids": tokens[:, None].copy(),
        "attention_mask": np.concatenate([prompt_mask, np.ones((len(tokens), step + 1), np.int64)], axis=1),
        "position_ids": prompt_mask.sum(axis=1, keepdims=True) + step,
        "logit_positions": np.zeros(1, np.int64),
    }
    if TOTAL_LENGTH in names:
        feed["logit_positions"] = np.arange(len(tokens))[:, None]
        feed[TOTAL_LENGTH] = np.array([prompt_mask.shape[1] + step + 1], np.int32)
    return {name: array for name, array in feed.items() if name in names}


def extended(batch: Batch, tokens: Array) -> Batch:
    """The batch with `tokens` after each row."""
    added = {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}
    return {name: np.hstack([batch[name], array]) for name, array in added.items()}


def feed_any_graph(inputs: Sequence[Input], batch: Batch) -> Batch:
    """The inputs for one whole pass, whether the graph is a decoder or not."""
    is_decoder = any(tensor.name.startswith(PAST) and tensor.name not in batch for tensor in inputs)
    return prefill_feed(inputs, batch) if is_decoder else feed_for(inputs, batch)


def numpy_type(declared: Input) -> str:
    name = declared.type.removeprefix("tensor(").removesuffix(")")
    return _NUMPY_NAMES.get(name, name)
