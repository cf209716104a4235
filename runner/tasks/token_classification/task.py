"""Token classification. A word takes the tag of its first subword, and a long sentence is read in windows."""

from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from runner.contracts.shipped import Shipped
from runner.contracts.signature import Batch, Signature, Tensor
from runner.data.columns import Role, is_prose
from runner.data.rows import open_rows
from runner.data.table import Row, fold
from runner.data.values import as_list
from runner.spec.dataset import Dataset
from runner.tasks.common.features import Feature
from runner.tasks.common.labels import Labels
from runner.tasks.common.rows import survey
from runner.tasks.common.scored import Example, Plan, Record, ScoredTask, read_details
from runner.tasks.common.scorers import Scorer
from runner.tasks.common.scripts import picked, script_beside, text_script
from runner.tasks.common.tokenizer import TextTokenizer, Windows, choose_length
from runner.tasks.token_classification.tags import Entities, Tags, as_iob2, entities


def _are_words(values: list[Any]) -> bool:
    def joined(value: Any) -> Any:
        return " ".join(value) if isinstance(value, list) and all(isinstance(item, str) for item in value) else value

    return is_prose(list(map(joined, values)))


def _are_tags(values: list[Any]) -> bool:
    return all(isinstance(value, list) for value in values)


_TOKENS = Role("tokens", ("token", "words", "word"), _are_words)
_TAGS = Role("tags", ("ner_tags", "ner_tag", "ner", "labels", "label", "tag"), _are_tags, required=False, is_label=True)


class TokenClassification(ScoredTask):
    sample_rows = ({"tokens": ["Maria", "Lopez", "flew", "from", "Lima", "to", "Oslo", "."]},)

    def signature(self) -> Signature:
        logits = Tensor("logits", "float32", ("batch", "sequence"))
        return Signature("AutoModelForTokenClassification", self.inputs(), (logits,))

    def training_targets(self, batch: Batch) -> Batch:
        random, classes = np.random.default_rng(self.context.job.seed), len(self.model.config["id2label"])
        return {"labels": random.integers(classes, size=batch["input_ids"].shape, dtype=np.int64)}

    def plan(self, dataset: Dataset, folder: Path, labelled: bool) -> Plan:
        rows = open_rows(self.context, dataset, (_TOKENS, _TAGS), layout="words", labelled=labelled)
        labels = Labels(self.model, dataset, rows.class_names("tags"))

        tags = Tags(labels)
        given = survey(rows, "tags", lambda cell: labels.listed(as_list(cell)) or [])
        matched = tags.match(set(chain.from_iterable(given)))
        labels.warn_if_by_position(self.context)
        # Byte-level tokenizers see a word's start only by the space before it.
        tokenizer = TextTokenizer(self.model, folder, offsets=True, add_prefix_space=True)
        windows = Windows.of(dataset, choose_length(self.model, dataset, tokenizer.limit))

        def example(row: Row) -> Example | None:
            words = [rows.text(word) for word in as_list(row["tokens"])]
            label = [matched[tag] for tag in labels.listed(as_list(row.get("tags"))) or ()]
            if label and len(label) != len(words):
                raise ValueError(f"{len(words)} words but {len(label)} tags; give each word one tag")
            return Example([words], label or None, _features(tokenizer, words, windows)) if any(words) else None

        return Plan(rows, bool(matched), example, windows.method, {"outputs": tags.outputs})

    def prediction(self, details: Record, example: Record, windows: list[tuple[Batch, Batch]]) -> Record:
        count = len(example["inputs"][0])
        tags, margins = ["O"] * count, [-1] * count  # A word of which the tokenizer keeps nothing stays `O`.
        for feature, output in windows:
            best, length = output["logits"].argmax(axis=-1), len(feature["word"])
            for place in np.flatnonzero(feature["word"] >= 0).tolist():
                # Of the windows that hold a word, the one that shows most on both sides of it decides.
                word, margin = feature["word"][place], min(place, length - 1 - place)
                if margin > margins[word]:
                    tags[word], margins[word] = details["outputs"][best[place]], margin
        return {"answer": tags}

    def scorer(self, details: Record) -> Scorer:
        return Entities()

    def shipped(self, encoded: Path) -> Shipped:
        details = read_details(encoded)
        settings = picked(details["method"], "max_length", "stride") | {"labels": details["outputs"]}
        usage = (
            "An input is a text, or a list of words as they were scored. `start` and `end` of an entity count words."
        )
        return text_script(self.model, encoded, script_beside(__file__), settings, usage)

    def shipped_example(self, example: Example, prediction: Record) -> tuple[Any, Any]:
        found = entities(prediction["answer"])
        return example.inputs[0], [{"kind": kind, "start": start, "end": end} for kind, start, end in found]

    def sameness(self, baseline: Iterator[Record]) -> Callable[[Any, Any], bool]:
        return _same_entities

    def shares_names(self, ours: Record, theirs: Record) -> bool:
        return _same_entities(ours["label"] or [], theirs["label"] or [])

    def show(self, example: Record, answer: Any) -> str:
        words = example["inputs"][0]
        return "; ".join(f"{' '.join(words[start:end])} ({kind})" for kind, start, end in entities(answer)) or "(none)"

    def module_inputs(self, details: Record, labels: list[Any], predictions: list[Record], features: Any) -> Record:
        answers = [as_iob2(prediction["answer"]) for prediction in predictions]
        return {"references": list(map(as_iob2, labels)), "predictions": answers}


def _same_entities(ours: list[str], theirs: list[str]) -> bool:
    return list(map(fold, as_iob2(ours))) == list(map(fold, as_iob2(theirs)))


def _features(tokenizer: TextTokenizer, words: list[str], windows: Windows) -> list[Feature]:
    encoding = tokenizer.backend.encode(words, is_pretokenized=True)
    word_ids = np.array([-1 if word is None else word for word in encoding.word_ids])
    first_subwords = np.where(np.diff(word_ids, prepend=-1) != 0, word_ids, -1)
    whole = {"input_ids": encoding.ids, "token_type_ids": encoding.type_ids, "word": first_subwords}
    return windows.cut(whole, word_ids >= 0)
