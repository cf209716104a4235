"""The columns of a row beside its source: the references, and the document that it is from."""

from dataclasses import replace

from runner.data.columns import Role
from runner.data.table import Row, Table
from runner.spec.dataset import Dataset
from runner.tasks.text_generation.answers import OpenQuestions
from runner.tasks.text_generation.prompts import QuestionReader, cell_text

_SOURCE_NAMES = ("source", "src", "input", "article", "document", "dialogue", "sentence", "content", "body")
_REFERENCE_NAMES = ("target", "tgt", "translation", "summary", "highlights", "abstract", "output", "ref", "label")


def _are_texts(values: list[object]) -> bool:
    return (
        all(isinstance(value, str) for value in values) and sum(" " in str(value) for value in values) > len(values) / 3
    )


# Neither is told from the other by its content, so with two unknown names the spec must say which is which.
SOURCE = Role("text", _SOURCE_NAMES, _are_texts)
_REFERENCE = Role("reference", _REFERENCE_NAMES, _are_texts, required=False, is_label=True)
_GROUP = Role("group", ("doc", "doc_id", "docid", "document_id"), lambda _: False, required=False, is_label=True)


class References(OpenQuestions):
    @staticmethod
    def columns(dataset: Dataset) -> tuple[tuple[Role, ...], dict[str, str]]:
        return (_REFERENCE, _GROUP), {}

    def group(self, row: Row) -> str | None:
        return cell_text(self.rows, row.get("group")) or None


def source_reader(dataset: Dataset) -> QuestionReader:
    reader = QuestionReader(dataset)
    reader.roles = (SOURCE,) if reader.roles else ()
    return reader


def with_languages(table: Table) -> Table:
    """The Hub's translations are one column of objects, such as {"en": ..., "de": ...}. Each becomes a column."""
    first = next(table.rows(), {}).get("translation")
    if not isinstance(first, dict):
        return table
    columns = [*(name for name in table.columns if name != "translation"), *first]
    return replace(table, columns=columns, rows=lambda: (row | (row.get("translation") or {}) for row in table.rows()))
