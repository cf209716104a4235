"""The rows that a task works on: chosen by the spec's limit, with cells under the names of their roles."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from runner.contracts.context import Context
from runner.core.errors import UserError
from runner.data.columns import Role, choose_columns, expected_names, find_column, unused_text
from runner.data.files import read_file
from runner.data.folders import read_folder
from runner.data.images import read_image_folder
from runner.data.remote import CalibrationData, read_remote
from runner.data.splits import select_split
from runner.data.table import Layout, ReadOptions, Row, Table, listing
from runner.data.values import as_text
from runner.spec.dataset import Dataset
from runner.spec.fields import is_local

_SURVEYED_ROWS = 10_000
_COUNTED_ROWS = 100_000  # Beyond those that are used. A large file takes minutes to read to its end.


@dataclass(frozen=True)
class Rows:
    """The chosen rows of a table. Iterating reads them afresh, and gives each with its number, counted from 1."""

    table: Table
    columns: dict[str, str]  # For each role that the data has.
    sample: frozenset[int] | None
    limit: int | None
    in_part: int | None = None  # How many rows the spec's `part` holds, before the limit.

    def __iter__(self) -> Iterator[tuple[int, Row]]:
        numbered = enumerate(self.table.rows(), 1)
        chosen = (pair for pair in numbered if self.sample is None or pair[0] in self.sample)
        for number, row in islice(chosen, self.limit):
            yield number, {role: row.get(column) for role, column in self.columns.items()}

    def class_names(self, role: str) -> list[str] | None:
        return self.table.class_names.get(self.columns.get(role, ""))

    def text(self, cell: Any) -> str:
        """A cell as the tokenizer should get it: as it is from a typed format, and trimmed from plain text."""
        return as_text(cell, trim=not self.table.typed)

    def cells(self, role: str) -> Iterator[Any]:
        """A role's cells, also beyond the limit and the part, so that those do not change what the cells mean."""
        everything = replace(self, sample=None, limit=_SURVEYED_ROWS)
        with suppress(UserError):  # A fault in a row that is not used does no harm.
            yield from (row.get(role) for _, row in everything)
        yield from (row.get(role) for number, row in self if number > _SURVEYED_ROWS)

    def facts(self, left_out: Mapping[str, int] | None = None, *, fitted: int | None = None) -> dict[str, Any]:
        """How the data was read, for the report. Each row that is left out counts under one reason.

        `left_out` counts those that the task passed over. Only the first `fitted` were within `max_tokens`.
        """
        used = (fitted or self.limit) if self.sample is None and self.table.length is None else None
        most = used and used + _COUNTED_ROWS
        total, skipped = self._counted(most)
        in_part = total if self.in_part is None else self.in_part
        in_limit = min(in_part, self.limit or in_part)
        taken, left_out = fitted or in_limit, left_out or {}
        cuts = {"part": total - in_part, "limit": in_part - in_limit, "max_tokens": in_limit - taken}
        account = {
            "read": total + skipped.total(),
            "scored": taken - sum(left_out.values()),
            "left_out": {reason: count for reason, count in {**skipped, **cuts, **left_out}.items() if count},
            **({"read_to_end": False} if total == most else {}),
        }
        unused = [name for name in self.table.columns if name not in self.columns.values()]
        return {**self.table.facts, "columns": self.columns, "unused_columns": unused, "rows": account}

    def _counted(self, most: int | None) -> tuple[int, Counter[str]]:
        """The table's rows, and what its reader skipped. Reading ends at a fault beyond the rows that are used."""
        total = self.table.length or 0
        with suppress(UserError):
            for _ in islice(self.table.rows(), most) if self.table.length is None else ():
                total += 1
            return total, Counter() if total == most else self.table.skipped()
        return total, Counter(damaged=1)


def open_rows(
    context: Context,
    dataset: Dataset,
    roles: Sequence[Role],
    *,
    layout: Layout = "table",
    labelled: bool = True,
    adapt: Callable[[Table], Table] = lambda table: table,
    further: Mapping[str, str] | None = None,
    read: Callable[[ReadOptions], Table | None] = lambda reading: None,
) -> Rows:
    """Read a dataset, find the column for each role, and choose the rows by split, part and limit.

    Without `labelled`, labels are not looked for. `adapt` may add columns before they are chosen.
    `further` are the columns that other keys than `columns` name, each under its key, which is its role.
    `read` reads a layout that is no plain table, if the data has it.
    """
    task, stated = context.model.task, dataset.columns.model_dump(exclude_none=True)
    names = [role.name for role in roles]
    if stray := [role for role in stated if role not in names]:
        raise UserError(f"dataset.columns.{stray[0]} is not for {task}, which reads {listing(names)}; remove it")
    roles, stated = [*roles, *(Role(key, (), any) for key in further or ())], stated | dict(further or {})
    reading = ReadOptions(dataset, layout, expected_names(roles, stated), context.warn)
    table = adapt(select_split(read(reading) or _read(context, reading), reading))
    if isinstance(dataset, CalibrationData):
        stated = {role: name for role, name in stated.items() if not name or name.isdigit() or find_column(table, name)}
        stated |= further or {}
    if not labelled:
        stated |= {role.name: "" for role in roles if role.is_label}
    columns = choose_columns(table, roles, stated, task)
    if labelled and (notice := unused_text(table, roles, stated, columns)):
        context.warn(notice)
    sample, in_part = _draw(table, dataset, context.job.seed)
    return Rows(table, columns, sample, dataset.limit, in_part)


def _read(context: Context, reading: ReadOptions) -> Table:
    if not is_local(reading.dataset.path):
        return read_remote(context, reading.dataset)
    path = Path(reading.dataset.path)
    if reading.layout == "images" and path.is_dir() and (images := read_image_folder(path, reading)):
        return images
    return read_folder(path, reading) if path.is_dir() else read_file(path, reading)


def _draw(table: Table, dataset: Dataset, seed: int) -> tuple[frozenset[int] | None, int | None]:
    """The numbers of the rows that `part` and `shuffle` choose, and how many the part holds. None stands for all."""
    limit, random = dataset.limit if dataset.shuffle else None, np.random.default_rng(seed)
    if not (dataset.part or limit):
        return None, None
    total = sum(1 for _ in table.rows()) if table.length is None else table.length
    if dataset.part:
        start, end = (round(share * total) for share in dataset.part)
        if start == end:
            raise UserError(f"{table.name} has too few rows ({total}) to take the part {list(dataset.part)}; add some")
        # The order depends on the seed and the number of rows alone, so parts that do not overlap share no row.
        return frozenset((random.permutation(total)[start:end][:limit] + 1).tolist()), end - start
    if limit and limit < total:
        return frozenset((random.choice(total, limit, replace=False) + 1).tolist()), None
    return None, None
