"""`runner verify`: are the files those that were exported, and do they give the same answers on this machine?"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from runner.core.errors import UserError
from runner.core.files import digest_of_file
from runner.core.records import Record
from runner.results.checks import Finding
from runner.shipping.folder import FORMAT_VERSION, MANIFEST
from runner.shipping.replay import EXAMPLES, SCRIPT, ScriptError, agrees, difference, replay

_OLDER = (
    f"an earlier `tune` wrote it, so it lacks {MANIFEST} with the hashes, {SCRIPT}, requirements.txt, README.md and "
    f"{EXAMPLES}. For those, run its spec.toml, and `runner export` the winner's report"
)


class _Manifest(Record):
    format_version: int
    examples: int
    tolerance: float
    sha256: dict[str, str]


def verify(folder: Path, python: str) -> Iterator[Finding]:
    """The folder's script runs only once its files are known to be unchanged."""
    if not (folder / MANIFEST).is_file():
        if not (folder / "figures.json").is_file() or (folder / SCRIPT).is_file():
            raise UserError(f"{folder} has no {MANIFEST}; name a folder that `runner export` or `runner tune` wrote")
        yield "files", "fail", _OLDER
        return
    manifest = _read(folder / MANIFEST)
    if faults := list(_faults(folder, manifest.sha256)):
        yield "files", "fail", f"{', '.join(faults[:10])}; copy or export the folder again"
        return
    yield "files", "pass", f"all {len(manifest.sha256)} are unchanged"
    if not manifest.examples:
        yield "answers", "unclear", "the folder has no script, so none was replayed"
        return
    examples: list[Any] = list(map(json.loads, (folder / EXAMPLES).read_text(encoding="utf-8").splitlines()))
    try:
        found = replay(folder, python, [example["input"] for example in examples])
    except ScriptError as error:
        yield "answers", "fail", f"{error}. Install its requirements.txt, and name that environment with --python"
        return
    pairs = zip(examples, (each["answer"] for each in found), strict=True)
    if wrong := [
        (each["input"], now, each["answer"])
        for each, now in pairs
        if not agrees(now, each["answer"], manifest.tolerance)
    ]:
        yield "answers", "fail", f"{len(wrong)} of {len(examples)} differ on this machine: {difference(*wrong[0])}"
    else:
        yield "answers", "pass", f"all {len(examples)} hold on this machine"


def _read(file: Path) -> _Manifest:
    try:
        manifest = _Manifest.model_validate_json(file.read_bytes())
    except ValidationError as error:
        raise UserError(f"{file} is damaged ({error.errors()[0]['msg']}); copy or export the folder again") from None
    if manifest.format_version > FORMAT_VERSION:
        raise UserError(f"{file} has format {manifest.format_version}, newer than this release's; upgrade evenbench")
    return manifest


def _faults(folder: Path, hashes: dict[str, str]) -> Iterator[str]:
    for name, digest in hashes.items():
        if not (folder / name).is_file():
            yield f"{name} is missing"
        elif digest_of_file(folder / name) != digest:
            yield f"{name} has changed"
    # One could take the place of a module that the script imports.
    yield from (f"{file.name} was added" for file in sorted(folder.glob("*.py")) if file.name not in hashes)
