"""Queries with their judged documents, from BEIR's layout or from a plain table."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from runner.contracts.context import Context
from runner.core.errors import UserError
from runner.data.columns import Role, find_column
from runner.data.files import SUFFIXES, by_first_word, read_file, suffix_of
from runner.data.rows import Rows, open_rows
from runner.data.splits import choose_split
from runner.data.table import ReadOptions, Row, Table, fold, listing
from runner.data.values import as_list, as_number, as_text, is_missing
from runner.spec.dataset import Columns, Dataset
from runner.spec.fields import is_local

_DOCUMENTS = ("passage", "doc", "positive", "positives", "pos", "context", "candidates", "answer", "text")
_GRADES = ("relevance", "relevant", "is_relevant", "is_selected", "score", "rel", "grade", "target")
_IDS = {"corpus": ("_id", "corpus_id", "doc_id", "docid", "id"), "queries": ("_id", "query_id", "qid", "id")}
_NUMBERED_NEGATIVE = re.compile(r"(hard_)?neg(ative)?_?\d+")
_MOST_GRADES = 5
_QRELS = (("query_id", "qid", "query"), ("corpus_id", "doc_id", "docid", "document_id", "pid"), (*_GRADES, "label"))
_WORDS = {"true": 1, "yes": 1, "false": 0, "no": 0}


_ROLES = (
    Role("query", ("question", "anchor", "query_text"), lambda _: False),
    Role("document", _DOCUMENTS, lambda _: False),
    Role("label", _GRADES, lambda _: False, required=False, is_label=True),
    Role("negative", ("neg", "hard_negative", "hard_negatives"), lambda _: False, required=False),
)


@dataclass
class Judged:
    """A query's `grades` are by its documents' ids. Above 0, a document is relevant."""

    queries: Rows  # With the roles `query` and `grades`.
    documents: Callable[[], Iterator[tuple[str, str]]]  # Each one's id and text.
    columns: dict[str, str]  # For the report.
    has_grades: bool = True  # Else every document is taken to be relevant to its query.
    counts: Counter[str] = field(default_factory=Counter)


def is_beir(dataset: Dataset) -> bool:
    return is_local(dataset.path) and Path(dataset.path, "qrels").is_dir()


def read_judged(context: Context, dataset: Dataset) -> Judged:
    """`part` and `limit` choose queries. The documents are always all."""
    judged = _from_beir(context, dataset) if is_beir(dataset) else _from_table(context, dataset)
    table = judged.queries.table
    plain = dataset.model_copy(update={"columns": Columns(), "split": table.facts.get("split")})
    roles = (Role("query", (), any), Role("grades", (), any))
    return replace(judged, queries=open_rows(context, plain, roles, read=lambda _: table))


def _queries(name: str, grades: list[tuple[str, dict[str, int]]], facts: dict[str, Any]) -> Rows:
    rows = [{"query": query, "grades": each} for query, each in grades]
    return Rows(Table(name, ["query", "grades"], lambda: iter(rows), facts=facts, length=len(rows)), {}, None, None)


def _from_table(context: Context, dataset: Dataset) -> Judged:
    rows = open_rows(context, dataset.model_copy(update={"part": None, "limit": None}), _ROLES, adapt=_with_negatives)
    if "label" not in rows.columns and dataset.columns.label is None:
        _refuse_possible_grades(rows)
    texts, grades, counts = dict[str, str](), dict[str, dict[str, int]](), Counter[str]()
    for number, row in rows:
        try:
            for text, grade in _judgements(rows, row):
                if not (text.strip() and (query := rows.text(row["query"])).strip()):
                    counts["pairs_without_text"] += 1
                    continue
                # Ties are broken by id, so it must say nothing of the order in the file.
                texts[key := hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]] = text
                if grades.setdefault(query, {}).setdefault(key, grade) != grade:
                    raise ValueError("it judges a document that its query has with another grade; keep one")
        except ValueError as error:
            raise UserError(f"{rows.table.name}, row {number}: {error}") from error
    queries, has_grades = (
        _queries(rows.table.name, list(grades.items()), rows.table.facts),
        {"label", "negative"} & rows.columns.keys(),
    )
    return Judged(queries, lambda: iter(texts.items()), rows.columns, bool(has_grades), counts)


def _with_negatives(table: Table) -> Table:
    """`negative_1`, `negative_2` and so on become one column of lists."""
    if not (numbered := [name for name in table.columns if _NUMBERED_NEGATIVE.fullmatch(fold(name))]):
        return table
    if other := find_column(table, "negative"):
        numbered.append(other)

    def rows() -> Iterator[Row]:
        return ({**row, "negative": [row.get(name) for name in numbered]} for row in table.rows())

    return replace(table, columns=[*(name for name in table.columns if name not in numbered), "negative"], rows=rows)


def _refuse_possible_grades(rows: Rows) -> None:
    """Without grades every document counts as relevant. A column with a name that we do not know may say otherwise."""
    for column in (name for name in rows.table.columns if name not in rows.columns.values()):
        of_query: dict[str, set[str]] = {}
        for row in rows.table.rows():
            of_query.setdefault(as_text(row.get(rows.columns["query"])), set()).add(fold(str(row.get(column))))
        values = set().union(*of_query.values())
        are_numbers = all(value in _WORDS or as_number(value) in range(-1, _MOST_GRADES) for value in values)
        varies = any(len(each) > 1 for each in of_query.values())
        if 1 < len(values) <= _MOST_GRADES and (are_numbers or varies):
            raise UserError(
                f"the column `{column}` of {rows.table.name} could say which documents are relevant; set "
                f'dataset.columns.label to "{column}" if it holds grades from 0 up, or to "" if all are relevant'
            )


def _judgements(rows: Rows, row: Row) -> list[tuple[str, int]]:
    documents, labels = _listed(row["document"]), _listed(row["label"]) if "label" in row else None
    if labels is not None and len(labels) != len(documents):
        raise ValueError(f"it has {len(documents)} document(s) and {len(labels)} grade(s); give each document one")
    pairs = zip(documents, [1] * len(documents) if labels is None else map(_grade, labels), strict=True)
    negatives = ((cell, 0) for cell in _listed(row.get("negative")) if not is_missing(cell))
    return [(rows.text(cell), grade) for cell, grade in (*pairs, *negatives)]


def _listed(cell: Any) -> list[Any]:
    if isinstance(cell, str) and re.fullmatch(r"""\s*\[(['"].*['"]|[\d, ]*)\]\s*""", cell, re.DOTALL):
        cell = as_list(cell, "(?!)")  # As a CSV file holds one.
    items = cell if isinstance(cell, list) else [cell]
    if any(isinstance(item, dict | list) for item in items):
        raise ValueError("a document is an object or a list; give each as a plain text")
    return items


def _grade(cell: Any) -> int:
    grade = _WORDS.get(fold(cell), as_number(cell))
    if grade is None or grade % 1:
        raise ValueError(f"its grade `{cell}` is no whole number; give 0 to what is not relevant, and more to what is")
    return max(0, int(grade))


def _from_beir(context: Context, dataset: Dataset) -> Judged:
    folder = Path(dataset.path)
    if dataset.columns != Columns():
        raise UserError("BEIR's layout names its own columns; remove dataset.columns")
    reading = ReadOptions(
        dataset, "table", frozenset({"title", "text", *sum((*_IDS.values(), *_QRELS), ())}), context.warn
    )
    files = by_first_word((folder / "qrels").glob("[!.]*"))
    if not files:
        raise UserError(f"{folder / 'qrels'} has no table of judgements; add one such as test.tsv")
    split = choose_split(dataset, files)
    grades, queries = _read_qrels(read_file(files[split], reading)), dict(_texts(folder, "queries", reading))
    known, counts = set(), Counter[str]()
    for key, text in _texts(folder, "corpus", reading):
        known.add(key)
        counts["queries_in_corpus"] += key in grades and text.endswith(queries.get(key) or "\0")
    if unknown := [key for key in grades if key not in queries]:
        raise UserError(f"{files[split].name} judges the query `{unknown[0]}`, which the queries lack; add it there")
    relevant = [key for each in grades.values() for key, grade in each.items() if grade > 0]
    counts["unknown_documents"] = len(missing := [key for key in relevant if key not in known])
    if len(missing) > len(relevant) / 2:
        raise UserError(f"most relevant documents, such as `{missing[0]}`, are not in the corpus; check their ids")
    listed = _queries(
        folder.name, [(text, grades[key]) for key, text in queries.items() if key in grades], {"split": split}
    )
    return Judged(
        listed, lambda: _texts(folder, "corpus", reading), {"query": "text", "document": "title and text"}, True, counts
    )


def _read_qrels(table: Table) -> dict[str, dict[str, int]]:
    columns = [_column(table, names) for names in _QRELS] if table.named else table.columns
    if len(columns) == 4:  # TREC's second column is unused.
        columns = [columns[0], *columns[2:]]
    if len(columns) != 3:
        raise UserError(f"{table.name} needs `query-id`, `corpus-id` and `score`; it has {listing(table.columns)}")
    grades: dict[str, dict[str, int]] = {}
    for number, row in enumerate(table.rows(), 1):
        query, document = (as_text(row[column]) for column in columns[:2])
        try:
            if grades.setdefault(query, {}).setdefault(document, grade := _grade(row[columns[2]])) != grade:
                raise ValueError(f"it judges `{document}` a second time, with another grade; keep one")
        except ValueError as error:
            raise UserError(f"{table.name}, row {number}: {error}") from error
    return grades


def _texts(folder: Path, name: str, reading: ReadOptions) -> Iterator[tuple[str, str]]:
    files = [file for file in sorted(folder.glob(f"{name}.*")) if suffix_of(file) in SUFFIXES]
    if len(files) != 1:
        raise UserError(f"{folder} needs one file such as {name}.jsonl beside qrels/, and has {len(files)}")
    table, seen = read_file(files[0], reading), set()
    key, text = _column(table, _IDS[name]), _column(table, ("text",))
    title = (find_column(table, "title") or "title") if name == "corpus" else ""
    for number, row in enumerate(table.rows(), 1):
        if not (own := as_text(row.get(key))) or own in seen:
            raise UserError(f"{table.name}, row {number}: its id `{own}` is empty or taken; give each row its own")
        seen.add(own)
        yield own, f"{as_text(row.get(title))} {as_text(row.get(text))}".strip()


def _column(table: Table, names: tuple[str, ...]) -> str:
    if found := next(filter(None, (find_column(table, name) for name in names)), None):
        return found
    raise UserError(f"{table.name} has no column `{names[0]}`; it has {listing(table.columns)}")
