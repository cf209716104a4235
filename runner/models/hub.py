"""Fetches a model's files from the Hub, or finds them in its cache, and explains what the Hub answers."""

import json
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from runner.contracts.context import Context
from runner.core.errors import NeedsNetworkError, UserError
from runner.core.files import write_atomically
from runner.core.paths import hub_cache
from runner.core.records import Notice
from runner.models.snapshots import lacking, module_files, needs_weights, read_settings, settings_files, weight_files
from runner.spec.model import Job
from runner.spec.sources import ADAPTER_CONFIG, is_graph

T = TypeVar("T")

_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_RETRY_WAITS_S = (1, 2, 4)
_LONGEST_WAIT_S = 310  # In all. The Hub counts requests in windows of five minutes.
# Marks the receipt of a download that followed the Hub's listing. Any other snapshot is checked for each job.
_WHOLE = "whole"


def fetch_model(context: Context, name: str, *, online: bool) -> Path:
    """The snapshot folder, whose name is the commit. Offline, only a fetch that once completed is trusted."""
    job = context.job
    receipt = receipt_for(context, [name, job.revision, needs_weights(job), str(hub_cache())])
    recorded = read_settings(receipt)
    sizes = {Path(file): size for file, size in recorded.items() if file != _WHOLE}
    damaged = [file for file, size in sizes.items() if not file.exists() or file.stat().st_size != size]
    received = min(sizes, key=lambda file: len(file.parts)).parent if sizes and not damaged else None
    whole = received if received and (_WHOLE in recorded or not lacking(received, job)) else None
    if online:
        for file in filter(Path.exists, damaged):  # The Hub's client would trust it.
            file.resolve().unlink()
            file.unlink(missing_ok=True)

    def fallback() -> Path | None:
        return _cached_by_others(name, job, receipt) or received

    return ask_hub(context, "model", name, lambda: _download(name, job, receipt), whole, fallback, online=online)


def receipt_for(context: Context, key: Any) -> Path:
    """The file that records what was fetched for `key`, so that later runs need no network."""
    receipt = context.cache.path("fetched", key).with_suffix(".json")
    receipt.parent.mkdir(parents=True, exist_ok=True)
    return receipt


def _download(name: str, job: Job, receipt: Path) -> Path:
    from huggingface_hub import HfApi, hf_hub_download

    info, weights = HfApi().model_info(name, revision=job.revision, timeout=30), needs_weights(job)
    present = [sibling.rfilename for sibling in info.siblings or ()]

    def get(file: str) -> Path:
        if file not in present:
            raise UserError(f"the weights of {name} are incomplete, as it has no {file}; name another revision")
        return Path(hf_hub_download(name, file, revision=info.sha))

    if not (anchor := next(filter(present.__contains__, ("config.json", ADAPTER_CONFIG)), None)):
        raise UserError(f"{name} has no config.json, so it is not a transformers model; name one that is")
    files = weight_files(present.__contains__, get) if weights else []
    if weights and not files:
        raise UserError(
            f"{name} has no PyTorch weights in model.safetensors, pytorch_model.bin or their shards; "
            + ("name one of its ONNX files in `file`" if any(map(is_graph, present)) else "name a model that has")
            + ", or set no_weights = true"
        )
    files = [*settings_files(present), *module_files(present.__contains__, get, weights=weights), *files]
    write_atomically(receipt, json.dumps({str(file): file.stat().st_size for file in map(get, files)} | {_WHOLE: True}))
    return get(anchor).parent


def _cached_by_others(name: str, job: Job, receipt: Path) -> Path | None:
    """A snapshot that another tool fetched."""
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(config := try_to_load_from_cache(name, "config.json", revision=job.revision), str):
        return None
    folder = Path(config).parent
    if missing := lacking(folder, job):
        raise UserError(
            f"the Hub cannot be reached, and the cached copy of {name} may be incomplete: it lacks "
            f"{', '.join(missing[:5])}; run once with a network and without HF_HUB_OFFLINE, "
            f"or, if the model has no such file, name the folder {folder}"
        )
    sizes = {str(file): file.stat().st_size for file in folder.iterdir() if file.is_file()}
    write_atomically(receipt, json.dumps(sizes))
    return folder


def ask_hub(
    context: Context,
    kind: str,
    name: str,
    fetch: Callable[[], T],
    cached: T | None,
    fallback: Callable[[], T | None] = lambda: None,
    *,
    online: bool,
) -> T:
    """Give what is `cached`, or `fetch` it if it is missing or the run refreshes. The Hub's errors become UserErrors.

    If the Hub cannot be reached, what is `cached` serves after all, or else what `fallback` finds.
    """
    if cached and not (online and context.assignment.refresh):
        return cached
    if not online:
        raise NeedsNetworkError(f"the {kind} {name} is not cached")
    context.progress(f"fetching {name}")
    try:
        return _with_retries(context, fetch)
    except UserError:
        raise
    except Exception as error:
        failure = _Failure(error)
        if failure.unreachable and (found := cached or fallback()):
            if context.assignment.refresh:
                message = f"the Hub cannot be asked for a newer commit of the {kind} {name}, so the cached one is used"
                context.warn(Notice(code="not_refreshed", message=message, remedy="Run with --refresh again later."))
            return found
        if explanation := failure.explain(kind, name):
            raise UserError(explanation) from error
        raise


def _with_retries(context: Context, fetch: Callable[[], T]) -> T:
    """Try again after errors that pass by themselves, when the Hub says to. Having no network is not one of them.

    The Hub's client does so for files, but not when it is asked for a repository's commit and listing.
    """
    waited = 0
    for usual in _RETRY_WAITS_S:
        try:
            return fetch()
        except Exception as error:
            failure = _Failure(error)
            wait = usual if failure.reset_s is None else failure.reset_s + 1  # The Hub rounds to whole seconds.
            if not failure.passing or waited + wait > _LONGEST_WAIT_S:
                raise
            if failure.reset_s:
                context.progress(f"waiting {wait} s, as the Hub asks (HTTP {failure.status})")
        time.sleep(wait)
        waited += wait
    return fetch()


class _Failure:
    """What an error says of the Hub's answer. The libraries wrap each other's errors, so all its causes are read."""

    def __init__(self, error: Exception) -> None:
        causes = _causes(error)
        responses = (getattr(cause, "response", None) for cause in causes)
        response = next((one for one in responses if one is not None), None)
        headers = getattr(response, "headers", {})
        self.name = type(error).__name__
        self.classes = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
        self.status: int | None = getattr(response, "status_code", None)
        self.reason: str = headers.get("X-Error-Message", "")
        busy = self.status in _PASSING_STATUSES
        self.passing = busy or bool(self.classes & {"ReadError", "RemoteProtocolError"})
        self.unreachable = busy or bool(self.classes & {"TransportError", "ConnectionError", "TimeoutError"})
        # Every answer has a RateLimit such as `"api";r=0;t=55`. It is the cause only where no requests remain.
        spent = re.search(r"\br\s*=\s*0\s*;\s*t\s*=\s*(\d+)", headers.get("RateLimit", ""))
        stated = spent or re.fullmatch(r"(\d+)", headers.get("Retry-After", ""))
        self.reset_s = int(stated[1]) if stated else None

    def explain(self, kind: str, name: str) -> str | None:
        """The cause and the remedy. None for an error that did not come from the Hub or the network."""
        said = f' ("{self.reason[:200]}")' if self.reason else ""
        login = "`hf auth login`, or set HF_TOKEN"
        if "GatedRepoError" in self.classes:
            return f"the {kind} {name} is gated; accept its terms on its Hub page, then run {login}"
        if "RevisionNotFoundError" in self.classes:
            return f"the {kind} {name} has no such revision; correct `revision`"
        if self.classes & {"HfUriError", "HFValidationError"}:
            return f"{name} is neither a folder nor the full id of a Hub {kind}; write it as OWNER/NAME"
        if self.status == 403:
            return (
                f"access to the {kind} {name} is forbidden: HTTP 403{said}; give your token the permission to read it, "
                "or check whether a proxy or a mirror blocks it"
            )
        if self.status == 401 and "RepositoryNotFoundError" not in self.classes:
            return f"the Hub rejects your token for the {kind} {name}{said}; renew it, then run {login}"
        if self.classes & {"RepositoryNotFoundError", "DatasetNotFoundError"} or self.status == 404:
            return (
                f"there is no {kind} {name} on the Hub, and no such folder; check the name, or if private, run {login}"
            )
        if self.status == 429:
            when = "within five minutes" if self.reset_s is None else f"in {self.reset_s} s"
            return (
                f"the Hub's rate limit stops the download of the {kind} {name} (HTTP 429), and resets {when}; "
                f"run again then. For a higher limit, run {login}"
            )
        if self.unreachable:
            cause = f"HTTP {self.status}" if self.status else self.name
            return (
                f"the {kind} {name} is not cached, and the Hub cannot be reached ({cause}); "
                "run once with a network and without HF_HUB_OFFLINE, or name a local copy"
            )
        return None


def _causes(error: BaseException) -> list[BaseException]:
    """`datasets` works on while it handles the 404 of an optional file, so such a 404 is no cause."""
    handled = None if type(error.__context__).__name__ == "RemoteEntryNotFoundError" else error.__context__
    return [error, *_causes(cause)] if (cause := error.__cause__ or handled) else [error]
