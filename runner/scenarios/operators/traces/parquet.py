"""Traces as Parquet. We write all twelve columns, and read any layout by the names of its columns.

The host does this, with arro3, which is a fifth of the size of pyarrow.
"""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import arro3.io
from arro3.core import Array, DataType, Field, Table, list_array

from runner.core.errors import UserError
from runner.core.files import write_atomically
from runner.scenarios.operators.traces.entry import MAX_BYTES, MAX_ENTRIES, OVERHEAD_RATIO, Entry
from runner.scenarios.operators.traces.grammar import GrammarError

SCHEMA_VERSION = 1
VERSION_KEY = "evenbench.schema_version"
_RATIO = "relative_runtime_to_kernel_launch"
_END = b"PAR1"
_TEXTS = "list<item: string>"
_TYPES = {"string": DataType.string, "double": DataType.float64, "int64": DataType.int64, "bool": DataType.bool}

# Each column's type, its meaning, and its value for an entry.
COLUMNS: dict[str, tuple[str, str, Callable[[Entry], object]]] = {
    "uuid": ("string", "Hex SHA-256 of `args` followed by `op_name`", lambda e: e.uuid),
    "op_name": ("string", "`namespace.operator.overload`", lambda e: e.op_name),
    "args": ("string", "The argument text, as the trace has it", lambda e: e.args),
    "arg_size": ("double", "The size of its tensors in MiB, whatever their strides", lambda e: e.bytes / 2**20),
    "count": ("int64", "How often the call was made", lambda e: e.count),
    "is_synthetic": ("bool", "`count` is 0: no model made this call", lambda e: e.count == 0),
    "included_in_benchmark": ("bool", "No filter excludes it", lambda e: e.included),
    "why_excluded": (_TEXTS, "A reason for each filter that does", lambda e: e.why_excluded),
    "runtime_ms": ("double", "The time of eager PyTorch; NaN if not measured", lambda e: e.runtime_ms),
    "runnable": ("bool", "False if it is known not to run", lambda e: e.runnable),
    _RATIO: ("double", "`runtime_ms` over the time of an empty allocation", lambda e: e.relative_runtime),
    "is_overhead_dominated_op": ("bool", f"That ratio is below {OVERHEAD_RATIO}", lambda e: e.mostly_overhead),
}
_REQUIRED = ("op_name", "args", "count")
_OPTIONAL = ("included_in_benchmark", "why_excluded", "runnable", "runtime_ms", _RATIO)
_ROWS_AT_ONCE = 64  # A long text that is stored once may stand in each of them.


def dev_path(path: Path) -> Path:
    return path.with_suffix(f".dev{path.suffix}")


def write_both(entries: Sequence[Entry], path: Path) -> None:
    """Every row goes to `X.dev.parquet`, and the rows to benchmark go to `X.parquet`."""
    for rows, target in ((entries, dev_path(path)), ([entry for entry in entries if entry.included], path)):
        columns = [_array(list(map(value_of, rows)), kind) for kind, _, value_of in COLUMNS.values()]
        sink, version = io.BytesIO(), {VERSION_KEY: str(SCHEMA_VERSION)}
        table = Table.from_arrays(columns, names=list(COLUMNS), metadata=version)
        arro3.io.write_parquet(table, sink, compression="snappy", key_value_metadata=version)
        write_atomically(target, sink.getvalue())


def _array(values: list[Any], kind: str) -> Array:
    if kind != _TEXTS:
        return Array(values, _TYPES[kind]())
    ends = Array(list(accumulate(map(len, values), initial=0)), DataType.int32())
    texts = _array([text for each in values for text in each], "string")
    return list_array(ends, texts, type=DataType.list(Field("item", DataType.string())))


def read_parquet(path: Path, label: str) -> Iterator[Entry]:
    """The entries of a Parquet file. Columns that follow from others, such as `uuid`, are worked out again."""
    for number, row in enumerate(_rows(path, label), 1):
        try:
            yield _entry(row)
        except GrammarError as error:
            raise UserError(f"{label}, row {number}: {error}; correct or remove the row") from None


def _rows(path: Path, label: str) -> Iterator[dict[str, Any]]:
    try:
        _check(path, label)
        for batch in arro3.io.read_parquet(path, batch_size=_ROWS_AT_ONCE):
            names = [name for name in (*_REQUIRED, *_OPTIONAL) if name in batch.column_names]
            columns = [batch[name].to_pylist() for name in names]
            yield from (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))
    except (UserError, KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:  # arro3 raises no class of its own, and a panic of Rust's is not an Exception.
        raise UserError(f"{label} cannot be read as Parquet ({error}); write or download it again") from None


def _check(path: Path, label: str) -> None:
    """A pass that parses no row, so that a file beyond the limits is refused quickly."""
    with path.open("rb") as file:  # Else arro3 would print a panic.
        file.seek(max(0, path.stat().st_size - len(_END)))
        if file.read() != _END:
            raise ValueError("it is cut short")
    batches, rows, unpacked = arro3.io.read_parquet(path, batch_size=_ROWS_AT_ONCE), 0, 0
    version = batches.schema.metadata_str.get(VERSION_KEY, "1")[:9]
    if not version.isdecimal() or int(version) > SCHEMA_VERSION:
        raise UserError(f"{label} has schema version {version}, newer than this release's; upgrade evenbench")
    if missing := [name for name in _REQUIRED if name not in batches.schema.names]:
        raise UserError(f"{label} is not an operator trace: it has no column {', '.join(missing)}")
    for batch in batches:
        rows, unpacked = rows + batch.num_rows, unpacked + batch.nbytes
        if rows > MAX_ENTRIES or unpacked > 2 * MAX_BYTES:
            limits = f"{MAX_ENTRIES:,} rows or {2 * MAX_BYTES // 10**6} MB unpacked"
            raise UserError(f"{label} is beyond the limit of {limits}; split it")


def _entry(row: dict[str, Any]) -> Entry:
    name, args, count = (row[column] for column in _REQUIRED)
    if isinstance(count, float) and count.is_integer():  # pandas turns whole numbers into floats at a touch.
        count = int(count)
    if not (isinstance(name, str) and isinstance(args, str) and type(count) is int):
        raise GrammarError("op_name and args must be text, and count a whole number")
    return replace(
        Entry.parse(name, args, count),
        why_excluded=_reasons(row),
        runnable=_flag(row, "runnable") is not False,
        runtime_ms=_number(row, "runtime_ms"),
        relative_runtime=_number(row, _RATIO),
    )


def _reasons(row: dict[str, Any]) -> tuple[str, ...]:
    included, given = _flag(row, "included_in_benchmark"), row.get("why_excluded") or []
    reasons = tuple(map(str, given if isinstance(given, list) else [given]))
    if included is None:
        return reasons
    return () if included else reasons or ("no reason given",)


def _flag(row: dict[str, Any], column: str) -> bool | None:
    if (value := row.get(column)) not in (None, True, False):
        raise GrammarError(f"{column} must be true or false")
    return None if value is None else bool(value)


def _number(row: dict[str, Any], column: str) -> float:
    """A column's number, or NaN. BackendBench's dev layout holds times as strings."""
    try:
        return math.nan if row.get(column) in (None, "") else float(row[column])
    except (TypeError, ValueError):
        raise GrammarError(f"{column} must be a number") from None
