"""Peak RAM, from the high-water mark that the kernel keeps, which no brief peak escapes."""

import os
import re
import resource
from pathlib import Path

from runner.core.records import Cost
from runner.machine import procfs


def reset_peak(pid: int | str = "self") -> bool:
    """Lower a process's high-water mark to what it holds now. False where the kernel does not allow that."""
    try:
        Path(f"/proc/{pid}/clear_refs").write_text("5")
    except OSError:
        return False
    return True


class ProcessTree:
    """This process's descendants. Each process is read once, so that a look is cheap."""

    def __init__(self) -> None:
        self._parents: dict[int, int] = {}

    def descendants(self) -> set[int]:
        alive = [int(name) for name in os.listdir("/proc") if name.isdigit()]  # noqa: PTH208 - much quicker
        self._parents = {pid: self._parents[pid] if pid in self._parents else _parent(pid) for pid in alive}
        found: set[int] = set()
        level = {os.getpid()}
        while level := {pid for pid, parent in self._parents.items() if parent in level} - found:
            found |= level
        return found


class RamMeter:
    def __init__(self) -> None:
        self._tree = ProcessTree()
        self._children = self._tree.descendants()
        for child in self._children:
            reset_peak(child)
        self._earlier_peak = 0 if reset_peak() else _peak("self")
        self._earlier_reaped = _largest_reaped()
        self._children_peak = 0

    def sample(self) -> None:
        children = self._tree.descendants()
        # Until a new child has started its own program it shows its parent's memory, so it counts from its second look.
        self._count(children & self._children)
        self._children = children

    def write(self, cost: Cost) -> None:
        self._count(self._children)
        own, reaped = _peak("self"), _largest_reaped()
        if own <= self._earlier_peak:  # The mark could not be reset, and is that of an earlier phase.
            return
        # A child that came and went between looks. Its figure includes its parent's, so the two are not added.
        missed = reaped if reaped != self._earlier_reaped else 0  # It only grows, but a fork starts again from 0.
        cost.peak_ram_mb = max(own + self._children_peak, missed) / 1e6
        children = ", with the peaks of child processes" if self._children_peak or missed > own else ""
        cost.methods["peak_ram_mb"] = f"the kernel's peak resident set (VmHWM){children}"

    def _count(self, children: set[int]) -> None:
        self._children_peak = max(self._children_peak, sum(map(_unshared_peak, children)))


def _unshared_peak(pid: int) -> int:
    """A child's peak, less the pages that it shares with its parent, which are counted there."""
    shared = _bytes(f"/proc/{pid}/smaps_rollup", "Shared_(?:Clean|Dirty)")
    return max(0, _peak(pid) - shared)


def _peak(pid: int | str) -> int:
    return _bytes(f"/proc/{pid}/status", "VmHWM")


def _largest_reaped() -> int:
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024


def _bytes(path: str, field: str) -> int:
    return 1024 * sum(map(int, re.findall(rf"^{field}:\s+(\d+) kB", procfs.read(path), re.MULTILINE)))


def _parent(pid: int) -> int:
    return stat.parent if (stat := procfs.stat(pid)) else 0


class ChildrenRamMeter(RamMeter):
    """Where this process is only the client of those that hold the model."""

    def write(self, cost: Cost) -> None:
        self._count(self._children)
        if self._children_peak:
            cost.peak_ram_mb = self._children_peak / 1e6
            cost.methods["peak_ram_mb"] = "the kernel's peak resident sets (VmHWM) of the processes that hold the model"

    def _count(self, children: set[int]) -> None:
        """What they share counts once."""
        shared = max((_peak(child) - _unshared_peak(child) for child in children), default=0)
        self._children_peak = max(self._children_peak, shared + sum(map(_unshared_peak, children)))
