"""Finds the column for each role: from the spec, else from the dataset's card, else from names and types."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from typing import Any

from runner.errors import UserError
from runner.worker.data.table import Table, fold, listing
from runner.worker.data.values import as_number, is_missing

_SAMPLE_ROWS = 200
_ROW_IDS = frozenset({"id", "idx", "index", "row", "guid", "uid", "unnamed: 0", "__index_level_0__"})
_CARD_ROLES = {"target": "label", "text1": "text", "text2": "text_pair", "ner_tags": "tags"}
_PAIRS = (
    ("text", "text_pair"),
    ("premise", "hypothesis"),
    ("question", "sentence"),
    ("question", "passage"),
    ("query", "passage"),
    *((stem + first, stem + second)
      for stem in ("text", "sentence", "question")
      for first, second in (("1", "2"), ("_1", "_2"), ("_a", "_b"))),
)  # fmt: skip


@dataclass(frozen=True)
class Role:
    """What a task needs of one column."""

    name: str  # Its key in `dataset.columns`.
    also_called: tuple[str, ...]
    fits: Callable[[list[Any]], bool]  # Whether a column's first values could serve.
    required: bool = True
    is_label: bool = False


def is_prose(values: list[Any]) -> bool:
    """Texts differ from row to row, and are several words or, in scripts without spaces, several letters."""
    texts = [value.strip() for value in values if isinstance(value, str) and as_number(value) is None]
    wordy = sum(" " in text or (len(text) > 5 and not text.isascii()) for text in texts)
    return wordy > len(values) / 3 and len(set(texts)) > min(len(texts) / 2, 20)


TEXT = Role("text", ("sentence", "review", "content", "comment", "comment_text", "tweet", "body", "document"), is_prose)
TEXT_PAIR = Role("text_pair", (), lambda values: False, required=False)


def expected_names(roles: Sequence[Role], stated: dict[str, str]) -> frozenset[str]:
    names = [name for role in roles for name in (role.name, *role.also_called)]
    return frozenset(map(fold, [*names, *filter(None, stated.values()), *_ROW_IDS, *sum(_PAIRS, ())]))


def find_column(table: Table, name: str) -> str | None:
    return name if name in table.columns else next((one for one in table.columns if fold(one) == fold(name)), None)


def choose_columns(table: Table, roles: Sequence[Role], stated: dict[str, str], task: str) -> dict[str, str]:
    """The column of each role that has one. In `stated`, an empty name says that there is none."""
    chosen = {role: name and _stated(table, role, name) for role, name in stated.items()}
    from_card = _from_card(table, task)
    if "text" in chosen:
        from_card.pop("text_pair", None)
    for role in roles:
        if role.name in from_card and from_card[role.name] not in chosen.values():
            chosen.setdefault(role.name, from_card[role.name])
    sample = list(islice(table.rows(), _SAMPLE_ROWS))
    if not sample:
        raise UserError(f"{table.name} has no rows; give data that has some")
    values = {name: [row[name] for row in sample if not is_missing(row.get(name))] for name in table.columns}
    if TEXT_PAIR in roles and "text" not in chosen and "text_pair" not in chosen:
        chosen |= _pair(table, {name: cells for name, cells in values.items() if name not in chosen.values()})
    for find in (_by_name, _by_type):
        for role in roles:
            free = {name: cells for name, cells in values.items() if name not in chosen.values()}
            if role.name not in chosen and (found := find(role, free)):
                chosen[role.name] = _only(table, role, found)
    if missing := [role.name for role in roles if role.required and role.name not in chosen]:
        raise UserError(
            f"no column of {table.name} looks like `{missing[0]}`; "
            f"set dataset.columns.{missing[0]} to one of: {listing(table.columns)}"
        )
    return {role.name: chosen[role.name] for role in roles if chosen.get(role.name)}


def _stated(table: Table, role: str, name: str) -> str:
    if found := find_column(table, name):
        return found
    if name.isdecimal() and 1 <= int(name) <= len(table.columns):
        return table.columns[int(name) - 1]
    nearest = get_close_matches(name, table.columns, n=1)
    hint = f"did you mean `{nearest[0]}`? It has" if nearest else "it has"
    raise UserError(f"dataset.columns.{role}: {table.name} has no column `{name}`; {hint} {listing(table.columns)}")


def _from_card(table: Table, task: str) -> dict[str, str]:
    for entry in table.card:
        if entry.get("task", task) == task and isinstance(mapping := entry.get("col_mapping"), dict):
            # Answers are mapped field by field, as in `answers.text: answers.text`.
            roles = {str(role).partition(".")[0]: str(name).partition(".")[0] for name, role in _flat(mapping).items()}
            return {_CARD_ROLES.get(role, role): name for role, name in roles.items() if name in table.columns}
    return {}


def _flat(mapping: dict[Any, Any]) -> dict[Any, Any]:
    return {name: "answers" if isinstance(role, dict) else role for name, role in mapping.items()}


def _pair(table: Table, values: dict[str, list[Any]]) -> dict[str, str]:
    names = {fold(name): name for name in values}
    pairs = [[names[first], names[second]] for first, second in _PAIRS if first in names and second in names]
    if not table.named:
        pairs = [[name for name, cells in values.items() if is_prose(cells)]]
    return dict(zip(("text", "text_pair"), pairs[0], strict=True)) if len(pairs) == 1 and len(pairs[0]) == 2 else {}


def _by_name(role: Role, free: dict[str, list[Any]]) -> list[str]:
    exact = [name for name in free if fold(name) in (role.name, f"{role.name}s")]
    return exact or [name for name in free if fold(name) in role.also_called]


def _by_type(role: Role, free: dict[str, list[Any]]) -> list[str]:
    return [name for name, cells in free.items() if cells and not _is_row_id(name, cells) and role.fits(cells)]


def _is_row_id(name: str, cells: list[Any]) -> bool:
    numbers = list(map(as_number, cells))
    counts_up = len(cells) > 3 and numbers in (list(range(len(cells))), list(range(1, len(cells) + 1)))
    return counts_up or fold(name) in _ROW_IDS or fold(name).endswith("_id")


def _only(table: Table, role: Role, candidates: list[str]) -> str:
    if len(candidates) > 1:
        none = '; or to "" if there are no labels' if role.is_label else ""
        raise UserError(
            f"several columns of {table.name} could be `{role.name}`; "
            f"set dataset.columns.{role.name} to one of: {listing(candidates)}{none}"
        )
    return candidates[0]
