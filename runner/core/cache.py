"""Folders of built files, each kept under a hash of all that affects it. Runs may share the cache."""

import fcntl
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner import __version__
from runner.core.files import digest_of_file, digest_of_value, write_atomically

MANIFEST = "manifest.json"
# Above this size a file whose length and date are unchanged is trusted: hashing it would take seconds.
ALWAYS_HASH_BYTES = 10**9


@dataclass(frozen=True)
class Entry:
    folder: Path
    details: dict[str, Any]
    cached: bool


@dataclass(frozen=True)
class Cache:
    """Entries lie at `root/<kind>/<hash>/`. The date of an entry's manifest is its last use.

    The hash covers our version, so no release uses what another has made.
    """

    root: Path
    scope: object = None  # Joins every key.
    check_inputs: Callable[[], None] = lambda: None  # Raises if a file that keys stand for has changed meanwhile.

    def get(self, kind: str, key: Mapping[str, Any], make: Callable[[Path], dict[str, Any]]) -> Entry:
        """The entry for `key`. If it is missing or damaged, `make` fills an empty folder and returns its details.

        That folder is renamed afterwards, so nothing in it may hold its absolute path.
        """
        folder = self.path(kind, key)
        with locked(folder):
            if found := _intact(folder):
                return found
            partial = folder.with_suffix(".partial")
            for stale in (folder, partial):
                shutil.rmtree(stale, ignore_errors=True)
            partial.mkdir()
            try:
                details = make(partial)
                self.check_inputs()
                _seal(partial, key, details)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
            return Entry(folder, json.loads(json.dumps(details)), cached=False)

    def find(self, kind: str, key: Mapping[str, Any]) -> Entry | None:
        """The entry for `key`, if it is there and whole."""
        folder = self.path(kind, key)
        with locked(folder):
            return _intact(folder)

    def path(self, kind: str, key: object) -> Path:
        """Where the entry for `key` lies. What is not made through `get` takes its place from here too."""
        return self.root / kind / digest_of_value([__version__, self.scope, key])[:20]


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold an entry's lock. Without `wait`, a held lock raises BlockingIOError."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield


def _seal(folder: Path, key: Mapping[str, Any], details: dict[str, Any]) -> None:
    files = {
        str(file.relative_to(folder)): [file.stat().st_size, file.stat().st_mtime_ns, digest_of_file(file)]
        for file in folder.rglob("*")
        if file.is_file()
    }
    write_atomically(folder / MANIFEST, json.dumps({"key": key, "details": details, "files": files}, default=str))


def is_intact(folder: Path) -> bool:
    """Whether an entry still holds just what was made."""
    return _intact(folder) is not None


def _intact(folder: Path) -> Entry | None:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if not all(_unchanged(folder / name, *facts) for name, facts in manifest["files"].items()):
            return None
        os.utime(folder / MANIFEST)
        return Entry(folder, manifest["details"], cached=True)
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        return None


def _unchanged(file: Path, size: int, modified: int, digest: str) -> bool:
    stat = file.stat()
    if stat.st_size != size:
        return False
    return (size > ALWAYS_HASH_BYTES and stat.st_mtime_ns == modified) or digest_of_file(file) == digest
