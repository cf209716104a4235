"""Reads NumPy's `.npz` files as tables: each array is a column, and its first axis counts the rows."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from runner.core.errors import UserError
from runner.data.table import Table

MAX_GB = 16  # It is read whole.


def read_npz(path: Path) -> Table:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_GB * 1e9:
                raise UserError(f"{path} unpacks to more than the limit of {MAX_GB} GB; save it as Parquet")
        with np.load(path, allow_pickle=False) as saved:
            arrays = {name: np.asarray(saved[name]) for name in saved.files}
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, OSError) as error:
        fix = "save arrays of numbers with `numpy.savez`, or rows of several lengths as Parquet"
        raise UserError(f"{path} cannot be read as arrays ({error}); {fix}") from error
    lengths = {name: len(array) if array.ndim else 0 for name, array in arrays.items()}
    if len(set(lengths.values())) != 1:
        found = ", ".join(f"{count} in `{name}`" for name, count in lengths.items()) or "no array"
        raise UserError(f"the arrays of {path} need as many rows each, and it has {found}; save only those of the rows")
    length = max(lengths.values())

    def cell(array: np.ndarray, row: int) -> object:
        return array[row] if array.ndim > 1 else array[row].item()

    return Table(
        path.name,
        list(arrays),
        lambda: ({name: cell(array, row) for name, array in arrays.items()} for row in range(length)),
        length=length,
    )
