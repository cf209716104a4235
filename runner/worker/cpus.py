"""Which CPUs this process may use, pinning its threads to them, and waiting for those threads to rest."""

import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

# ONNX Runtime's pool, the slowest to rest that we know, spins for about 45 ms.
_LONGEST_SPIN_S = 0.25
# A pool's thread does a large part of a call's work; a library's housekeeping thread does next to none.
_BUSY_SHARE = 0.05


@cache
def allowed_cpus() -> tuple[int, ...]:
    """The CPU mask as it was before any pinning."""
    return tuple(sorted(os.sched_getaffinity(0)))


@cache
def usable_cores() -> tuple[int, ...]:
    """One CPU of each physical core in the mask, and no more than the cgroup's quota pays for."""
    cores: dict[str, int] = {}
    for cpu in allowed_cpus():
        cores.setdefault(_read(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or str(cpu), cpu)
    return tuple(cores.values())[: _quota()]


def _quota() -> int | None:
    v1 = "/sys/fs/cgroup/cpu/cpu.cfs_{}_us"
    figures = (_read("/sys/fs/cgroup/cpu.max") or f"{_read(v1.format('quota'))} {_read(v1.format('period'))}").split()
    if len(figures) != 2 or not figures[0].isdigit():
        return None
    return max(1, math.floor(int(figures[0]) / int(figures[1])))


def pin_busy_threads(work: Callable[[], object], threads: int) -> int:
    """Run `work`, and give each thread that took part a core of its own. Returns how many, 0 if they do not fit."""
    unpin()
    before = _run_times()
    work()
    spent = {thread: total - before.get(thread, 0) for thread, total in _run_times().items()}
    caller = threading.get_native_id()
    least = max(spent.values(), default=0) * _BUSY_SHARE
    busy = [caller, *sorted(thread for thread in spent if thread != caller and spent[thread] > least)]
    cpus = list(dict.fromkeys([*usable_cores(), *allowed_cpus()]))
    if len(busy) > threads or threads > len(cpus):
        return 0
    for thread, cpu in zip(busy, cpus, strict=False):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread, {cpu})
    # A pool's thread that slept through this call must not wake on the caller's core.
    for thread in spent.keys() - set(busy) if threads > len(busy) else ():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread, cpus[len(busy) :])
    return len(busy)


def unpin() -> None:
    """A new thread inherits its creator's mask, so this comes before anything that may start a pool."""
    for thread in _threads():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread, allowed_cpus())


def wait_until_idle() -> None:
    """Pools spin for a while after a call, which would slow whoever is timed next."""
    deadline = time.monotonic() + _LONGEST_SPIN_S
    caller = threading.get_native_id()
    others = [thread for thread in _threads() if thread != caller]
    while any(map(_is_running, others)) and time.monotonic() < deadline:
        time.sleep(0.001)


def _threads() -> list[int]:
    return [int(task.name) for task in Path("/proc/self/task").iterdir()]


def _is_running(thread: int) -> bool:
    return _read(f"/proc/self/task/{thread}/stat").rpartition(") ")[2].startswith("R")


def _run_times() -> dict[int, int]:
    """Nanoseconds on a CPU for each thread, from the clock that Linux derives from a thread's id."""
    times = {}
    for thread in _threads():
        with suppress(OSError):
            times[thread] = time.clock_gettime_ns((~thread << 3) | 6)
    return times


def _read(path: str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""
