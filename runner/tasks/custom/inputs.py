"""Settles the model's inputs, from the spec, from what the model tells, and from the dataset's rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from typing import Any

import numpy as np

from runner.contracts.signature import Array
from runner.core.errors import UserError
from runner.data.columns import SAMPLE_ROWS, find_column
from runner.data.table import Table, fold, listing
from runner.spec.inputs import BATCH, SEQUENCE, Input

LABEL_NAMES = ("label", "labels", "y", "target", "targets", "class")

Axes = list[int | str]  # Sizes, and the names of those that may vary.


@dataclass(frozen=True)
class Told:
    """What the model says of an input."""

    shape: Axes | None = None
    dtype: str | None = None
    is_binding: bool = False  # A graph takes nothing else. A module's example is only one of the shapes that it takes.
    is_optional: bool = False


@dataclass(frozen=True)
class Settled:
    shape: Axes
    dtype: str  # numpy's name for it.
    low: int
    high: int
    column: str | None
    length: int | None = None  # Of its first row, if it has a sequence axis.

    def random(self, generator: np.random.Generator, rows: int, length: int) -> Array:
        sizes = {BATCH: rows, SEQUENCE: length}
        shape = [sizes[axis] if isinstance(axis, str) else axis for axis in self.shape]
        if self.dtype == "float32":
            return generator.standard_normal(shape, np.float32)
        return generator.integers(self.low, self.high, shape, endpoint=True).astype(self.dtype)

    def read(self, name: str, cell: Any) -> Array:
        """One row's tensor. Raises ValueError."""
        array, shape = _numbers(name, cell), self.shape[1:]
        fixed = [size for size in shape if isinstance(size, int)]
        if array.ndim <= 1 and fixed == shape and array.size == np.prod(fixed):  # As a flat list holds it.
            array = array.reshape(fixed)
        sizes = zip(shape, array.shape, strict=False)
        if array.ndim != len(shape) or not array.size or any(wanted not in (SEQUENCE, size) for wanted, size in sizes):
            raise ValueError(
                f"`{name}` is {list(array.shape)}, but the input takes {shape}; correct inputs.{name}.shape"
            )
        converted = array.astype(self.dtype)
        if not np.isfinite(converted).all() or (self.dtype != "float32" and (converted != array).any()):
            raise ValueError(f"`{name}` holds NaN, infinity or a value that is no {self.dtype}; correct the row")
        return converted


def settle(stated: Mapping[str, Input], told: Mapping[str, Told] | None, table: Table | None) -> dict[str, Settled]:
    """By name, in the model's order. `told` is None for a module whose `forward` takes any names."""
    if told is None:
        names = stated or [name for name in (table.columns if table else ()) if fold(name) not in LABEL_NAMES]
        told = dict.fromkeys(names or ["x"], Told())
    if unknown := [name for name in stated if name not in told]:
        nearest = "".join(f" did you mean `{name}`?" for name in get_close_matches(unknown[0], list(told), n=1))
        raise UserError(f"the model has no input `{unknown[0]}`;{nearest} it takes {listing(told)}")
    wanted = [name for name, each in told.items() if not each.is_optional or name in stated or _column(table, name)]
    sample = list(islice(table.rows(), SAMPLE_ROWS)) if table else []
    settled = {}
    for name in wanted:
        own = stated.get(name, Input())
        column = _find_column(table, name, own, is_alone=len(wanted) == 1) if table else None
        try:
            arrays = [_numbers(name, row.get(column or "")) for row in sample]
        except ValueError as error:
            raise UserError(f"{table and table.name}: {error}") from error
        settled[name] = _settled(name, own, told[name], arrays, column)
    if not settled:
        raise UserError(f"every input of the model is optional; name those to give in `inputs`: {listing(told)}")
    return settled


def _settled(name: str, own: Input, told: Told, arrays: Sequence[Array], column: str | None) -> Settled:
    shape: Axes = list(own.shape) if own.shape else _shape(name, told, arrays)
    of_rows = np.result_type(*{array.dtype for array in arrays}) if arrays else None
    kind = np.dtype((own.dtype or "").replace("fp", "float") or told.dtype or of_rows or "float32")
    dtype = "float32" if kind.kind == "f" else kind.name
    if of_rows is not None and of_rows == np.uint8 and dtype == "float32" and not own.dtype:
        raise UserError(
            f"the rows hold `{name}` as bytes, and the model takes floats; save them as the model takes them, "
            f'or to pass 0 to 255 on as they are, set inputs.{name}.dtype = "fp32"'
        )
    seen = [int(bound) for array in arrays if array.size and dtype != "float32" for bound in (array.min(), array.max())]
    low = min(seen, default=1) if own.low is None else own.low
    lengths = (size for array in arrays for axis, size in zip(shape[1:], array.shape, strict=False) if axis == SEQUENCE)
    high = max([low, *seen]) if own.high is None else own.high
    return Settled(shape, dtype, low, high, column, next(lengths, None))


def _shape(name: str, told: Told, arrays: Sequence[Array]) -> Axes:
    example = f'as in inputs.{name} = {{ shape = ["{BATCH}", 3, 224, 224] }}'
    if len({array.ndim for array in arrays}) > 1:
        raise UserError(f"the rows of `{name}` differ in their number of axes; give each the same")
    by_axis = zip(*(array.shape for array in arrays), strict=True)
    of_rows: Axes = [BATCH, *(sizes[0] if len(set(sizes)) == 1 else SEQUENCE for sizes in by_axis)]
    if arrays and not (told.is_binding and told.shape):
        return of_rows
    if not told.shape:
        raise UserError(
            f"the shape of the input `{name}` is not known; give it, {example}, "
            "or unless you train, add a [dataset] with its rows"
        )
    first, *rest = told.shape
    free = [axis for axis in rest if isinstance(axis, str)]
    if len(free) > 1:
        if not (arrays and len(of_rows) == len(told.shape)):
            raise UserError(f"the input `{name}` has the free axes {listing(free)}; give their sizes, {example}")
        rest = [row if isinstance(axis, str) else axis for axis, row in zip(rest, of_rows[1:], strict=True)]
    return [BATCH if isinstance(first, str) else first, *(SEQUENCE if isinstance(axis, str) else axis for axis in rest)]


def _column(table: Table | None, name: str) -> str | None:
    return find_column(table, name) if table else None


def _find_column(table: Table, name: str, own: Input, *, is_alone: bool) -> str:
    others = [column for column in table.columns if fold(column) not in LABEL_NAMES]
    if found := _column(table, own.column or name) or (is_alone and not own.column and len(others) == 1 and others[0]):
        return found
    raise UserError(
        f"{table.name} has no column `{own.column or name}`; "
        f"set inputs.{name}.column to one of: {listing(table.columns)}"
    )


def _numbers(name: str, cell: Any) -> Array:
    try:
        array = np.asarray(cell)
    except ValueError:
        raise ValueError(f"the lists within `{name}` differ in length; give each row a whole tensor") from None
    if array.dtype.kind not in "fiub":
        raise ValueError(f"`{name}` holds `{str(cell)[:40]}`, and not only numbers; save tensors as .npz or Parquet")
    return array
