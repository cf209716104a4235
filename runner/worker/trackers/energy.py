"""Energy, from the counters of GPU boards (NVML) and CPU packages (RAPL). They count idle draw and all processes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from runner import gpus
from runner.records import Cost
from runner.worker.trackers import clock
from runner.worker.trackers.base import Meter

POWERCAP = Path("/sys/class/powercap")
# NVML's counter moves only every 20 to 100 ms, so a shorter window could be wrong by more than a tenth.
_SHORTEST_WINDOW_MS = 1000


@dataclass(frozen=True)
class EnergyCounter:
    source: str
    read: Callable[[], float | None]  # Joules.
    wraps_at: float | None = None


def energy_counters(handles: Sequence[Any]) -> list[EnergyCounter]:
    """Empty if a GPU has no counter, as the CPU's share alone would pass for the whole."""
    boards = [EnergyCounter("NVML (the whole GPU board)", partial(_board_joules, handle)) for handle in handles]
    if any(board.read() is None for board in boards):
        return []
    return [*boards, *_rapl_counters()]


class EnergyMeter(Meter):
    def __init__(self, counters: Sequence[EnergyCounter]) -> None:
        self._counters = counters
        self._last = [counter.read() for counter in counters]
        self._joules = [0.0] * len(counters)
        self._broken = False
        self._start = self._end = clock.now()

    def sample(self) -> None:
        readings = [counter.read() for counter in self._counters]
        for index, (counter, last, reading) in enumerate(zip(self._counters, self._last, readings, strict=True)):
            if last is None or reading is None or (reading < last and not counter.wraps_at):
                self._broken = True
            else:
                self._joules[index] += reading - last + ((counter.wraps_at or 0) if reading < last else 0)
        self._last, self._end = readings, clock.now()

    def write(self, cost: Cost) -> None:
        window_ms = clock.milliseconds(self._start, self._end)
        # A virtual machine may show a counter that never moves.
        moved = [counter for counter, joules in zip(self._counters, self._joules, strict=True) if joules]
        if self._broken or window_ms < _SHORTEST_WINDOW_MS or self._counters[0] not in moved:
            return
        cost.energy_j = sum(self._joules)
        sources = " + ".join(dict.fromkeys(counter.source for counter in moved))
        cost.methods["energy_j"] = f"{sources}, over {window_ms / 1000:.1f} s"


def _board_joules(handle: Any) -> float | None:
    millijoules = gpus.ask(gpus.nvml().nvmlDeviceGetTotalEnergyConsumption, handle)
    return None if millijoules is None else millijoules / 1e3


def _rapl_counters() -> list[EnergyCounter]:
    """Packages and their DRAM. The other zones are parts of a package, or contain it. AMD's are called `intel` too."""
    counters = []
    for zone in sorted(POWERCAP.glob("intel-rapl:*")):
        name = _text(zone / "name")
        read = partial(_zone_joules, zone / "energy_uj")
        if name.startswith(("package", "dram")) and read() is not None:
            source = "RAPL (DRAM)" if name == "dram" else "RAPL (whole CPU packages)"
            counters.append(EnergyCounter(source, read, _zone_joules(zone / "max_energy_range_uj")))
    return counters


def _zone_joules(file: Path) -> float | None:
    return int(text) / 1e6 if (text := _text(file)).isdigit() else None


def _text(file: Path) -> str:
    try:
        return file.read_text().strip()
    except OSError:
        return ""
