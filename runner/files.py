"""Writing files whole, and hashing them."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from pathlib import Path


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace `path` in one step, so that a reader or a crash never meets half a file."""
    temporary = path.with_name(f".{secrets.token_hex(6)}.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def digest_of_value(value: object) -> str:
    """A hash of JSON-like data, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_of_path(path: Path) -> str:
    """A hash of a file's content, or of the names and contents of a folder's visible files."""
    if path.is_file():
        return digest_of_file(path)
    return digest_of_value({str(file.relative_to(path)): digest_of_file(file) for file in _visible_files(path)})


def _visible_files(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Unlike `rglob`, it enters linked folders, as readers of data do; but not a link to a folder above."""
    if (real := folder.resolve()) in above:
        return
    for entry in folder.glob("[!.]*"):
        if entry.is_file():
            yield entry
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _visible_files(entry, above | {real})
