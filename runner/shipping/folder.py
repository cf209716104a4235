"""Writes the folder to ship, with the hashes of its files. It appears whole or not at all, and replaces no file."""

import errno
import json
import secrets
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runner.core.errors import UserError, explain_os_error
from runner.core.files import digest_of_file

MANIFEST, FORMAT_VERSION = "export.json", 1


def check_folder(folder: Path, results: Path, argument: str = "--output") -> None:
    """Before the work, so that it is not spent in vain."""
    try:
        if folder.resolve().is_relative_to(results.resolve()):
            raise UserError(f"{folder} lies in {results}, where its files would be read as reports; change {argument}")
        if results.resolve().is_relative_to(folder.resolve()):
            raise UserError(f"{folder} would hold the reports as well; give {argument} a folder of its own")
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise UserError(f"{folder} is not an empty folder, and nothing is overwritten; change {argument}")
        nearest = next(path for path in folder.resolve().parents if path.exists())
        Path(tempfile.mkdtemp(prefix=".export-", dir=nearest)).rmdir()
    except OSError as error:
        error.filename = str(folder)
        raise UserError(f"{argument}: {explain_os_error(error).partition(', or choose')[0]}") from None


def write_folder(folder: Path, source: Path, texts: Mapping[str, str], facts: Mapping[str, Any]) -> Path:
    """Moves `source` there. Returns where it lies: beside `folder`, if that has been filled meanwhile."""
    target = folder.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".export-{secrets.token_hex(6)}")
    try:
        shutil.move(source, partial)
        for name, text in texts.items():
            (partial / name).write_text(text, encoding="utf-8")
        files = {
            str(file.relative_to(partial)): digest_of_file(file)
            for file in sorted(partial.rglob("*"))
            if file.is_file()
        }
        manifest = {"format_version": FORMAT_VERSION, **facts, "sha256": files}
        (partial / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
        try:
            partial.rename(target)  # It takes the place of an empty folder only.
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR, errno.EBUSY):
                raise
            return partial.rename(target.with_name(f"{target.name}-{secrets.token_hex(3)}"))
        return folder
    finally:
        shutil.rmtree(partial, ignore_errors=True)
