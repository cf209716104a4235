"""Embeddings of texts. Pairs are scored by how their cosines rank; any text, by its cosine to the baseline's."""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from runner.contracts.backend import Session
from runner.contracts.shipped import Shipped
from runner.contracts.signature import Array, Batch, Signature, Tensor
from runner.core.errors import UserError
from runner.core.records import Notice
from runner.data.columns import LIKELY_TEXT_PAIR, POSSIBLE_TEXT_PAIR, TEXT, Role, find_column, unused_text
from runner.data.rows import Rows, open_rows
from runner.data.table import Row
from runner.data.values import as_score
from runner.spec.dataset import Dataset
from runner.tasks.common import targets
from runner.tasks.common.rows import refuse_keys, row_texts
from runner.tasks.common.scored import Example, Plan, Record, ScoredTask, read_details
from runner.tasks.common.scorers import Correlations, Scorer
from runner.tasks.common.scripts import SAMPLE_TEXTS, picked, script_beside, text_script
from runner.tasks.common.tokenizer import TextTokenizer, choose_length
from runner.tasks.feature_extraction.pooling import Pooling


def _are_similarities(values: list[Any]) -> bool:
    """A stray word, `80%` or `4/5` is an error at its row, and must not hand the role to another column."""
    bare = (re.sub(r"\s*(%|/\d+)$", "", value) if isinstance(value, str) else value for value in values)
    numbers = [number for value in bare if (number := as_score(value, decimal_comma=True)) is not None]
    return len(numbers) > len(values) / 2 and min(numbers) < 100  # No scale starts so high, but years and ids do.


_STATES = "last_hidden_state"
_TARGETS = "target_embeddings"
_SCORES = ("score", "similarity", "similarity_score", "relatedness_score", "is_duplicate", "gold_score")
_SIMILARITY = Role("label", (*_SCORES, "gold", "target"), _are_similarities, required=False, is_label=True)
# A pair agrees if its cosine is this near the baseline's; a single text, if its cosine to the baseline is this near 1.
_SAME_COSINE = 0.01


class FeatureExtraction(ScoredTask):
    has_windows = False
    sample_rows = SAMPLE_TEXTS

    def signature(self) -> Signature:
        config = self.model.config
        encoder_only = config.get("is_encoder_decoder") or "EncoderModel" in str(config.get("architectures"))
        outputs = (Tensor(_STATES, "float32", ("batch", "sequence")),)
        return Signature("AutoModelForTextEncoding" if encoder_only else "AutoModel", self.inputs(), outputs)

    def training_targets(self, batch: Batch) -> Batch:
        """A model with no head has no loss, so it is distilled towards these."""
        random = np.random.default_rng(self.context.job.seed)
        return {_TARGETS: random.standard_normal((len(batch["input_ids"]), 1), np.float32)}

    def training_loss(self, forward: Callable[..., Any], tensors: dict[str, Any]) -> Any:
        states = forward(**{name: tensor for name, tensor in tensors.items() if name != _TARGETS})[_STATES]
        return (states.mean(dim=1) - tensors[_TARGETS]).square().mean()

    def tokenizer_rows(self, inputs: list[Any]) -> list[Any]:
        """Each text of a pair is a row of its own."""
        return inputs

    def plan(self, dataset: Dataset, folder: Path, labelled: bool) -> Plan:
        refuse_keys(dataset, ("stride", "labels", "label_map"), "has no effect on embeddings")
        rows = self._open(dataset, labelled)
        read = targets.numbers(rows, dataset) if "label" in rows.columns else None
        pooling, tokenizer, method = self.prepare(dataset, folder)
        length, prefix = method["max_length"], pooling.prefix(self.context, "query", for_similarity=True)

        def example(row: Row) -> Example | None:
            texts = row_texts(rows, row)
            features, cut = zip(
                *(tokenizer.feature([pooling.text(text, prefix)], length) for text in texts), strict=True
            )
            if not (all(texts) and all(feature["input_ids"] for feature in features)):
                return None
            label = read(row["label"]) if read else None
            return Example([text.strip() for text in texts], label, [*features], any(cut), raw=texts)

        return Plan(rows, bool(read), example, method | ({"prompt": prefix} if prefix else {}))

    def prepare(self, dataset: Dataset, folder: Path) -> tuple[Pooling, TextTokenizer, Record]:
        """Saves what embedding takes. The record says how texts are cut and pooled."""
        pooling = Pooling(self.model)
        pooling.save_weights(folder)
        if self.context.job.has_own_graph and not Path(self.model.folder, "modules.json").is_file():
            message = "The graph comes without sentence-transformers' files, so its tokens are pooled by their mean"
            remedy = "Name the original model at the top of the spec, and the graph in its experiment."
            self.context.warn(Notice(code="pooling_guessed", message=message, remedy=remedy))
        tokenizer = TextTokenizer(self.model, folder, **pooling.tokenizer_options)
        limit = min(pooling.max_length or tokenizer.limit, self.model.max_length or 2**31)
        length = choose_length(self.model, dataset, limit)
        if length <= tokenizer.loaded.num_special_tokens_to_add(False):
            raise UserError(f"dataset.max_length = {length} leaves no room for text; raise it")
        return (
            pooling,
            tokenizer,
            {"max_length": length, "truncation_side": tokenizer.loaded.truncation_side, **pooling.method},
        )

    def _open(self, dataset: Dataset, labelled: bool) -> Rows:
        """Beside a single text, a label is a class or the like, and says nothing of similarity."""
        roles = (TEXT, POSSIBLE_TEXT_PAIR, _SIMILARITY)
        rows = open_rows(self.context, dataset, roles, labelled=False)
        if "text_pair" not in rows.columns and any(find_column(rows.table, name) for name in _SCORES):
            roles = (TEXT, LIKELY_TEXT_PAIR, _SIMILARITY)
            rows = open_rows(self.context, dataset, roles, labelled=False)
        if labelled and "text_pair" in rows.columns:
            return open_rows(self.context, dataset, roles)
        if labelled and dataset.columns.label:
            raise UserError("a label gives the similarity of two texts; set dataset.columns.text_pair, or remove label")
        stated = dataset.columns.model_dump(exclude_none=True)
        if labelled and (notice := unused_text(rows.table, roles, stated, rows.columns)):
            self.context.warn(notice)
        return rows

    def forward(self, encoded: Path, session: Session) -> Callable[[Batch], Batch]:
        embed = Pooling(self.model).embedder(encoded)

        def pooled(batch: Batch) -> Batch:
            if (states := session.run(batch)[_STATES]).shape[:-1] != batch["attention_mask"].shape:
                raise UserError(f"the graph gives {list(states.shape)}, not a state for each token; export {_STATES}")
            return {"embedding": embed(states, batch["attention_mask"])}

        return pooled

    def prediction(self, details: Record, example: Record, windows: list[tuple[Batch, Batch]]) -> Record:
        """The answer is a pair's cosine, or a single text's embedding."""
        embeddings = [output["embedding"] for _, output in windows]
        packed = [b64encode(embedding.tobytes()).decode() for embedding in embeddings]
        return {"answer": _cosine(*embeddings), "embeddings": packed} if len(packed) == 2 else {"answer": packed[0]}

    def scorer(self, details: Record) -> Scorer:
        return Correlations()

    def shipped(self, encoded: Path) -> Shipped:
        method = read_details(encoded)["method"]
        files, settings = Pooling(self.model).shipped(encoded)
        settings |= picked(method, "max_length", "truncation_side") | {"prefix": method.get("prompt", "")}
        usage = "For a text, the answer is its embedding. For a list of two, it is their cosine."
        return text_script(self.model, encoded, script_beside(__file__) | files, settings, usage)

    def shipped_example(self, example: Example, prediction: Record) -> tuple[Any, Any]:
        texts, answer = example.raw or example.inputs, prediction["answer"]
        return (texts[0], _unpacked(answer).tolist()) if len(texts) == 1 else (texts, answer)

    def show(self, example: Record, answer: Any) -> str:
        if isinstance(answer, str):
            return f"[{', '.join(f'{value:.3g}' for value in _unpacked(answer)[:4])}, ...]"
        return f"{answer:.6g}"

    def sameness(self, baseline: Iterator[Record]) -> Callable[[Any, Any], bool]:
        def same(ours: Any, theirs: Any) -> bool:
            if isinstance(ours, str):
                return self.distances({"answer": ours}, {"answer": theirs}).get("cosine", 0) >= 1 - _SAME_COSINE
            return bool(abs(ours - theirs) <= _SAME_COSINE)

        return same

    def distances(self, ours: Record, theirs: Record) -> dict[str, float]:
        found = {"mae": abs(ours["answer"] - theirs["answer"])} if "embeddings" in ours else {}
        first, second = (list(map(_unpacked, side.get("embeddings", [side["answer"]]))) for side in (ours, theirs))
        if len(first[0]) != len(second[0]):  # Another model's.
            return found
        return found | {"cosine": float(np.mean(list(map(_cosine, first, second))))}


def _unpacked(text: str) -> Array:
    return np.frombuffer(b64decode(text), np.float32)


def _cosine(first: Array, second: Array) -> float:
    """Rounded, so that pairs of equal texts tie, and are not ranked by the noise of their batches."""
    first, second = first.astype(np.float64), second.astype(np.float64)
    return round(float(first @ second / max(np.sqrt((first @ first) * (second @ second)), 1e-300)), 9)
