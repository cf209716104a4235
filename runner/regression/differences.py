"""What differs between the two sides of an experiment, in lines for people."""

import filecmp
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from runner.regression.checkout import Checkout
from runner.results.report import Report
from runner.spec.input_files import data_files, model_files, own_files
from runner.spec.model import Job

_MOST_FILES = 8


def in_settings(checkout: Checkout, written: Job, measured: Job, new: Job) -> Iterator[str]:
    """`written` is the commit's job, and `measured` that with the working tree's terms."""
    then, used, now = (
        dict(_flat(checkout.moved(job.model_dump(mode="json"), back=True))) for job in (written, measured, new)
    )
    for key in dict.fromkeys([*then, *now]):
        if then.get(key) != now.get(key):
            both = "" if used.get(key) == then.get(key) else " (both sides use the new value)"
            before, after = (_shown(side.get(key), checkout.root) for side in (then, now))
            yield f"{key.removeprefix('experiment.')}: {before}, now {after}{both}"


def in_files(checkout: Checkout, old: Job, new: Job) -> Iterator[str]:
    read = {checkout.now(file.resolve()) for job in (old, new) for file in _files_of(job)}
    data = set(data_files(new.dataset.path)) if new.dataset else set()
    kinds: dict[str, list[str]] = {}
    for now in sorted(file for file in read | data if file.is_relative_to(checkout.root)):
        if kind := _change(checkout.then(now), now):
            kind = kind if now in read else f"data {kind} (both sides use the new data)"
            kinds.setdefault(kind, []).append(str(now.relative_to(checkout.root)))
    for kind, names in kinds.items():
        yield f"{kind}: {_some(names)}"


def shared_files(checkout: Checkout, old: Job) -> Iterator[str]:
    """Names the model's files that no commit holds, so that a change in them cannot show."""
    real = {file.resolve() for file in _files_of(old)}
    unseen = (file for file in real if not (file.is_relative_to(checkout.tree) or _is_imported(checkout, file)))
    if names := sorted(str(file).removeprefix(f"{checkout.root}/") for file in unseen):
        yield f"not in git, and so the same on both sides: {_some(names)}"


def _is_imported(checkout: Checkout, file: Path) -> bool:
    """The host finds a package in the working tree, but the commit's worker imports its own."""
    return file.suffix == ".py" and checkout.then(file).resolve() != file


def _some(names: list[str]) -> str:
    return ", ".join(names[:_MOST_FILES]) + (f" and {len(names) - _MOST_FILES} more" if names[_MOST_FILES:] else "")


def in_environments(old: Report, new: Report) -> Iterator[str]:
    """As the workers read them back."""
    then, now = (
        {"the model's revision": each.model_revision, "image": each.image_id, **each.versions}
        for each in (old.environment, new.environment)
    )
    if old.environment.versions and new.environment.versions:
        for name in (name for name in dict.fromkeys([*then, *now]) if then.get(name) != now.get(name)):
            yield f"{name}: {then.get(name) or 'none'}, now {now.get(name) or 'none'}"


def _files_of(job: Job) -> list[Path]:
    rows = job.experiment.calibration_rows()
    return [*model_files(job), *own_files(job), *data_files(rows.path if rows else None)]


def _change(then: Path, now: Path) -> str | None:
    if then.is_file() and now.is_file():
        return None if then.samefile(now) or filecmp.cmp(then, now, shallow=False) else "changed"
    return "removed" if then.is_file() else "added"


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, value


def _shown(value: Any, root: Path) -> str:
    return "not set" if value is None else json.dumps(value, ensure_ascii=False).replace(f"{root}/", "")
