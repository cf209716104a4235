"""Retrieval: an embedder indexes all documents, and each query takes the nearest."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from runner.contracts.backend import Session
from runner.contracts.shipped import Shipped
from runner.contracts.signature import Array, Batch
from runner.contracts.task import EXAMPLES
from runner.core.errors import UserError
from runner.core.records import Quality
from runner.data.judgements import read_judged
from runner.data.table import Row
from runner.spec.dataset import Dataset
from runner.tasks.common.features import Features, read_lines, write_features, write_lines
from runner.tasks.common.rows import refuse_keys
from runner.tasks.common.scored import PREDICTIONS, Example, Plan, Record, read_details
from runner.tasks.common.scorers import Scorer
from runner.tasks.common.scripts import picked, script_beside, text_script
from runner.tasks.feature_extraction.pooling import Pooling
from runner.tasks.feature_extraction.task import FeatureExtraction
from runner.tasks.search.nearest import nearest
from runner.tasks.search.relevance import Relevance, best_first, same_first, warn_of

_CORPUS, _DOCUMENTS = "corpus", "documents.jsonl"
_INDEX, _QUERIES = "index.npy", "queries.npy"
_RANKED = 100
_AT_ONCE, _SHOWN_CHARACTERS = 1024, 80


class Retrieval(FeatureExtraction):
    """Its examples are the queries. What is timed on real rows is the documents, as indexing is most of the work."""

    default_batch_size = 32
    sample_rows = ({"query": "when does the shop open", "document": "The shop opens at nine."},)

    def plan(self, dataset: Dataset, folder: Path, labelled: bool) -> Plan:
        refuse_keys(dataset, ("stride", "labels", "label_map", "unanswerable", "metrics"), "is not for retrieval")
        judged, (pooling, tokenizer, method) = read_judged(self.context, dataset), self.prepare(dataset, folder)
        prefixes = {
            "query": pooling.prefix(self.context, "query"),
            "document": pooling.prefix(self.context, "document"),
        }
        texts, length = judged.documents(), method["max_length"]
        if not labelled:  # Calibration takes the documents of its own queries.
            wanted = {key for _, row in judged.queries for key in row["grades"]}
            texts = islice((pair for pair in texts if pair[0] in wanted), dataset.limit)

        def tokenize(some: list[str]) -> Any:
            prefixed = [pooling.text(text, prefixes["document"]) for text in some]
            return tokenizer.loaded(prefixed, return_attention_mask=False, truncation=True, max_length=length)

        count = _write_corpus(folder / _CORPUS, texts, tokenize, judged.counts)
        if labelled:
            warn_of(self.context, judged.counts)

        def example(row: Row) -> Example | None:
            feature, cut = tokenizer.feature([pooling.text(row["query"], prefixes["query"])], length)
            label = row["grades"] if any(row["grades"].values()) else None
            return Example([row["query"]], label, [feature], cut) if row["query"].strip() else None

        method |= {"prefixes": prefixes, "similarity": "dot" if pooling.is_dot_product else "cosine"}
        return Plan(
            judged.queries, True, example, method | {"columns": judged.columns, "documents": count, **+judged.counts}
        )

    def rows(self, encoded: Path, batch_size: int) -> Iterator[Batch]:
        yield from self.features(encoded / _CORPUS).shuffled(batch_size, self.context.job.seed)
        if str(encoded) == self.context.assignment.calibration:
            yield from super().rows(encoded, batch_size)

    def tokenizer_rows(self, inputs: list[Any]) -> list[Any]:
        """None, as the examples are the queries, and the timed rows are not."""
        return []

    def scored_size(self, encoded: Path) -> tuple[int, int]:
        return max(super().scored_size(encoded), super().scored_size(encoded / _CORPUS), key=lambda size: size[1])

    def predict(self, encoded: Path, session: Session) -> None:
        run, scratch = self.forward(encoded, session), self.context.scratch
        index = self._embed(encoded / _CORPUS, run, scratch / _INDEX, "indexing")
        queries = self._embed(encoded, run, scratch / _QUERIES, "searching")
        with write_lines(scratch / PREDICTIONS) as add:
            for example, answer in zip(read_lines(encoded / EXAMPLES), self._search(queries, index), strict=True):
                add({"row": example["row"], "label": example["label"], "answer": answer})

    def _embed(self, folder: Path, run: Callable[[Batch], Batch], file: Path, doing: str) -> Array:
        """Into a mapped file, so that an index may be larger than the memory."""
        features, matrix = Features(folder, self.model), None
        progress = partial(self.context.progress, doing, total=len(features))
        for place, outputs in enumerate(features.outputs(partial(self._for_search, run), self.batch_size, progress)):
            if matrix is None:
                shape = len(features), len(outputs["embedding"])
                matrix = np.asarray(np.lib.format.open_memmap(file, "w+", np.float32, shape))
            matrix[place] = outputs["embedding"]
        return np.asarray(matrix)

    def _for_search(self, run: Callable[[Batch], Batch], batch: Batch) -> Batch:
        values = run(batch)["embedding"]
        if not np.isfinite(sizes := np.linalg.norm(values, axis=1, keepdims=True)).all():
            raise UserError(
                "an embedding is NaN or infinite, so there is no score; try a wider dtype, or quantize less"
            )
        return {"embedding": values / np.maximum(sizes, 1e-12) if self._is_cosine else values}

    def _search(self, queries: Array, index: Array) -> Iterator[dict[str, float]]:
        ids = list(self._beginnings)
        for places, scores in zip(*nearest(queries, index, _RANKED), strict=True):
            yield best_first(zip((ids[place] for place in places), scores.tolist(), strict=True))

    @cached_property
    def _is_cosine(self) -> bool:
        return bool(read_details(self.context.encoded)["method"]["similarity"] == "cosine")

    @cached_property
    def _beginnings(self) -> dict[str, str]:
        return dict(read_lines(self.context.encoded / _CORPUS / _DOCUMENTS))

    def scorer(self, details: Record) -> Scorer:
        return Relevance()

    def score(self, encoded: Path) -> Quality:
        """Its queries also search the baseline's index, which tells whether the documents must be embedded again."""
        quality, baseline = super().score(encoded), Path(self.context.assignment.baseline_scratch or "", _INDEX)
        if quality.agreement is None or quality.metric != Relevance.metric.name:
            return quality
        queries, index, scorer = np.load(self.context.scratch / _QUERIES), np.load(baseline, mmap_mode="r"), Relevance()
        if queries.shape[1] == index.shape[1]:
            for example, answer in zip(read_lines(encoded / EXAMPLES), self._search(queries, index), strict=True):
                scorer.add(example["label"], answer)
            quality.against_baseline["score_on_baseline_index"] = scorer.metrics()[quality.metric]
        return quality

    def sameness(self, baseline: Iterator[Record]) -> Callable[[Any, Any], bool]:
        return same_first(baseline)

    def distances(self, ours: Record, theirs: Record) -> dict[str, float]:
        first, second = (set(islice(side["answer"], 10)) for side in (ours, theirs))
        return {"overlap_at_10": len(first & second) / len(second)}

    def show(self, example: Record, answer: dict[str, float]) -> str:
        return self._beginnings.get(best := max(answer, key=answer.__getitem__), best)

    def shipped(self, encoded: Path) -> Shipped:
        files, settings = Pooling(self.model).shipped(encoded)
        settings |= picked(read_details(encoded)["method"], "max_length", "truncation_side", "prefixes", "similarity")
        usage = 'An input is `{"query": ...}` or `{"document": ...}`. Rank by the dot product of their answers.'
        return text_script(self.model, encoded, script_beside(__file__) | files, settings, usage)

    def shipped_examples(self, session: Session, folder: Path, count: int) -> list[tuple[Any, Any]]:
        """The vectors that were searched with, and in."""
        assert self.context.job.dataset
        encoded, found = self.context.encoded, []
        queries = (example["inputs"][0] for example in read_lines(encoded / EXAMPLES))
        documents = (text for _, text in read_judged(self.context, self.context.job.dataset).documents())
        run = partial(self._for_search, self.forward(encoded, session))
        for role, texts, place in (("query", queries, encoded), ("document", documents, encoded / _CORPUS)):
            for row, text in enumerate(islice(texts, max(1, count // 2))):
                found.append(({role: text}, run(self.features(place).batch([row]))["embedding"][0].tolist()))
        return found


def _write_corpus(
    folder: Path, texts: Iterator[tuple[str, str]], tokenize: Callable[[list[str]], Any], counts: Counter[str]
) -> int:
    """Returns the number of documents, and adds to the counts."""
    folder.mkdir()
    count = 0
    with write_features(folder) as add_feature, write_lines(folder / _DOCUMENTS) as add_document:
        while some := list(islice(texts, _AT_ONCE)):
            encoded = tokenize([text for _, text in some])
            for place, (key, text) in enumerate(some):
                feature = {name: encoded[name][place] for name in ("input_ids", "token_type_ids") if name in encoded}
                if not feature["input_ids"]:
                    raise UserError(f"the document `{key}` has no token; give it a text, or remove it")
                add_feature(feature)
                add_document([key, text[:_SHOWN_CHARACTERS]])
                counts["empty_documents"] += not text
            counts["truncated_documents"] += sum(bool(each.overflowing) for each in encoded.encodings or ())
            count += len(some)
    if not count:
        raise UserError("the data has no documents; check dataset.columns")
    return count
