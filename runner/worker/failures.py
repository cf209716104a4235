"""Says what an exception in a stage means."""

import re
import traceback

from runner.errors import NeedsNetworkError, UserError, explain_os_error
from runner.protocol import Event

_OUT_OF_MEMORY = re.compile(
    r"out of memory|can't allocate memory|cannot allocate memory|failed to allocate|bad_alloc|bad allocation"
    r"|ALLOC_FAILED|is smaller than requested bytes",
    re.IGNORECASE,
)
_FULL_DISK = re.compile(r"No space left on device|Disk quota exceeded|Not enough disk space")
_LONGEST_REASON = 2000


def error_event(error: Exception, backend: str | None) -> Event:
    """The traceback goes to the log, and a reason to the report."""
    if isinstance(error, NeedsNetworkError):
        return Event(kind="error", body={"status": "needs_network", "reason": str(error)})
    traceback.print_exception(error)
    short = isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error))
    reason = _reason(error, backend)[:_LONGEST_REASON].encode(errors="replace").decode()
    return Event(kind="error", body={"status": "out_of_memory" if short else "failed", "reason": reason})


def _reason(error: Exception, backend: str | None) -> str:
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
        extra = "evaluate" if error.name == "evaluate" else backend
        return f"{error.name} is not installed where the worker runs; run `make setup`, or install evenbench[{extra}]"
    if isinstance(error, OSError) and error.errno:
        return explain_os_error(error)
    if _FULL_DISK.search(str(error)):  # Libraries written in Rust or C++ give no errno.
        return explain_os_error(OSError(28, str(error)))
    return f"{type(error).__name__}: {str(error).strip()}".removesuffix(": ")
