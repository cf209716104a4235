"""Finds the column for each role: from the spec, else from the dataset's card, else from names and types."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import islice, pairwise, permutations, product
from typing import Any, Literal

from runner.core.errors import UserError
from runner.core.records import Notice
from runner.data.table import Table, fold, listing
from runner.data.values import as_number, is_missing, is_placeholder

Cells = dict[str, list[Any]]  # The first values of each column, without the missing ones.

SAMPLE_ROWS = 200
_ROW_IDS = frozenset({"id", "idx", "index", "row", "guid", "uid", "unnamed: 0", "__index_level_0__"})
_ID_NAME = re.compile(r"(pair|row|q)_?id\d?|(\w+_)?(no|nr)\.?|#|(row|line)(_?num(ber)?)?")
_FEW_ROWS = 10  # Among no more than these, labels may well all differ.
_CARD_ROLES = {"target": "label", "text1": "text", "text2": "text_pair", "ner_tags": "tags"}
_TWINS = product(("text", "sentence", "question"), (("1", "2"), ("_1", "_2"), ("_a", "_b")))
_PAIRS = (
    *(("text", "text_pair"), ("premise", "hypothesis")),
    *(("question", "sentence"), ("question", "passage"), ("query", "passage")),
    *((stem + first, stem + second) for stem, (first, second) in _TWINS),
)
# Two names that differ as the marks do are a pair too. For a model that takes pairs, so is asking beside answering.
_ASKING = ("query", "question", "claim", "search_query", "search_term", "query_text", "question_text")
_ANSWERING = (
    *("document", "doc", "passage", "paragraph", "context", "sentence", "answer", "response", "evidence"),
    *("document_text", "doc_text", "passage_text", "answer_text"),
)
_MARKS = (("1", "2"), ("a", "b"), ("left", "right"), ("first", "second"), ("one", "two"))
_HALF_OF_A_PAIR = re.compile("|".join([*_ASKING, "premise", "hypothesis", "passage", r"(text|sentence)_?[2b]"]))
_ASIDES = re.compile(r"(.*_)?(title|notes?|remarks?|source|author|name|explanation|rationale|reason)")
_WEAK_NAMES = ("score", "rating")  # A retriever or a shop gives these too.
_TIME = re.compile(r".{0,20}\d:\d\d.{0,20}")


@dataclass(frozen=True)
class Role:
    """What a task needs of one column."""

    name: str  # Its key in `dataset.columns`.
    also_called: tuple[str, ...]
    fits: Callable[[list[Any]], bool]  # Whether a column's first values could serve.
    required: bool = True
    is_label: bool = False
    odds: Literal["low", "even", "high", "sure"] = "low"  # For a second text: those that the model reads one.


def is_prose(values: list[Any]) -> bool:
    """Whether a column holds texts: they vary, and have several words or, in scripts without spaces, letters."""
    texts = [value.strip() for value in values if isinstance(value, str) and as_number(value) is None]
    texts = [text for text in texts if not (_TIME.fullmatch(text) and sum(map(str.isdigit, text)) > 7)]
    wordy = sum(" " in text or (len(text) > 5 and not text.isascii()) for text in texts)
    return wordy > len(values) / 3 and len(set(texts)) > min(len(texts) / 2, 20)


def _are_sentences(values: list[Any]) -> bool:
    """Whether most values are longer than names are. They may repeat, as a query does for each of its documents."""
    texts = [value for value in values if isinstance(value, str)]
    long = sum(len(re.findall(r"[^\W\d]{2,}", text)) > 3 or (len(text) > 12 and not text.isascii()) for text in texts)
    return long > len(values) / 2


def _are_texts(values: list[Any]) -> bool:
    return sum(isinstance(value, str) and as_number(value) is None for value in values) > len(values) / 2


TEXT = Role("text", ("sentence", "review", "content", "comment", "comment_text", "tweet", "body", "document"), is_prose)
TEXT_PAIR = Role("text_pair", (), _are_texts, required=False)
POSSIBLE_TEXT_PAIR = replace(TEXT_PAIR, odds="even")  # The model takes one text or two, as a question and its answer.
LIKELY_TEXT_PAIR = replace(TEXT_PAIR, odds="high")  # It probably compares two texts: any second one could be its input.
SURE_TEXT_PAIR = replace(TEXT_PAIR, odds="sure")  # A query may then be a single word, and the same in every row.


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
    values = _first_values(table)

    def free() -> Cells:
        return {name: cells for name, cells in values.items() if name not in chosen.values()}

    # The second text is looked for only together with the first.
    second = next((role for role in roles if role.name == "text_pair" and not {"text", role.name} & set(chosen)), None)
    if second:
        chosen |= _pair(table, free(), second)
    for find, role in product((_by_name, _by_type), roles):
        if role.name in (*chosen, "text_pair") or not (found := find(role, free())):
            continue
        if len(found) > 1:
            for_a_pair = "; for a pair, set text_pair too" if second else ""
            more = '; or to "" if there are no labels' if role.is_label else for_a_pair
            raise UserError(
                f"several columns of {table.name} could be `{role.name}`; "
                f"set dataset.columns.{role.name} to one of: {listing(found)}{more}"
            )
        chosen[role.name] = name = found[0]
        if find is _by_type and role.is_label and name not in table.class_names and _may_be_ids(values[name]):
            raise UserError(
                f"the column `{name}` of {table.name} has another whole number in each row, so it could hold labels or "
                f'ids; set dataset.columns.{role.name} to "{name}" for labels, or to "" if there are none'
            )
    if missing := [role.name for role in roles if role.required and role.name not in chosen]:
        raise UserError(
            f"no column of {table.name} looks like `{missing[0]}`; "
            f"set dataset.columns.{missing[0]} to one of: {listing(table.columns)}"
        )
    if second and "text_pair" not in chosen:
        _refuse_likely_pair(table, second, chosen["text"], free())
    return {role.name: chosen[role.name] for role in roles if chosen.get(role.name)}


def unused_text(table: Table, roles: Sequence[Role], stated: dict[str, str], columns: dict[str, str]) -> Notice | None:
    """A warning, if the task could read two texts, and reads one beside another."""
    if all(role.name != "text_pair" for role in roles) or "text_pair" in columns | stated:
        return None
    unused = {name: cells for name, cells in _first_values(table).items() if name not in columns.values()}
    if not (texts := [name for name, cells in unused.items() if _are_sentences(cells) or _is_half(name, cells)]):
        return None
    message = f"the model reads `{columns['text']}` alone, and not the text in {listing(texts)}"
    remedy = 'For a pair, set dataset.columns.text and text_pair; for one text, set text_pair = "".'
    return Notice(code="unused_text", message=message, remedy=remedy)


def _first_values(table: Table) -> Cells:
    if not (sample := list(islice(table.rows(), SAMPLE_ROWS))):
        raise UserError(f"{table.name} has no rows; give data that has some")
    return {name: [row[name] for row in sample if not is_missing(row.get(name))] for name in table.columns}


def _stated(table: Table, role: str, name: str) -> str:
    if found := find_column(table, name):
        return found
    if name.isdecimal() and 1 <= int(name) <= len(table.columns):
        return table.columns[int(name) - 1]
    nearest = get_close_matches(name, table.columns, n=1)
    hint = f"did you mean `{nearest[0]}`? It has" if nearest else "it has"
    key = f"columns.{role}" if role.isidentifier() else role
    raise UserError(f"dataset.{key}: {table.name} has no column `{name}`; {hint} {listing(table.columns)}")


def _from_card(table: Table, task: str) -> dict[str, str]:
    for entry in table.card:
        if entry.get("task", task) == task and isinstance(mapping := entry.get("col_mapping"), dict):
            # Answers are mapped field by field, as in `answers.text: answers.text`.
            flat = {name: "answers" if isinstance(role, dict) else role for name, role in mapping.items()}
            roles = {str(role).partition(".")[0]: str(name).partition(".")[0] for name, role in flat.items()}
            return {_CARD_ROLES.get(role, role): name for role, name in roles.items() if name in table.columns}
    return {}


def _pair(table: Table, free: Cells, second: Role) -> dict[str, str]:
    pairs = _named_pairs(free, second) if table.named else [[name for name in free if is_prose(free[name])]]
    if len(pairs) > 1:
        readings = ", or ".join(f"`{first}` and `{second}`" for first, second in pairs[:4])
        raise UserError(
            f"the pair of texts in {table.name} could be {readings}; set dataset.columns.text and text_pair"
        )
    return dict(zip(("text", "text_pair"), pairs[0], strict=True)) if pairs and len(pairs[0]) == 2 else {}


def _named_pairs(free: Cells, role: Role) -> list[list[str]]:
    likely, names = role.odds in ("high", "sure"), {fold(name): name for name in free}
    if usual := [[names[first], names[second]] for first, second in _PAIRS if first in names and second in names]:
        return usual
    if "text" in names and not likely:
        return []
    answering = (*_ANSWERING, "text", "content", "body") if likely else _ANSWERING
    asked = () if role.odds == "low" else product(_ASKING, answering)
    marked = ((first, second) for first, second in permutations(names, 2) if _differ_by_mark(first, second))
    pairs = [[names[first], names[second]] for first, second in (*asked, *marked) if {first, second} <= names.keys()]
    return [pair for pair in pairs if is_prose(free[pair[1]]) or _are_sentences(free[pair[1]])]


def _differ_by_mark(first: str, second: str) -> bool:
    """Whether two names differ as `sent1` and `sent2` do, or `left_text` and `right_text`."""
    return any(
        (first.endswith(one) and second == first.removesuffix(one) + other)
        or (first.startswith(f"{one}_") and second == other + first.removeprefix(one))
        for one, other in _MARKS
    )


def _is_half(name: str, cells: list[Any]) -> bool:
    """Whether a column is named as half of a pair is, and differs among the rows."""
    return bool(_HALF_OF_A_PAIR.fullmatch(fold(name))) and len(set(map(str, cells))) > 1


def _refuse_likely_pair(table: Table, second: Role, text: str, free: Cells) -> None:
    """Refuse to read `text` alone where another column is probably the second half of the model's input."""
    likely = second.odds in ("high", "sure")
    if fold(text) == "text" and not likely:
        return
    sure = second.odds == "sure" or (likely and fold(text) in ("document", "doc", "passage"))
    for name, cells in free.items():
        by_name = _HALF_OF_A_PAIR.fullmatch(fold(name)) if likely else _is_half(name, cells)
        by_type = likely and (is_prose(cells) or _are_sentences(cells)) and not _ASIDES.fullmatch(fold(name))
        if by_type or ((by_name or sure) and second.fits(cells) and not _is_row_id(name, cells)):
            first, last = sorted((text, name), key=table.columns.index)
            raise UserError(
                f"{table.name} could hold one text, `{text}`, or a pair, `{first}` and `{last}`; in dataset.columns, "
                f'set text_pair = "" for one text, or text = "{first}" and text_pair = "{last}" for a pair'
            )


def _by_name(role: Role, free: Cells) -> list[str]:
    # A name that a header has twice is followed by its column's number.
    names = {name: re.sub(r" \(\d+\)$", "", fold(name)) for name in free}
    exact = [name for name in free if names[name] in (role.name, f"{role.name}s")]
    found = exact or [name for name in free if names[name] in role.also_called]
    if len(found) == 1 and names[found[0]] in _WEAK_NAMES:
        rivals = (name for name in _by_type(role, free) if names[name] not in (names[found[0]], "split", "set"))
        found += [name for name in rivals if _are_verdicts(free[name])]
    return found


def _are_verdicts(cells: list[Any]) -> bool:
    """Whether a column holds two classes or a few grades, unlike the dates, users and genres beside a rating."""
    given = [cell for cell in cells if not is_placeholder(cell)]
    kinds = {fold(str(cell)) for cell in given}
    return len(kinds) < len(given) and (len(kinds) == 2 or max(_whole_numbers(given), default=6) <= 5)


def _by_type(role: Role, free: Cells) -> list[str]:
    given = {name: [cell for cell in cells if not is_placeholder(cell)] for name, cells in free.items()}
    return [name for name, cells in given.items() if cells and not _is_row_id(name, cells) and role.fits(cells)]


def _is_row_id(name: str, cells: list[Any]) -> bool:
    """Whether a column numbers the rows: by its name, or as it counts up, with gaps where rows were removed."""
    steps = {after - before for before, after in pairwise(_whole_numbers(cells))}
    counts_up = len(cells) > 3 and (steps == {1} or (len(cells) > _FEW_ROWS and min(steps, default=0) > 0))
    # `no` and `line` may also name a column of labels, whose values repeat.
    named_so = _ID_NAME.fullmatch(fold(name)) and len(set(map(str, cells))) == len(cells)
    return bool(counts_up or named_so or fold(name) in _ROW_IDS or fold(name).endswith("_id"))


def _whole_numbers(cells: list[Any]) -> list[int]:
    """The cells as whole numbers. Empty unless all are such numbers, and none is negative."""
    numbers = [number for number in map(as_number, cells) if number is not None and number >= 0 and number % 1 == 0]
    return list(map(int, numbers)) if len(numbers) == len(cells) else []


def _may_be_ids(cells: list[Any]) -> bool:
    numbers = _whole_numbers(cells)
    return len(set(numbers)) == len(cells) > 2 * _FEW_ROWS and max(numbers) >= len(cells)
