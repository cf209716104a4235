"""Text generation, scored by perplexity and by how far each next-token distribution lies from the baseline's."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from runner.contracts.backend import Session
from runner.contracts.served import ServedSession
from runner.contracts.signature import Array
from runner.core.errors import UserError
from runner.core.metrics import Statistics
from runner.core.records import Metric, Notice, Quality
from runner.data.columns import TEXT
from runner.data.rows import open_rows
from runner.spec.dataset import Dataset
from runner.tasks.common.rows import refuse_keys
from runner.tasks.common.tokenizer import TextTokenizer, choose_length
from runner.tasks.text_generation import divergence
from runner.tasks.text_generation.causal import CausalTask
from runner.tasks.text_generation.corpus import Corpus, Window, read_corpus
from runner.tasks.text_generation.summary import MOST_KL_POSITIONS, MOST_SERVED_KL_POSITIONS, Summary

PERPLEXITY = Metric(name="perplexity", higher_is_better=False, scale="amount", formula="perplexity")
_TEXT = replace(TEXT, also_called=(*TEXT.also_called, "prompt"))
_PREDICTIONS = "predictions.npz"
_UNUSED_KEYS = ("labels", "label_map", "metrics", "unanswerable")
# A window's logits take 4 bytes a word of the vocabulary for each token, so a model's own limit may be far too many.
_DEFAULT_WINDOW = 1024
# Neighbouring tokens are hard or easy together, so intervals count runs of this many. On WikiText, runs of 32 miss
# two fifths of the variance of what int8 adds to the loss.
_BLOCK = 128
_LEAST_BLOCKS = 8  # With fewer, Student's t widens an interval by a quarter, and with two, sixfold.
_NO_DIVERGENCE = Notice(
    code="no_divergence",
    message="there is no KL divergence, as the two do not both give whole distributions over the same words",
    remedy="Go by perplexity and agreement.",
)
_CHUNK = 32  # Positions in fp64 at a time.


class TextGeneration(CausalTask):
    def encode(self, dataset: Dataset, folder: Path, *, labelled: bool = True) -> dict[str, Any]:
        refuse_keys(
            dataset,
            _UNUSED_KEYS,
            "is not for text-generation, which is scored by perplexity unless dataset.scoring says otherwise",
        )
        tokenizer = TextTokenizer(self.model, folder)
        window, stride, start_tokens = self._windowing(dataset, tokenizer)
        rows = open_rows(self.context, dataset, (_TEXT,), layout="lines", labelled=labelled)
        # The rows of a plain text file are its lines, so this gives its text back. Other rows are documents.
        separator = "\n" if rows.table.facts.get("format") == "lines" else "\n\n"
        stream, facts = read_corpus(rows, tokenizer, dataset, separator, window, folder)
        self.require_known(int(stream.max()))
        method = facts | {"window": window, "stride": stride, "rows_joined_by": separator, "start_tokens": start_tokens}
        Corpus.save(folder, stream, method)
        return {"method": method}

    def _windowing(self, dataset: Dataset, tokenizer: TextTokenizer) -> tuple[int, int, int]:
        """A window's length, the step to the next, and how many of its places the start tokens take."""
        window = choose_length(self.model, dataset, min(self.model.max_length or _DEFAULT_WINDOW, _DEFAULT_WINDOW))
        start_tokens = tokenizer.count_start_tokens()
        stride = window - start_tokens if dataset.stride is None else dataset.stride
        if window < (least := max(1, start_tokens) + 1):
            raise UserError(f"dataset.max_length must be at least {least}, for one token to follow another; raise it")
        if not 1 <= stride <= window:
            raise UserError(f"dataset.stride is the step from one window to the next; set it between 1 and {window}")
        return window, stride, start_tokens

    def scored_size(self, encoded: Path) -> tuple[int, int]:
        spans = Corpus(encoded).windows
        return min(self.batch_size, len(spans)), spans[0].end

    def predict(self, encoded: Path, session: Session) -> None:
        corpus = Corpus(encoded)
        total = sum(span.end - span.scored for span in corpus.windows)
        most = MOST_SERVED_KL_POSITIONS if isinstance(session, ServedSession) else MOST_KL_POSITIONS
        summary = Summary(total, most, self._baseline(corpus), self.context.job.seed)
        if isinstance(session, ServedSession):
            self._ask_server(corpus, session, summary)
        else:
            for logits, span in self._logits(corpus, session):
                for first in range(span.scored, span.end, _CHUNK):
                    last = min(first + _CHUNK, span.end)
                    summary.add_logits(
                        logits[first - span.start - 1 : last - span.start - 1], corpus.tokens[first:last]
                    )
        arrays: dict[str, Any] = {"identity": corpus.identity, **summary.arrays()}
        np.savez(self.context.scratch / _PREDICTIONS, **arrays)

    def score(self, encoded: Path) -> Quality:
        corpus = Corpus(encoded)
        ours, theirs = _load(self.context.scratch), self._baseline(corpus)
        same = ours["choice"] == theirs["choice"] if theirs and "choice" in ours.keys() & theirs.keys() else None
        agreed = None if same is None else token_blocks(same)
        statistics = Statistics("perplexity", token_blocks(ours["loss"]), corpus.identity, agreed)
        statistics.save(self.context.scratch)
        quality = Quality(
            metric=PERPLEXITY.name,
            score=statistics.score(),
            examples=len(ours["loss"]),
            metrics={PERPLEXITY.name: statistics.score()},
            declared_metrics=[PERPLEXITY],
            counts={"tokens": len(corpus.tokens), "windows": len(corpus.windows)},
            method=corpus.method | {"batch_size": self.batch_size},
        )
        if same is not None:
            quality.agreement, quality.changed = float(same.mean()), int((~same).sum())
        elif self.context.assignment.baseline_scratch and not theirs:
            message = "the baseline's model has other tokens, windows or task, so quality is not compared with it"
            remedy = "Perplexity is per token: compare models that share a tokenizer, and set dataset.max_length."
            self.context.warn(Notice(code="not_paired", message=message, remedy=remedy))
        if "kl" in ours:
            quality.against_baseline["kl_divergence"] = float(ours["kl"].mean())
            quality.method["kl_divergence"] = (
                f"KL(baseline || this) in nats, mean of {len(ours['kl'])} evenly spaced positions: exact for the "
                f"baseline's {divergence.LIKELIEST} likeliest tokens, and for the rest from {divergence.DRAWN} draws"
            )
        elif theirs:
            self.context.warn(_NO_DIVERGENCE)
        return quality

    def _ask_server(self, corpus: Corpus, session: ServedSession, summary: Summary) -> None:
        for done, span in enumerate(corpus.windows):
            self.context.progress("scoring", done, len(corpus.windows))
            tokens, first = corpus.read(span).tolist(), span.scored - span.start
            found = session.likelihoods(tokens, span.end - span.scored)
            summary.add_served(found, partial(_distribution, session, tokens, first))

    def _logits(self, corpus: Corpus, session: Session) -> Iterator[tuple[Array, Window]]:
        spans = corpus.windows
        # A shorter last window runs alone: padding would shift the scales of dynamic quantization.
        whole = [span for span in spans if span.end - span.start == spans[0].end]
        groups = [whole[first : first + self.batch_size] for first in range(0, len(whole), self.batch_size)]
        groups += [[span] for span in spans[len(whole) :]]
        for done, group in enumerate(groups):
            self.context.progress("scoring", done, len(groups))
            tokens = np.array(list(map(corpus.read, group)))
            logits = session.run({"input_ids": tokens, "attention_mask": np.ones_like(tokens)})["logits"]
            yield from zip(logits, group, strict=True)

    def _baseline(self, corpus: Corpus) -> dict[str, Array] | None:
        """Its predictions, if they are of the same tokens in the same windows."""
        folder = self.context.assignment.baseline_scratch
        theirs = _load(Path(folder)) if folder and Path(folder, _PREDICTIONS).is_file() else None
        return theirs if theirs and theirs["identity"].item() == corpus.identity else None


def _distribution(session: ServedSession, tokens: list[int], first: int, place: int) -> Array | None:
    return session.distribution(tokens[: first + place])


def _load(scratch: Path) -> dict[str, Array]:
    with np.load(scratch / _PREDICTIONS) as saved:
        return dict(saved)


def token_blocks(values: Array) -> Array:
    """The sum and the size of each block. A long text has blocks of its length's root, which hold whole passages."""
    count = len(values)
    size = max(math.isqrt(count), min(_BLOCK, count // _LEAST_BLOCKS))
    edges = np.linspace(0, count, count // size + 1).astype(int)
    return np.column_stack([np.add.reduceat(values.astype(np.float64), edges[:-1]), np.diff(edges)])
