"""Hides whole words, chosen by the seed and the text alone, so that every model and tokenizer is asked the same."""

import hashlib
import math
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from runner.contracts.backend import Session
from runner.contracts.shipped import Shipped
from runner.contracts.signature import Batch, Signature, Tensor
from runner.contracts.task import TOKENIZER
from runner.core.errors import UserError
from runner.core.metrics import Floats
from runner.core.records import Metric
from runner.data.columns import TEXT
from runner.data.rows import open_rows
from runner.data.table import Row
from runner.spec.dataset import Dataset
from runner.tasks.common.rows import refuse_keys
from runner.tasks.common.scored import Example, Plan, Record, ScoredTask, read_details
from runner.tasks.common.scorers import Corpus, Scorer
from runner.tasks.common.scripts import SAMPLE_TEXTS, picked, script_beside, text_script
from runner.tasks.common.tokenizer import TextTokenizer, choose_length

HIDDEN_SHARE = 0.15  # As in BERT's training.
# In Chinese and Japanese, a character counts as a word. Accents and India's vowel signs are no letters to `re`.
_MARKS = r"\u0300-\u036f\u0900-\u0963\u0966-\u0dff"
_WORD = re.compile(rf"[\u3040-\u30ff\u3400-\u9fff]|(?:[^\W\u3040-\u30ff\u3400-\u9fff]|[{_MARKS}])+")


def hidden_words(text: str, seed: int) -> list[tuple[int, int]]:
    """Where each starts and ends."""
    spans = [found.span() for found in _WORD.finditer(text)]
    random = np.random.default_rng([seed, *hashlib.sha256(text.encode(errors="replace")).digest()[:8]])
    return [spans[place] for place in sorted(random.permutation(len(spans))[: math.ceil(HIDDEN_SHARE * len(spans))])]


class WordAccuracy(Corpus):
    """Over all hidden words. The words of one text are resampled together."""

    metric = Metric(name="accuracy", higher_is_better=True, scale="share", formula="resampled")

    def tally(self, label: list[str], answer: list[str]) -> tuple[float, ...]:
        return sum(word == found for word, found in zip(label, answer, strict=True)), len(label)

    def of_sums(self, sums: Floats) -> float:
        return float(sums[0] / sums[1])

    def finest(self) -> float:
        return 1 / float(self.values[:, 1].sum())

    def metrics(self) -> dict[str, float]:
        return {"accuracy": self.of_sums(self.values.sum(axis=0))}


class FillMask(ScoredTask):
    default_batch_size = 4  # Each token has a logit for every word of the vocabulary.
    sample_rows = SAMPLE_TEXTS
    agreement_tells, lists_changes = False, True  # One changed guess among many would count against the whole text.

    def signature(self) -> Signature:
        return Signature("AutoModelForMaskedLM", self.inputs(), (Tensor("logits", "float32", ("batch", "sequence")),))

    def training_targets(self, batch: Batch) -> Batch:
        return {"labels": batch["input_ids"]}

    def plan(self, dataset: Dataset, folder: Path, labelled: bool) -> Plan:
        refuse_keys(dataset, ("stride", "labels", "label_map", "unanswerable", "metrics"), "is not for filling masks")
        rows, seed = open_rows(self.context, dataset, (TEXT,), layout="lines"), self.context.job.seed
        tokenizer = TextTokenizer(self.model, folder, offsets=True)
        if (mask := tokenizer.loaded.mask_token_id) is None:
            raise UserError(f"the tokenizer of {self.model.name} has no mask token; name a model that fills masks")
        length = choose_length(self.model, dataset, tokenizer.limit)
        tokenizer.backend.enable_truncation(length)

        def example(row: Row) -> Example | None:
            encoding = tokenizer.backend.encode(text := rows.text(row["text"]))
            if mask in encoding.ids:
                raise ValueError("it holds a mask already; give whole texts, in which words are then hidden")
            (starts, ends), spans = np.array(encoding.offsets).T, list[tuple[int, int]]()
            words = np.full(len(starts), -1)
            for first, last in hidden_words(text, seed):
                if (inside := (starts < last) & (first < ends) & (words < 0)).any():  # Else it was cut off.
                    words[inside] = len(spans)
                    spans.append((first, last))
            feature = {"input_ids": np.where(words < 0, encoding.ids, mask), "target": encoding.ids, "word": words}
            label, raw = [text[first:last] for first, last in spans], [{"text": text, "hide": spans}]
            return Example([text], label, [feature], bool(encoding.overflowing), raw=raw) if spans else None

        method = {"max_length": length, "truncation_side": "right", "hidden_share": HIDDEN_SHARE, "seed": seed}
        return Plan(rows, True, example, method, {"mask_id": mask})

    def forward(self, encoded: Path, session: Session) -> Callable[[Batch], Batch]:
        def run(batch: Batch) -> Batch:
            logits = session.run(batch)["logits"]
            return {"best": logits.argmax(axis=-1), "peak": (logits.max(axis=-1) * batch["attention_mask"]).sum(axis=1)}

        return run

    def prediction(self, details: Record, example: Record, windows: list[tuple[Batch, Batch]]) -> Record:
        """A word is right if all its tokens are, however the tokenizer spells it."""
        [(feature, outputs)], answer = windows, []
        best = outputs["best"][: len(feature["word"])]
        for place, word in enumerate(example["label"]):
            tokens, target = best[feature["word"] == place], feature["target"][feature["word"] == place]
            guess = self._decode(tokens.tolist())
            answer.append(word if (tokens == target).all() else guess + "?" * (guess == word))
        return {"answer": answer, "tokens": [self._decode([token]) for token in best[feature["word"] >= 0].tolist()]}

    def _decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=False)).strip()

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        return Tokenizer.from_file(str(self.context.encoded / TOKENIZER))

    def scorer(self, details: Record) -> Scorer:
        return WordAccuracy()

    def show(self, example: Record, answer: list[str]) -> str:
        return ", ".join(answer)

    def shipped(self, encoded: Path) -> Shipped:
        details = read_details(encoded)
        settings = picked(details | details["method"], "max_length", "truncation_side", "mask_id")
        usage = 'An input is a text with masks, or `{"text": ..., "hide": [[start, end]]}`. Each mask gets a token.'
        return text_script(self.model, encoded, script_beside(__file__), settings, usage)

    def shipped_example(self, example: Example, prediction: Record) -> tuple[Any, Any] | None:
        return super().shipped_example(example, {"answer": prediction["tokens"]})
