"""Fetches traces from URLs and from Hub datasets, and keeps them."""

import re
import secrets
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from runner.core.cache import Cache
from runner.core.errors import UserError
from runner.core.files import digest_of_value, write_atomically
from runner.core.hub_errors import hub_errors
from runner.core.paths import cache_root
from runner.scenarios.operators.traces.entry import MAX_BYTES

_HUB_SOURCE = re.compile(
    r"hf://(?:datasets/)?(?P<name>[\w.-]+/[\w.-]+)(?:@(?P<revision>refs/\w+/[\w.-]+|[^/]+))?(?:/(?P<path>.*))?"
)
_TIMEOUT_S = 30


def is_remote(source: str) -> bool:
    return source.startswith(("http://", "https://", "hf://"))


def download(source: str, *, refresh: bool) -> Path:
    """The file or folder of a source. Once cached, it needs no network and stays the same until `refresh`."""
    cache, fetch = Cache(cache_root()), _from_hub if source.startswith("hf://") else _from_url
    # A refresh is a new entry, so one that fails leaves the old copy in use.
    pointer = cache.root / "fetched" / f"trace-{digest_of_value(source)[:20]}"
    edition = pointer.read_text() if pointer.is_file() and not refresh else secrets.token_hex(8)
    entry = cache.get("traces", {"source": source, "edition": edition}, lambda folder: fetch(source, folder))
    if not entry.cached:
        pointer.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(pointer, edition)
    return entry.folder / str(entry.details["path"])


def _from_url(url: str, folder: Path) -> dict[str, Any]:
    from urllib.request import urlopen

    try:
        with urlopen(url, timeout=_TIMEOUT_S) as response:
            _check_size(url, response.length or 0)
            content = response.read(MAX_BYTES + 1)
            _check_size(url, len(content))
            if response.length:  # What is still owed. Half a trace would read as a whole one.
                raise IncompleteRead(content, response.length)
            kind = response.headers.get_content_type()
    except (OSError, HTTPException, ValueError) as error:
        raise UserError(f"{url} cannot be fetched ({error}); check the address and the network") from None
    if kind == "text/html":
        raise UserError(f"{url} is a web page; give the address of the raw file")
    (folder / "trace").write_bytes(content)
    return {"path": "trace"}


def _from_hub(source: str, folder: Path) -> dict[str, Any]:
    from huggingface_hub import HfApi

    if not (parts := _HUB_SOURCE.fullmatch(source)):
        raise UserError(f"{source} is not understood; write hf://datasets/OWNER/NAME[@REVISION][/PATH]")
    name, inside, api = parts["name"], (parts["path"] or "").strip("/"), HfApi()
    revision = unquote(parts["revision"]) if parts["revision"] else None
    with hub_errors(name):
        info = api.dataset_info(name, revision=revision, files_metadata=True, timeout=_TIMEOUT_S)
        files = [file for file in info.siblings or () if _is_wanted(file.rfilename, inside)]
        if not files:
            raise UserError(f"{source} names no .txt or .parquet file of that dataset; check the path")
        _check_size(source, sum(file.size or 0 for file in files))
        for file in files:
            api.hf_hub_download(name, file.rfilename, repo_type="dataset", revision=info.sha, local_dir=folder / "hub")
    return {"path": f"hub/{inside}", "commit": info.sha}


def _is_wanted(name: str, inside: str) -> bool:
    below = not inside or name.startswith(f"{inside}/")
    return name == inside or (below and name.lower().endswith((".txt", ".parquet")))


def _check_size(source: str, size: int) -> None:
    if size > MAX_BYTES:
        raise UserError(f"{source} is larger than the limit of {MAX_BYTES // 10**6} MB; name a smaller trace")
