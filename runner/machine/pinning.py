"""Which CPUs this process may use, pinning its threads to them, and waiting for those threads to rest."""

import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from runner.core.records import Notice
from runner.machine import cgroups, procfs
from runner.machine.cpus import core_of

# ONNX Runtime's pool, the slowest to rest that we know, spins for about 45 ms.
_LONGEST_SPIN_S = 0.25
# A pool's thread does a large part of a call's work; a library's housekeeping thread does next to none.
_BUSY_SHARE = 0.05


@dataclass(frozen=True)
class Pinning:
    threads: int  # How many got a core of their own.
    failure: Notice | None = None


@cache
def allowed_cpus() -> tuple[int, ...]:
    """The CPU mask as it was before any pinning."""
    return tuple(sorted(os.sched_getaffinity(0)))


@cache
def usable_cores() -> tuple[int, ...]:
    """One CPU of each physical core in the mask, and no more than the cgroup's quota pays for."""
    cores: dict[int, int] = {}
    for cpu in allowed_cpus():
        cores.setdefault(core_of(cpu), cpu)
    quota = _quota()
    return tuple(cores.values())[: max(1, math.floor(quota)) if quota else None]


def narrow_to(cpus: set[int]) -> None:
    """Make these all the CPUs that this process knows of. Call it before any thread starts."""
    os.sched_setaffinity(0, cpus)
    allowed_cpus.cache_clear()
    usable_cores.cache_clear()
    usable_cores()


def quota_notice(threads: int) -> Notice | None:
    """Under a quota the kernel stops all threads whenever they have used up their share of a period."""
    quota = _quota()
    if not quota or min(threads, len(allowed_cpus())) <= quota:
        return None
    return Notice(
        code="cpu_quota",
        message=f"{threads} thread(s) ran under a quota of {quota:g} CPU(s), so times include its pauses.",
        remedy=f"Raise the cgroup's CPU quota to {threads}" + (", or remove `threads`." if quota >= 1 else "."),
        figure=quota,
    )


def _quota() -> float | None:
    return min(filter(None, (cgroups.cpu_quota(), float(os.environ.get(cgroups.QUOTA_VARIABLE, 0)))), default=None)


def pin_busy_threads(work: Callable[[], object], threads: int, pools: int = 1) -> Pinning:
    """Run `work`, and give each thread that took part a core of its own. `pools` that work in turn share theirs."""
    unpin()
    before = _run_times()
    work()
    spent = {thread: total - before.get(thread, 0) for thread, total in _run_times().items()}
    caller = threading.get_native_id()
    least = max(spent.values(), default=0) * _BUSY_SHARE
    busy = [caller, *sorted(thread for thread in spent if thread != caller and spent[thread] > least)]
    cpus = list(dict.fromkeys([*usable_cores(), *allowed_cpus()]))
    if threads > len(cpus):
        return _unpinned(f"{threads} threads share {len(cpus)} CPU(s)", "Lower `threads`, or give the run more CPUs.")
    if len(busy) > 1 + pools * (threads - 1):
        cause = f"more threads did the work than the {threads} asked for"
        return _unpinned(cause, "Look for threads that the model or its libraries start, or raise `threads`.")
    masks = {thread: {cpu} for thread, cpu in zip(busy, [cpus[0], *cpus[1:threads] * pools], strict=False)}
    if threads > len(busy):  # A pool's thread that slept through this call must not wake on the caller's core.
        masks |= {thread: set(cpus[len(busy) :]) for thread in spent.keys() - set(busy)}
    if not (spent and all(_confine(thread, mask) for thread, mask in masks.items())):
        unpin()
        return _forbidden()
    return Pinning(min(len(busy), threads))


def keep_to_share(rank: int, ranks: int, threads: int) -> Notice | None:
    """Confine this process, one of `ranks`, to CPUs of its own. Call it before any thread starts."""
    cpus = sorted(allowed_cpus(), key=core_of)
    if (size := len(cpus) // ranks) < threads:
        cause = f"{ranks} ranks of {threads} thread(s) share {len(cpus)} CPU(s)"
        return _unpinned(cause, "Lower `threads`, or give the run more CPUs.").failure
    if not _confine(threading.get_native_id(), set(cpus[rank * size : (rank + 1) * size])):
        return _forbidden().failure
    return None


def _forbidden() -> Pinning:
    return _unpinned("this system does not allow it", "Run outside the sandbox, or allow it `sched_setaffinity`.")


def _unpinned(cause: str, remedy: str) -> Pinning:
    message = f"Threads could not be pinned to a core each, as {cause}, so times may be too high and vary more."
    return Pinning(0, Notice(code="unpinned", message=message, remedy=remedy))


def _confine(thread: int, cpus: set[int]) -> bool:
    """Whether the thread now keeps to `cpus`, or has ended. A sandbox may accept a mask and ignore it."""
    try:
        os.sched_setaffinity(thread, cpus)
        return os.sched_getaffinity(thread) <= cpus
    except OSError as error:
        return isinstance(error, ProcessLookupError)


def unpin() -> None:
    """A new thread inherits its creator's mask, so this comes before anything that may start a pool."""
    for thread in _threads():
        _confine(thread, set(allowed_cpus()))


def wait_until_idle(processes: Sequence[int | str] = ("self",), poll_s: float = 0.001) -> None:
    """Pools spin for a while after a call, which would slow whoever is timed next."""
    deadline = time.monotonic() + _LONGEST_SPIN_S
    caller = threading.get_native_id()
    others = [f"{process}/task/{thread}" for process in processes for thread in _threads(process) if thread != caller]
    while any(map(_is_running, others)) and time.monotonic() < deadline:
        time.sleep(poll_s)


def _threads(process: int | str = "self") -> list[int]:
    with suppress(OSError):  # It has ended.
        return [int(task.name) for task in Path(f"/proc/{process}/task").iterdir()]
    return []


def _is_running(thread: str) -> bool:
    return (stat := procfs.stat(thread)) is not None and stat.state == "R"


def _run_times() -> dict[int, int]:
    """Nanoseconds on a CPU for each thread, from the clock that Linux derives from a thread's id."""
    times = {}
    for thread in _threads():
        with suppress(OSError):
            times[thread] = time.clock_gettime_ns((~thread << 3) | 6)
    return times
