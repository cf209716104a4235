"""What the kernel's scheduler has counted for this process and its descendants."""

import resource
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from runner.machine import procfs
from runner.worker.trackers.ram import ProcessTree


@dataclass(frozen=True)
class Usage:
    cpu_s: float
    waited_s: dict[str, float]  # By thread: how long it was ready to run, and had no CPU.

    def longest_wait_since(self, earlier: "Usage") -> float | None:
        """Not the sum: a pool waits for its slowest thread, and each of many takes a moment to wake."""
        waits = (total - earlier.waited_s.get(thread, 0) for thread, total in self.waited_s.items())
        return max(waits, default=None)


def read_usage(tree: ProcessTree) -> Usage:
    """A thread's counters move when it gets or leaves a CPU, so read them while all other threads rest."""
    reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s, waited_s = time.process_time() + reaped.ru_utime + reaped.ru_stime, {}
    for process in ("self", *map(str, tree.descendants())):
        with suppress(OSError):  # It has ended.
            # Linux derives a clock from a process's id. It includes the threads that have ended.
            cpu_s += 0 if process == "self" else time.clock_gettime((~int(process) << 3) | 2)
            for thread in Path("/proc", process, "task").iterdir():
                if fields := procfs.read(thread / "schedstat").split():
                    waited_s[thread.name] = int(fields[1]) / 1e9
    return Usage(cpu_s, waited_s)
