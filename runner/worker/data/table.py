"""What every reader of data gives, and how names in data are compared."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from runner.errors import UserError
from runner.records import Notice
from runner.spec.dataset import Dataset

Row = dict[str, Any]

_SPLIT_SYNONYMS = {"dev": "validation", "val": "validation", "valid": "validation", "training": "train"}


@dataclass
class Table:
    """Rows that can be read again and again, without holding them in memory."""

    name: str
    columns: list[str]
    rows: Callable[[], Iterator[Row]]
    class_names: dict[str, list[str]] = field(default_factory=dict)  # For columns of ids.
    card: list[Any] = field(default_factory=list)  # The `train-eval-index` of the dataset's card.
    named: bool = True  # False where the file has no header, and columns are numbered.
    facts: dict[str, Any] = field(default_factory=dict)  # How it was read, for the report.


@dataclass(frozen=True)
class Reading:
    """What a reader may need to know."""

    dataset: Dataset
    task: str
    expected: frozenset[str]  # Folded names that would mark a header.
    warn: Callable[[Notice], None]


def fold(name: object) -> str:
    """A name without its case, accents' form, invisible characters and choice of space, hyphen or underscore."""
    text = re.sub("[\ufeff\u200b-\u200d]", "", unicodedata.normalize("NFKC", str(name))).strip().casefold()
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", "_", text)


def listing(names: Iterable[object], most: int = 12) -> str:
    shown = [f"`{str(name)[:60]}`" for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def choose_split(dataset: Dataset, splits: Collection[str]) -> str:
    if dataset.split in splits:
        return str(dataset.split)
    present = {_SPLIT_SYNONYMS.get(fold(split), fold(split)): split for split in splits}
    for wanted in [fold(dataset.split)] if dataset.split else dataset.default_splits:
        if found := present.get(_SPLIT_SYNONYMS.get(wanted, wanted)):
            return found
    if len(splits) == 1 and not dataset.split:
        return next(iter(splits))
    problem = f"has no split `{dataset.split}`" if dataset.split else "has several splits"
    raise UserError(f"{dataset.path} {problem}; set `split` to one of: {listing(splits)}")
