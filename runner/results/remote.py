"""Reports at a URL. Each run has a name of its own, so many runners can push to one place without a lock."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from runner.core.errors import UserError
from runner.core.hub_errors import hub_errors
from runner.results.report import MAX_REPORT_BYTES, load_report
from runner.results.store import find_reports, report_path

MAX_REPORTS = 100_000
_HUB = re.compile(r"hf://datasets/(?P<name>[^/@]+/[^/@]+)(@(?P<revision>[^/]+))?(/(?P<path>.*))?")

log = logging.getLogger(__name__)


def is_url(location: str) -> bool:
    return bool(re.match(r"[a-zA-Z][\w+.-]*(://|::\w)", location))


def push(locations: Sequence[Path], url: str) -> int:
    """Copy the finished reports, and return their number. One that still runs must not replace its finished copy."""
    files: dict[str, Path] = {}
    for path in (path for location in locations for path in find_reports(location)):
        try:
            if (report := load_report(path, samples=False)).finished_at:
                files[report_path(Path(), report).as_posix()] = path
        except UserError as error:
            log.warning("skipped: %s", error)
    if not files:
        raise UserError(f"there are no finished reports in {', '.join(map(str, locations))}; name a results folder")
    if hub := _HUB.fullmatch(url):
        _commit(hub["name"], hub["revision"] and unquote(hub["revision"]), hub["path"] or "", files)
        return len(files)
    with _opened(url) as (system, root):
        for name, path in files.items():
            system.makedirs(f"{root}/{PurePosixPath(name).parent}", exist_ok=True)
            system.put_file(str(path), f"{root}/{name}")
    return len(files)


def pull(url: str, folder: Path) -> Path:
    """Copy the reports at `url` into the new `folder`."""
    with _opened(url) as (system, root):
        found = {name: facts for name, facts in system.find(root, detail=True).items() if name.endswith(".json")}
        if not found:
            raise UserError(f"there are no reports at {url}; correct it, or `runner push` some there")
        if len(found) > MAX_REPORTS:
            raise UserError(f"{url} holds more than {MAX_REPORTS:,} reports; name the folder of one spec within it")
        for name, facts in sorted(found.items()):
            inside = PurePosixPath(name.removeprefix(root).strip("/") or PurePosixPath(name).name)
            if any(part.startswith(".") for part in inside.parts):  # Hidden, or on its way out of the folder.
                continue
            if (facts.get("size") or 0) > MAX_REPORT_BYTES:
                log.warning("skipped: %s is larger than the limit for a report", name)
                continue
            (folder / inside).parent.mkdir(parents=True, exist_ok=True)
            system.get_file(name, str(folder / inside))
    return folder


def _commit(name: str, revision: str | None, inside: str, files: dict[str, Path]) -> None:
    """Through fsspec each file would be a commit, and the Hub limits how many an hour may have."""
    from huggingface_hub import CommitOperationAdd, HfApi

    api = HfApi()
    with hub_errors(name):
        if not api.repo_exists(name, repo_type="dataset"):
            api.create_repo(name, repo_type="dataset", private=True, exist_ok=True)
        operations = [CommitOperationAdd(str(PurePosixPath(inside, each)), path) for each, path in files.items()]
        api.create_commit(name, operations, repo_type="dataset", revision=revision, commit_message="Add reports")


@contextmanager
def _opened(url: str) -> Iterator[tuple[Any, str]]:
    """Its file system, and its path there."""
    from fsspec.core import url_to_fs

    hub, shown = _HUB.fullmatch(url), re.sub(r"//[^/@]*@", "//", url)  # Without a password.
    if url.startswith("hf://") and not hub:
        raise UserError(f"{url} is not understood; write hf://datasets/OWNER/NAME[@BRANCH][/FOLDER]")
    try:
        with hub_errors(hub["name"]) if hub else nullcontext():
            system, root = url_to_fs(url, skip_instance_cache=True)
            yield system, root.rstrip("/")
    except UserError:
        raise
    except ImportError as error:
        raise UserError(f"{shown} needs a package that is not installed: {error}") from None
    except Exception as error:  # Each file system raises its own.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UserError(f"{shown} cannot be used ({cause}); check the address, and your right to it") from None
