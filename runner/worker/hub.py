"""Fetches a model's files from the Hub, or finds them in its cache."""

import json
import re
import time
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path
from typing import TypeVar

from runner.errors import NeedsNetworkError, UserError
from runner.files import digest_of_value, write_atomically
from runner.paths import hub_cache
from runner.worker.context import Context

T = TypeVar("T")

_SMALL_FILES = ("*.json", "*.txt", "*.model", "*.tiktoken", "*.jinja", "*.py")
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")  # The first kind that the repository has.
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_RETRY_WAITS_S = (1, 2, 4)


def fetch_model(context: Context, name: str, *, online: bool) -> Path:
    """The snapshot folder, whose name is the commit. Offline, only a fetch that once completed is trusted."""
    job = context.job
    weights = not (job.no_weights or job.onnx_file)
    key = digest_of_value([name, job.revision, weights, str(hub_cache())])
    receipt = context.cache.root / "fetched" / f"{key[:20]}.json"
    if not online:
        return _received(receipt, name)
    for file, size in _sizes(receipt).items():
        if file.exists() and file.stat().st_size != size:  # The Hub's client would trust it.
            file.resolve().unlink()
            file.unlink(missing_ok=True)
    context.progress(f"fetching {name}")
    try:
        folder, files = with_retries(lambda: _download(name, job.revision, weights))
    except UserError:
        raise
    except Exception as error:
        if _is_unreachable(error) and (cached := _cached_by_others(name, job.revision, weights)):
            folder, files = cached, [file.name for file in cached.iterdir()]
        else:
            raise explain_hub_error(error, "model", name) from error
    receipt.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(receipt, json.dumps({str(folder / file): (folder / file).stat().st_size for file in files}))
    return folder


def with_retries(call: Callable[[], T]) -> T:
    """Try again after errors that pass by themselves. Having no network is not one of them."""
    for wait in _RETRY_WAITS_S:
        try:
            return call()
        except Exception as error:
            dropped = any(type(cause).__name__ in ("ReadError", "RemoteProtocolError") for cause in _causes(error))
            if _status(error) not in _PASSING_STATUSES and not dropped:
                raise
        time.sleep(wait)
    return call()


def explain_hub_error(error: Exception, kind: str, name: str) -> Exception:
    """A UserError for what went wrong while fetching a `model` or a `dataset`; else the error itself."""
    names = {type(cause).__name__ for cause in _causes(error)}
    login = "`hf auth login`, or set HF_TOKEN"
    if "GatedRepoError" in names:
        return UserError(f"the {kind} {name} is gated; accept its terms on its Hub page, then run {login}")
    if "RevisionNotFoundError" in names:
        return UserError(f"the {kind} {name} has no such revision; correct `revision`")
    if names & {"RepositoryNotFoundError", "DatasetNotFoundError"} or _status(error) in (401, 403, 404):
        return UserError(
            f"there is no {kind} {name} on the Hub, and no such folder; check the name, or if private, run {login}"
        )
    if _is_unreachable(error):
        cause = f"HTTP {_status(error)}" if _status(error) else type(error).__name__
        return UserError(
            f"the {kind} {name} is not cached, and the Hub cannot be reached ({cause}); "
            "run once with a network and without HF_HUB_OFFLINE, or name a local copy"
        )
    return error


def _received(receipt: Path, name: str) -> Path:
    sizes = _sizes(receipt)
    if not (sizes and all(file.exists() and file.stat().st_size == size for file, size in sizes.items())):
        raise NeedsNetworkError(f"the model {name} is not cached")
    return min(sizes, key=lambda file: len(file.parts)).parent


def _sizes(receipt: Path) -> dict[Path, int]:
    try:
        return {Path(file): size for file, size in json.loads(receipt.read_bytes()).items()}
    except (OSError, ValueError):
        return {}


def _download(name: str, revision: str | None, weights: bool) -> tuple[Path, list[str]]:
    from huggingface_hub import HfApi, hf_hub_download

    info = HfApi().model_info(name, revision=revision, timeout=30)
    present = [sibling.rfilename for sibling in info.siblings or () if "/" not in sibling.rfilename]
    if "config.json" not in present:
        raise UserError(f"{name} has no config.json, so it is not a transformers model; name one that is")
    files = [file for file in present if any(fnmatch(file, pattern) for pattern in _SMALL_FILES)]
    if weights:
        kinds = ([file for file in present if fnmatch(file, pattern)] for pattern in _WEIGHTS)
        if not (found := next(filter(None, kinds), None)):
            raise UserError(f"{name} has no PyTorch weights; name a model that has, or set no_weights = true")
        files += found
    if "modules.json" in files:
        modules = Path(hf_hub_download(name, "modules.json", revision=info.sha))
        files += _module_files(modules, [sibling.rfilename for sibling in info.siblings or ()], weights)
    paths = [hf_hub_download(name, file, revision=info.sha) for file in files]
    return Path(paths[0]).parent, files


def _module_files(modules: Path, present: list[str], weights: bool) -> list[str]:
    """sentence-transformers keeps its pooling and its dense layers in the folders that modules.json names."""
    try:
        folders = [module["path"] for module in json.loads(modules.read_bytes()) if module["path"]]
    except (ValueError, TypeError, KeyError):
        return []  # Only embeddings need them, and that task says what is wrong.
    files = []
    for folder in folders:
        files += [file for file in [f"{folder}/config.json"] if file in present]
        kinds = (f"{folder}/{name}" for name in ("model.safetensors", "pytorch_model.bin"))
        files += [file for file in kinds if weights and file in present][:1]
    return files


def _cached_by_others(name: str, revision: str | None, weights: bool) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(name, "config.json", revision=revision)
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    return folder if not weights or _has_all_weights(folder) else None


def _has_all_weights(folder: Path) -> bool:
    """A download that broke off leaves some shards of several."""
    for pattern in _WEIGHTS:
        names = [file.name for file in folder.glob(pattern)]
        shards = re.search(r"-of-(\d+)\.", names[0]) if names else None
        if names and len(names) >= (int(shards[1]) if shards else 1):
            return True
    return False


def _causes(error: BaseException | None) -> list[BaseException]:
    return [error, *_causes(error.__cause__ or error.__context__)] if error else []


def _status(error: Exception) -> int | None:
    statuses = (getattr(getattr(cause, "response", None), "status_code", None) for cause in _causes(error))
    return next(filter(None, statuses), None)


def _is_unreachable(error: Exception) -> bool:
    kinds = {kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__}
    return bool(kinds & {"TransportError", "ConnectionError", "TimeoutError"}) or _status(error) in _PASSING_STATUSES
