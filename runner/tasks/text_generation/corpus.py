"""A dataset as one stream of tokens, and the windows in which a language model reads it."""

import hashlib
import json
from bisect import bisect_left
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from runner.contracts.signature import Array
from runner.contracts.task import EXAMPLES
from runner.core.errors import UserError
from runner.data.rows import Rows
from runner.data.values import as_text
from runner.spec.dataset import Dataset
from runner.tasks.common.features import write_features, write_lines
from runner.tasks.common.rows import read_rows
from runner.tasks.common.tokenizer import TextTokenizer

# The text is tokenized in one piece, as published figures are. This much takes about 2 GB, and hours to score.
_MOST_CHARACTERS = 20 * 10**6
_STREAM, _METHOD = "stream.npy", "method.json"


@dataclass(frozen=True)
class Window:
    """Reads the tokens from `start` up to `end`, and is scored on those from `scored` on."""

    start: int
    scored: int
    end: int


def scored_windows(count: int, length: int, stride: int, start_tokens: int = 0) -> list[Window]:
    """Each token is scored at most once, and never in a window's first place or in those of its start tokens."""
    found, covered = [], 0
    for start in range(0, count, stride):
        end = min(count, start + length)
        if (scored := max(covered, start + max(1, start_tokens))) < end:
            found.append(Window(start, scored, end))
        covered = end
    return found


class Corpus:
    """Reads an encoded folder. Two models can be compared token by token only if its `identity` is equal."""

    def __init__(self, encoded: Path) -> None:
        self.tokens: Array = np.load(encoded / _STREAM)
        self.method = method = json.loads((encoded / _METHOD).read_bytes())
        self.windows = scored_windows(len(self.tokens), method["window"], method["stride"], method["start_tokens"])
        self.identity = hashlib.sha256(self.tokens.tobytes() + repr(self.windows).encode()).hexdigest()

    def read(self, window: Window) -> Array:
        tokens, start = self.tokens[window.start : window.end].astype(np.int64), self.method["start_tokens"]
        tokens[:start] = self.tokens[:start]  # Such a model has never seen an input without them.
        return tokens

    @staticmethod
    def save(folder: Path, tokens: Array, method: dict[str, Any]) -> None:
        np.save(folder / _STREAM, tokens)
        (folder / _METHOD).write_text(json.dumps(method))


def read_corpus(
    rows: Rows, tokenizer: TextTokenizer, dataset: Dataset, separator: str, window: int, folder: Path
) -> tuple[Array, dict[str, Any]]:
    """The tokens of the joined rows, and how they were read. Each row with text is written to `folder`, as a prompt."""
    texts, characters, tokens, prompts = [], 0, 0, 0
    with write_features(folder) as add_prompt, write_lines(folder / EXAMPLES) as add_example:
        for number, text in read_rows(rows, lambda row: _verbatim(row["text"])):
            texts.append(text)
            if (characters := characters + len(text) + len(separator)) > _MOST_CHARACTERS:
                raise UserError(
                    f"{rows.table.name} has more than {_MOST_CHARACTERS:,} characters of text; "
                    "set dataset.max_tokens or dataset.limit, and split any row as long as that"
                )
            if text.strip() and (ids := tokenizer.ids(text)):
                add_prompt({"input_ids": ids[-window:]})
                add_example({"row": number, "inputs": [text]})
                tokens, prompts = tokens + len(ids), prompts + 1
            # Joined, the rows lose their own special tokens and may merge at their ends, hence the margin.
            if dataset.max_tokens and tokens - 4 * prompts > dataset.max_tokens:
                break
    count = len(texts)
    while separator == "\n" and texts and not texts[-1].strip():  # Editors leave blank lines at a file's end.
        texts.pop()
    stream = np.array(tokenizer.ids(separator.join(texts))[: dataset.max_tokens], np.int32)
    if not prompts or len(stream) < 2:
        raise UserError(f"{rows.table.name} gives fewer than two tokens of text; check dataset.columns and max_tokens")
    if len(stream) != dataset.max_tokens:
        return stream, rows.facts({"empty": count - len(texts)})
    fitted = bisect_left(range(len(texts)), len(stream), key=lambda n: len(tokenizer.ids(separator.join(texts[:n]))))
    return stream, rows.facts(fitted=fitted)


def _verbatim(cell: Any) -> str:
    """White space is part of what a language model predicts, but the kind of line ending is not."""
    text = cell.encode(errors="replace").decode() if isinstance(cell, str) else as_text(cell)
    return text.replace("\r\n", "\n")
