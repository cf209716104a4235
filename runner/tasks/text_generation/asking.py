"""Asks a language model for likelihoods and for texts, whether it gives logits or lies behind a server."""

from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from runner.contracts.assignment import Model
from runner.contracts.backend import Session
from runner.contracts.served import Likelihoods, ServedSession, Tokens, Written, prompts_of
from runner.contracts.signature import Array, Batch
from runner.core.errors import UserError
from runner.models.snapshots import read_settings
from runner.tasks.text_generation.divergence import log_probabilities

NOT_FINITE = "the model's logits are NaN or infinite, so it has no score; try a wider dtype"
_CHUNK = 32  # Positions in fp64 at a time.


def likelihoods(session: Session, tokens: Tokens, count: int) -> Likelihoods:
    """Of the last `count` tokens."""
    if isinstance(session, ServedSession):
        return session.likelihoods(tokens, count)
    inputs, targets = np.array([tokens[:-1]], np.int64), np.array(tokens[-count:])
    logits = session.last_logits({"input_ids": inputs, "attention_mask": np.ones_like(inputs)}, count)[0]
    likeliest = logits.argmax(axis=1)
    return Likelihoods(log_p_of(targets, logits), likeliest == targets, likeliest)


def log_p_of(tokens: Array, logits: Array) -> Array:
    found = np.empty(len(tokens))
    for first in range(0, len(tokens), _CHUNK):
        part = slice(first, first + _CHUNK)
        found[part] = np.take_along_axis(log_probabilities(logits[part]), tokens[part, None], axis=1)[:, 0]
    return found


class Writer:
    """Writes on from prompts, up to the model's end token.

    In the worker's own process it runs the generation that is timed, which has no end but its length.
    """

    def __init__(self, session: Session, tokenizer: Any, ends: list[int]) -> None:
        self._session, self._tokenizer, self._ends = session, tokenizer, ends
        self._first_calls: dict[int, object] = {}
        # A SentencePiece tokenizer decodes new tokens without their first space, and a server sends it.
        first, both = (tokenizer.encode(text, add_special_tokens=False).ids for text in ("a", "a b"))
        self._dropped = "" if tokenizer.decode(both[len(first) :]).startswith(" ") else " "

    def write(self, batch: Batch, new_tokens: int) -> list[Written]:
        session = self._session
        if isinstance(session, ServedSession):
            rows = session.write(prompts_of(batch), new_tokens)
            return [Written(row.text.removeprefix(self._dropped), row.is_cut) for row in rows]
        if not self._first_calls and not np.isfinite(session.last_logits(batch, 1).max(axis=-1)).all():
            raise UserError(NOT_FINITE)
        generate = session.bind_generate(batch, new_tokens)
        # The longest prompts come first. While their call lives, later ones use its fixed cache and its graph.
        self._first_calls.setdefault(len(batch["input_ids"]), generate)
        ended = (list(takewhile(lambda token: token not in self._ends, row)) for row in generate(lambda: None).tolist())
        return [
            Written(self._tokenizer.decode(row, skip_special_tokens=False), len(row) == new_tokens) for row in ended
        ]


def end_tokens(model: Model, of_tokenizer: int | None) -> list[int]:
    """A chat model often names the end of its turn only in its generation config."""
    settings = (model.config, read_settings(Path(model.folder, "generation_config.json")))
    named = [of_tokenizer, *(each.get("eos_token_id") for each in settings)]
    listed = (token for each in named for token in (each if isinstance(each, list) else [each]))
    return sorted({token for token in listed if token is not None})


def special_tokens(tokenizer: Any) -> list[str]:
    return [token.content for token in tokenizer.get_added_tokens_decoder().values() if token.special]
