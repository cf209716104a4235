"""Text classification of one text or a pair: one class, several classes, or a number."""

import re
from functools import partial
from pathlib import Path

from runner.contracts.context import Context
from runner.contracts.shipped import Shipped
from runner.contracts.signature import Signature, Tensor
from runner.core.errors import UserError
from runner.data.columns import LIKELY_TEXT_PAIR, SURE_TEXT_PAIR, TEXT, TEXT_PAIR, Role
from runner.data.rows import open_rows
from runner.data.table import Row, Table
from runner.spec.dataset import Dataset
from runner.tasks.common import targets
from runner.tasks.common.classifier import LABEL, Classifier
from runner.tasks.common.labels import Labels
from runner.tasks.common.rows import refuse_keys, row_texts
from runner.tasks.common.scored import Example, Plan, read_details
from runner.tasks.common.scripts import SAMPLE_TEXTS, picked, script_beside, text_script
from runner.tasks.common.tokenizer import TextTokenizer, choose_length

# Labels such as these are about two texts.
_ABOUT_A_PAIR = re.compile("entail|contradict|duplicate|paraphrase|equivalent|relevant|refute|disagree", re.IGNORECASE)


class TextClassification(Classifier):
    sample_rows = SAMPLE_TEXTS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.pad_left = self.model.config.get("model_type") == "xlnet"  # It classifies from the last position.

    @property
    def batch_size(self) -> int:
        # A decoder finds a row's last token by the padding id, so without one it cannot take a padded batch.
        pad_id = self.model.pad_id
        return super().batch_size if self.model.config.get("pad_token_id", pad_id) == pad_id else 1

    def signature(self) -> Signature:
        logits = Tensor("logits", "float32", ("batch",))
        return Signature("AutoModelForSequenceClassification", self.inputs(), (logits,))

    def plan(self, dataset: Dataset, folder: Path, labelled: bool) -> Plan:
        refuse_keys(dataset, ("stride",), "is for tasks with windows, and a long text is cut instead")
        adapt = partial(self._adapt, dataset)
        rows = open_rows(self.context, dataset, (TEXT, self._second_text(), LABEL), labelled=labelled, adapt=adapt)
        labels = Labels(self.model, dataset, rows.class_names("label"))
        read, method, details = self.read_labels(rows, dataset, labels, labelled)
        tokenizer = TextTokenizer(self.model, folder)
        length = choose_length(self.model, dataset, tokenizer.limit)
        if length <= tokenizer.loaded.num_special_tokens_to_add("text_pair" in rows.columns) + 1:
            raise UserError(f"dataset.max_length = {length} leaves no room for text; raise it")

        def example(row: Row) -> Example | None:
            if not all(texts := row_texts(rows, row)):
                return None
            feature, cut = tokenizer.feature(texts, length)
            label = read(row["label"]) if read else None
            return Example([text.strip() for text in texts], label, [feature], cut, raw=texts)

        method |= {"max_length": length, "truncation_side": tokenizer.loaded.truncation_side}
        return Plan(rows, bool(read), example, method, details)

    def shipped(self, encoded: Path) -> Shipped:
        files, settings = self.shipped_classes(details := read_details(encoded))
        settings |= picked(details["method"], "max_length", "truncation_side")
        usage = "An input is a text, or a list of two. Its answer is a class, a list of classes or a number."
        return text_script(self.model, encoded, script_beside(__file__) | files, settings, usage)

    def _second_text(self) -> Role:
        # sentence-transformers leaves one of these keys in the config of a cross-encoder.
        if self.model.config.keys() & {"sbert_ce_default_activation_function", "sentence_transformers"}:
            return SURE_TEXT_PAIR
        compares = self.width == 1 or _ABOUT_A_PAIR.search(str(self.model.config["id2label"]))
        return LIKELY_TEXT_PAIR if compares else TEXT_PAIR

    def _adapt(self, dataset: Dataset, table: Table) -> Table:
        return targets.with_flag_columns(table, Labels(self.model, dataset, None).outputs) if self.several else table
