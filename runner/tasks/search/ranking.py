"""Ranking: a cross-encoder scores each of the candidates that the data gives a query."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from runner.contracts.shipped import Shipped
from runner.contracts.signature import Batch
from runner.core.errors import UserError
from runner.data.judgements import read_judged
from runner.data.table import Row
from runner.spec.dataset import Dataset
from runner.tasks.common.rows import refuse_keys
from runner.tasks.common.scored import Example, Plan, Record, read_details
from runner.tasks.common.scorers import Scorer
from runner.tasks.common.scripts import picked, text_script
from runner.tasks.common.tokenizer import TextTokenizer, choose_length
from runner.tasks.search.relevance import Relevance, best_first, same_first, warn_of
from runner.tasks.text_classification.task import TextClassification

_SHOWN_CHARACTERS = 80


class Ranking(TextClassification):
    """An example's inputs are its query, and a list of each candidate's id and first words."""

    has_windows = False
    sample_rows: Sequence[Row] = tuple(
        {"query": "when does it open", "document": text} for text in ("It opens at nine.", "It is red.")
    )

    def plan(self, dataset: Dataset, folder: Path, labelled: bool) -> Plan:
        refuse_keys(dataset, ("stride", "labels", "label_map", "unanswerable", "metrics"), "is not for ranking")
        if self.width > 2:
            raise UserError(f"{self.model.name} has {self.width} outputs, and a ranker has one or two; correct `task`")
        judged, tokenizer = read_judged(self.context, dataset), TextTokenizer(self.model, folder)
        texts, length = dict(judged.documents()), choose_length(self.model, dataset, tokenizer.limit)
        lists = [row["grades"] for row in judged.queries.table.rows()]
        if labelled and all(len(set(grades.values()) if judged.has_grades else grades) < 2 for grades in lists):
            raise UserError(
                f"no query of {judged.queries.table.name} has candidates of unlike grades, so any order is right; "
                "add some with the grade 0"
            )
        if labelled:
            warn_of(self.context, judged.counts)

        def example(row: Row) -> Example | None:
            if not (row["query"].strip() and (ids := [key for key in row["grades"] if key in texts])):
                return None
            features, cut = zip(*(tokenizer.feature([row["query"], texts[key]], length) for key in ids), strict=True)
            label = row["grades"] if judged.has_grades and any(row["grades"].values()) else None
            shown = [row["query"], [f"{key}\t{texts[key][:_SHOWN_CHARACTERS]}" for key in ids]]
            return Example(shown, label, [*features], any(cut), raw=[row["query"], *(texts[key] for key in ids)])

        method = {"max_length": length, "truncation_side": tokenizer.loaded.truncation_side, "columns": judged.columns}
        return Plan(judged.queries, judged.has_grades, example, method | +judged.counts)

    def tokenizer_rows(self, inputs: list[Any]) -> list[Any]:
        """None, as the examples keep only the start of each candidate."""
        return []

    def prediction(self, details: Record, example: Record, windows: list[tuple[Batch, Batch]]) -> Record:
        """Of two outputs, the second stands for `relevant`."""
        logits = (outputs["logits"] for _, outputs in windows)
        scores = [float(each[0] if len(each) == 1 else each[1] - each[0]) for each in logits]
        ids = (candidate.partition("\t")[0] for candidate in example["inputs"][1])
        return {"answer": best_first(zip(ids, scores, strict=True)), "scores": scores}

    def scorer(self, details: Record) -> Scorer:
        return Relevance()

    def sameness(self, baseline: Iterator[Record]) -> Callable[[Any, Any], bool]:
        return same_first(baseline)

    def shares_names(self, ours: Record, theirs: Record) -> bool:
        return True

    def distances(self, ours: Record, theirs: Record) -> dict[str, float]:
        return {}

    def show(self, example: Record, answer: dict[str, float]) -> str:
        texts = dict(candidate.split("\t", 1) for candidate in example["inputs"][1])
        return str(texts.get(best := max(answer, key=answer.__getitem__), best))

    def shipped(self, encoded: Path) -> Shipped:
        settings = picked(read_details(encoded)["method"], "max_length", "truncation_side")
        usage = "An input is a list of a query and its candidates. The answer has a score for each; `order` ranks them."
        return text_script(
            self.model, encoded, {"predict.py": Path(__file__).with_name("shipped_ranking.py")}, settings, usage
        )

    def shipped_example(self, example: Example, prediction: Record) -> tuple[Any, Any] | None:
        return super().shipped_example(example, {"answer": prediction["scores"]})
