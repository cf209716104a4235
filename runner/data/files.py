"""Picks the reader for a file."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from runner.core.errors import UserError
from runner.data.conll import is_conll, read_conll
from runner.data.delimited import read_delimited, read_lines
from runner.data.json_files import read_json
from runner.data.npz import read_npz
from runner.data.table import ReadOptions, Row, Table
from runner.data.text import text_file

_JSON = (".json", ".jsonl", ".ndjson")
CONLL = (".conll", ".iob", ".bio")
SUFFIXES = (".parquet", ".csv", ".tsv", ".tab", ".txt", *_JSON, *CONLL)


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_file(path: Path, reading: ReadOptions) -> Table:
    suffix = suffix_of(path)
    if suffix == ".parquet":
        return read_parquet(path)
    if suffix == ".npz":
        return read_npz(path)
    file = text_file(path, reading)
    if suffix in _JSON:
        return read_json(file, reading)
    if suffix in CONLL or (reading.layout == "words" and is_conll(file)):
        return read_conll(file, reading)
    is_table = suffix in (".csv", ".tsv", ".tab")
    if reading.layout == "lines" and not is_table:
        return read_lines(file)
    return read_delimited(file, reading, or_lines=not is_table)


def read_parquet(path: Path) -> Table:
    import pyarrow
    from pyarrow import parquet

    def damaged(error: Exception) -> UserError:
        return UserError(f"{path} cannot be read as Parquet ({error}); if it is in Git LFS, run `git lfs pull`")

    def rows() -> Iterator[Row]:
        try:
            with parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
                for batch in file.iter_batches(batch_size=256, use_threads=False):
                    yield from batch.to_pylist()
        except (pyarrow.ArrowException, OSError) as error:
            raise damaged(error) from error

    try:
        schema, length = parquet.read_schema(path), parquet.read_metadata(path).num_rows
    except pyarrow.ArrowException as error:
        raise damaged(error) from error
    if twice := [name for name, count in Counter(schema.names).items() if count > 1]:
        raise UserError(f"{path} has several columns named `{twice[0]}`; give each a name of its own")
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features") or {}
    return Table(path.name, schema.names, rows, class_names(features), length=length)


def class_names(features: dict[str, Any]) -> dict[str, list[str]]:
    """The names of each column of ids or of lists of ids, from features as `datasets` serialises them."""
    found = {}
    for column, feature in features.items():
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
            found[column] = list(feature["names"])
    return found


def by_first_word(files: Iterable[Path]) -> dict[str, Path]:
    """Tables, by their names up to the first dot. A backup such as `test.old.csv` must not take the place of one."""
    found: dict[str, Path] = {}
    for file in sorted(file for file in files if suffix_of(file) in SUFFIXES):
        if (other := found.setdefault(file.name.partition(".")[0], file)) != file:
            raise UserError(f"{file.parent} has both {other.name} and {file.name}; move one of them away")
    return found
