"""The rows that a task works on: chosen by the spec's limit, with cells under the names of their roles."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from runner.errors import UserError
from runner.spec.dataset import Dataset
from runner.spec.fields import is_local
from runner.spec.timing import IMAGE_TASK
from runner.worker.context import Context
from runner.worker.data import CalibrationData
from runner.worker.data.columns import Role, choose_columns, expected_names, find_column
from runner.worker.data.files import read_file
from runner.worker.data.folders import read_folder
from runner.worker.data.images import read_image_folder
from runner.worker.data.remote import read_remote
from runner.worker.data.table import Reading, Row, Table, choose_split, fold, listing


@dataclass(frozen=True)
class Rows:
    """Iterating reads the data afresh, and gives each row with its number, counted from 1."""

    table: Table
    columns: dict[str, str]  # For each role that the data has.
    sample: frozenset[int] | None
    limit: int | None

    def __iter__(self) -> Iterator[tuple[int, Row]]:
        numbered = enumerate(self.table.rows(), 1)
        chosen = (pair for pair in numbered if self.sample is None or pair[0] in self.sample)
        for number, row in islice(chosen, self.limit):
            yield number, {role: row.get(column) for role, column in self.columns.items()}

    def class_names(self, role: str) -> list[str] | None:
        return self.table.class_names.get(self.columns.get(role, ""))

    def facts(self) -> dict[str, Any]:
        """How the data was read, for the report."""
        return {**self.table.facts, "columns": self.columns}


def open_rows(
    context: Context,
    dataset: Dataset,
    roles: Sequence[Role],
    *,
    labelled: bool = True,
    adapt: Callable[[Table], Table] = lambda table: table,
) -> Rows:
    """Without `labelled`, labels are not looked for. `adapt` may add columns before they are chosen."""
    task, stated = context.model.task, dataset.columns.model_dump(exclude_none=True)
    names = [role.name for role in roles]
    if stray := [role for role in stated if role not in names]:
        raise UserError(f"dataset.columns.{stray[0]} is not for {task}, which reads {listing(names)}; remove it")
    table = adapt(_read(context, Reading(dataset, task, expected_names(roles, stated), context.warn)))
    if isinstance(dataset, CalibrationData):
        stated = {role: name for role, name in stated.items() if not name or name.isdigit() or find_column(table, name)}
    if not labelled:
        stated |= {role.name: "" for role in roles if role.is_label}
    columns = choose_columns(table, roles, stated, task)
    return Rows(table, columns, _sample(table, dataset, context.job.seed), dataset.limit)


def _read(context: Context, reading: Reading) -> Table:
    if not is_local(reading.dataset.path):
        return read_remote(context, reading.dataset)
    path = Path(reading.dataset.path)
    if reading.task == IMAGE_TASK and path.is_dir() and (images := read_image_folder(path, reading)):
        return images
    return read_folder(path, reading) if path.is_dir() else _of_split(read_file(path, reading), reading.dataset)


def _of_split(table: Table, dataset: Dataset) -> Table:
    """One file can hold several splits, told apart by a column."""
    if not (column := find_column(table, "split")):
        return table

    def split_of(row: Row) -> str:
        return fold(row.get(column))

    splits = sorted(set(map(split_of, table.rows())))
    split = choose_split(dataset, splits) if splits else ""
    return replace(
        table,
        columns=[name for name in table.columns if name != column],
        rows=lambda: (row for row in table.rows() if split_of(row) == split),
        facts=table.facts | {"split": split},
    )


def _sample(table: Table, dataset: Dataset, seed: int) -> frozenset[int] | None:
    if dataset.part:
        return _part(table, dataset, seed)
    if not (dataset.shuffle and dataset.limit) or (total := sum(1 for _ in table.rows())) <= dataset.limit:
        return None
    return frozenset((np.random.default_rng(seed).choice(total, dataset.limit, replace=False) + 1).tolist())


def _part(table: Table, dataset: Dataset, seed: int) -> frozenset[int]:
    """The order depends on the seed and the number of rows alone, so parts that do not overlap share no row."""
    assert dataset.part
    order = np.random.default_rng(seed).permutation(sum(1 for _ in table.rows())) + 1
    start, end = (round(share * len(order)) for share in dataset.part)
    if start == end:
        raise UserError(f"{table.name} has too few rows ({len(order)}) to take the part {list(dataset.part)}; add some")
    return frozenset(order[start:end][: dataset.limit if dataset.shuffle else None].tolist())
