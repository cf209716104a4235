"""What the tasks share whose model has an encoder and writes with a decoder. It writes greedily, without beams."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from runner.contracts.assignment import Model
from runner.contracts.backend import Session
from runner.contracts.context import Context
from runner.contracts.signature import Batch, Decoding, Signature, Tensor
from runner.core.errors import UserError
from runner.core.records import Notice, Quality
from runner.models.snapshots import read_settings
from runner.tasks.common.features import read_lines
from runner.tasks.common.scored import PREDICTIONS

START = "decoder_input_ids"
_IGNORED = {"num_beams": 1, "no_repeat_ngram_size": 0, "min_length": 0, "repetition_penalty": 1, "do_sample": False}
_MANY_CUT = 0.1


def writing_settings(model: Model) -> dict[str, Any]:
    """Those of `generation_config.json`, over those that older models have in their config."""
    files = (read_settings(Path(model.folder, name)) for name in ("config.json", "generation_config.json"))
    return {key: value for table in (model.config, *files) for key, value in table.items() if value is not None}


def signature_of(model: Model, auto_class: str, source: tuple[Tensor, ...]) -> Signature:
    settings = writing_settings(model)
    bad_words = [words[0] for words in settings.get("bad_words_ids", ()) if len(words) == 1]
    decoding = Decoding(
        (*settings.get("suppress_tokens", ()), *bad_words), tuple(settings.get("begin_suppress_tokens", ()))
    )
    start, logits = Tensor(START, "int64", ("batch", "new")), Tensor("logits", "float32", ("batch", "new"))
    return Signature(auto_class, (*source, start), (logits,), decoding=decoding)


def ends_of(model: Model) -> list[int]:
    ends = writing_settings(model).get("eos_token_id")
    if ends is None:
        raise UserError(
            f"{model.name} names no eos_token_id, so its texts never end; add it to its generation_config.json"
        )
    return ends if isinstance(ends, list) else [ends]


def with_start(model: Model, batch: Batch) -> Batch:
    """`describe` has put the first tokens into the config."""
    return batch | {START: np.tile(model.config[START], (len(next(iter(batch.values()))), 1))}


def writer(
    model: Model, session: Session, most: int, decode: Callable[[Sequence[int]], str]
) -> Callable[[Batch], Batch]:
    """From a batch to each row's `text`, and whether it `is_cut`."""
    ends, is_checked = ends_of(model), False

    def write(batch: Batch) -> Batch:
        nonlocal is_checked
        batch = with_start(model, batch)
        if not (is_checked or np.isfinite(session.run(batch)["logits"]).all()):  # NaN would still give tokens.
            raise UserError("the model's logits are NaN or infinite, so it has no score; try a wider dtype")
        is_checked, written = True, session.bind_decode(batch, most, ends)(lambda: None).tolist()
        rows = [list(takewhile(lambda token: token not in ends, row)) for row in written]
        return {"text": np.array(list(map(decode, rows))), "is_cut": np.array([len(row) == most for row in rows])}

    return write


def warn_if_not_greedy(context: Context) -> None:
    settings = writing_settings(context.model)
    if own := [f"{key} = {settings[key]}" for key, usual in _IGNORED.items() if settings.get(key, usual) != usual]:
        message = f"all experiments write greedily, and not with the model's own {', '.join(own)}"
        context.warn(Notice(code="greedy", message=message, remedy="Expect another score than its card's."))


def count_cut_outputs(context: Context, quality: Quality) -> Quality:
    quality.counts["cut_outputs"] = cut = sum(each["is_cut"] for each in read_lines(context.scratch / PREDICTIONS))
    if cut > _MANY_CUT * quality.examples:
        message = f"{cut} of {quality.examples} outputs reached max_new_tokens before they ended"
        context.warn(Notice(code="cut_outputs", message=message, remedy="Raise dataset.max_new_tokens.", figure=cut))
    return quality
