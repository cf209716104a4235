"""Says what an exception in a stage means."""

import errno
import re
import shutil
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from runner.contracts.context import Context
from runner.contracts.protocol import Failed, Lack
from runner.core.errors import HungError, NeedsNetworkError, UserError, explain_os_error
from runner.core.paths import hub_cache
from runner.spec.features import BACKENDS

SHARED_MEMORY = Path("/dev/shm")

# Native libraries give no type or errno. These are their allocators' own sentences: a mere "alloc" or
# "out of memory" may be part of a path, of a node's name or of the user's data.
_NO_GPU_MEMORY = re.compile(
    r"\bCUDA( error| failure| runtime)?[ \d:(\]]+out of memory|cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY"
    r"|_STATUS_(ALLOC|\w*DEVICE_ALLOCATION)_FAILED",
    re.IGNORECASE,
)
# A runtime's memory arena says the same on either device.
_FULL_ARENA = re.compile(r"Failed to allocate memory for requested buffer|is smaller than requested bytes of")
_NO_RAM = re.compile(
    r"DefaultCPUAllocator: |std::bad_alloc|Cannot allocate memory \((os error )?12\)|Memory allocation failed\. Size="
    r"|[Ff]ailed to allocate (memory|\d+ bytes)|Could not allocate memory|(^|: )[Oo]ut of memory($|[.:(] ?)"
)
_NO_SPACE = re.compile(r"No space left on device|Disk quota exceeded|Not enough disk space")
_IN_SHARED_MEMORY = re.compile(r"/dev/shm\b|</torch_\w+>")
# The messages of these quote what the user gave.
_ABOUT_INPUT = (UserError, ValueError, LookupError, TypeError, AttributeError, SyntaxError)
_OWN_EXTRAS = {
    "evaluate": "evaluate",
    "lm_eval": "lm-eval",
    "timm": "timm",
    "torchvision": "timm",
    "soundfile": "speech",
}
_FULL_MB = 1
_LONGEST_REASON = 2000


class RelayedError(Exception):
    """A fault in a process that the stage started, which has logged it and said what it means."""

    def __init__(self, event: Failed) -> None:
        super().__init__(event.reason)
        self.event = event


def error_event(error: Exception, context: Context) -> Failed:
    """The traceback goes to the log, and a reason to the report. `lacks` names the kind of memory that ran out."""
    if isinstance(error, RelayedError):
        return error.event
    if isinstance(error, NeedsNetworkError):
        return Failed(status="needs_network", reason=str(error))
    traceback.print_exception(error)
    if isinstance(error, HungError):
        return _event("timeout", str(error))
    # A wrapper's advice, such as to export again, is wrong where the machine has run out of something.
    for cause in _causes(error):
        if lacks := _lacking_memory(cause, context.device):
            return _event("out_of_memory", _plain(cause), lacks)
        if _lacks_space(cause):
            return _space_event(cause, context)
    reason = _reason(error, context.job.experiment.backend)
    if _library_text(error) and _free_mb(SHARED_MEMORY) < _FULL_MB:  # `torch.save` and others hide why a write failed.
        return _event("failed", f"{reason}; shared memory is full, which may be the cause", "shm")
    return _event("failed", reason)


def _event(status: Literal["failed", "timeout", "out_of_memory"], reason: str, lacks: Lack | None = None) -> Failed:
    reason = reason[:_LONGEST_REASON].encode(errors="replace").decode()
    return Failed(status=status, reason=reason, lacks=lacks)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = []
    while error is not None and error not in seen:
        yield error
        seen.append(error)
        error = error.__cause__


def _library_text(error: BaseException) -> str:
    """Its message, where nothing else tells its cause."""
    return "" if isinstance(error, _ABOUT_INPUT) or getattr(error, "errno", None) else str(error).strip()


def _lacking_memory(error: BaseException, device: str) -> Lack | None:
    text = _library_text(error)
    if _NO_GPU_MEMORY.search(text) or (device == "cuda" and _FULL_ARENA.search(text)):
        return "gpu"
    told = isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM
    return "ram" if told or _NO_RAM.search(text) or _FULL_ARENA.search(text) else None


def _lacks_space(error: BaseException) -> bool:
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or bool(_NO_SPACE.search(_library_text(error)))


def _space_event(error: BaseException, context: Context) -> Failed:
    """Shared memory is a file system too, and when it is full the error is that of a full disk."""
    file, shared_mb = getattr(error, "filename", None), _free_mb(SHARED_MEMORY)
    if _IN_SHARED_MEMORY.search(str(error)) or (not file and shared_mb < _FULL_MB):
        return _event("failed", f"shared memory is full ({_plain(error)})", "shm")
    # A failed `write` names no file, and that file may be gone by now.
    disk_mb = min(map(_free_mb, (context.scratch, hub_cache(), Path(tempfile.gettempdir()))))
    if not file and getattr(error, "errno", None) == errno.ENOSPC and shared_mb < disk_mb:
        reason = f"a write did not fit in shared memory ({shared_mb:,.0f} MB free) or on disk ({disk_mb:,.0f} MB free)"
        return _event("failed", f"{reason}; free some space (`runner cache prune`) if the disk is the cause", "shm")
    return _event("failed", explain_os_error(OSError(errno.ENOSPC, "", file)))


def _free_mb(folder: Path) -> float:
    with suppress(OSError):
        return shutil.disk_usage(folder).free / 1e6
    return float("inf")


def _reason(error: Exception, backend: str) -> str:
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
        extra = _OWN_EXTRAS.get(error.name) or BACKENDS[backend].extra or backend
        return (
            f"{error.name} is not installed where the worker runs; install evenbench[{extra}] there, "
            f"and {error.name} too if your own code or the model's imports it"
        )
    if isinstance(error, OSError) and error.errno:
        return explain_os_error(error)
    return _plain(error)


def _plain(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip()}".removesuffix(": ")
