"""The model's tokenizer, as the `tokenizers` library has it, and windows over what is too long."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from runner.errors import UserError
from runner.protocol import Model
from runner.spec.dataset import Dataset
from runner.worker.signature import Array
from runner.worker.tasks.features import Feature

TOKENIZER = "tokenizer.json"
_NO_LIMIT = 10**6  # transformers gives a huge number where a tokenizer names no limit.
_FALLBACK_LENGTH = 512
_OVERLAP = 128


def save_tokenizer(model: Model, folder: Path, *, words: bool = False) -> tuple[Any, int]:
    """The tokenizer, which neither pads nor truncates, and the most tokens that the model takes."""
    from transformers import AutoTokenizer

    # Byte-level tokenizers see a word's start only by the space before it.
    options = {"add_prefix_space": True} if words else {}
    fix = "save it beside the model with `tokenizer.save_pretrained`"
    try:
        loaded = AutoTokenizer.from_pretrained(model.folder, trust_remote_code=model.trust_remote_code, **options)
    except (OSError, ValueError, TypeError, ImportError) as error:
        raise UserError(f"the tokenizer of {model.name} does not load ({str(error).strip()[:200]}); {fix}") from error
    if not (tokenizer := getattr(loaded, "backend_tokenizer", None)):
        raise UserError(f"{model.name} has only a Python tokenizer, which gives no offsets; add a tokenizer.json")
    if len(loaded) <= len(loaded.all_special_tokens) + 1:  # With no files, transformers makes an empty one.
        raise UserError(f"{model.name} has no tokenizer, so it cannot read a dataset; {fix}")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.save(str(folder / TOKENIZER), pretty=False)
    limits = [limit for limit in (model.max_length, loaded.model_max_length) if limit and limit < _NO_LIMIT]
    return tokenizer, int(min(limits, default=_FALLBACK_LENGTH))


def choose_length(model: Model, dataset: Dataset, default: int) -> int:
    if dataset.max_length and model.max_length and dataset.max_length > model.max_length:
        raise UserError(f"dataset.max_length is beyond the limit of {model.name}; set it to {model.max_length} or less")
    return dataset.max_length or default


@dataclass(frozen=True)
class Windows:
    length: int
    overlap: int

    @classmethod
    def of(cls, dataset: Dataset, length: int) -> "Windows":
        return cls(length, min(_OVERLAP, length // 3) if dataset.stride is None else dataset.stride)

    @property
    def method(self) -> dict[str, Any]:
        return {"max_length": self.length, "stride": self.overlap}

    def cut(self, whole: Feature, sliding: Array) -> list[Feature]:
        """Windows over the stretch of tokens that `sliding` marks. Each repeats the tokens before and after it."""
        if len(sliding) <= self.length or not sliding.any():
            return [{name: values[: self.length] for name, values in whole.items()}]
        inside = np.flatnonzero(sliding)
        first, end = inside[0], inside[-1] + 1
        room = self.length - (len(sliding) - (end - first))
        if room <= self.overlap:
            raise UserError(
                f"windows of {self.length} tokens that share {self.overlap} cannot move on; "
                "lower dataset.stride, or raise dataset.max_length"
            )
        starts = range(first, end - self.overlap, room - self.overlap)
        picks = (np.r_[:first, start : min(start + room, end), end : len(sliding)] for start in starts)
        columns = {name: np.asarray(values) for name, values in whole.items()}
        return [{name: values[pick] for name, values in columns.items()} for pick in picks]
