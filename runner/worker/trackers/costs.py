"""What loading and each phase take in memory and energy. None of this runs during a timed slice."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from runner.gpus import handle_of
from runner.records import Cost, Notice
from runner.worker.trackers import clock
from runner.worker.trackers.base import Meter
from runner.worker.trackers.device import ThrottleMeter, VramMeter, used_bytes
from runner.worker.trackers.energy import EnergyMeter, energy_counters
from runner.worker.trackers.ram import RamMeter

# The most device bytes allocated and reserved since its last call.
AllocatorPeaks = Callable[[], tuple[int, int] | None]

# At NVML's slowest, a counter that is 100 ms old at one end of this window is wrong by 5%.
ENERGY_WINDOW_MS = 2000
SAMPLE_S = 0.05


class Trackers:
    """Make this before anything touches the GPUs, which are given by UUID."""

    def __init__(self, gpus: Sequence[str]) -> None:
        handles = [handle_of(uuid) for uuid in gpus]
        self._handles = handles if all(handles) else []
        self._counters = energy_counters(handles) if all(handles) else []
        self._unloaded = used_bytes(self._handles)

    def begin_load(self) -> None:
        self._loading = self._window()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """A part of the load during which no thread samples."""
        self._loading.stop()
        yield
        self._loading.start()

    def end_load(self, allocator_peaks: AllocatorPeaks) -> Cost:
        return self._loading.close(allocator_peaks)

    def track(self, work: Callable[[], object], samples_per_call: int, allocator_peaks: AllocatorPeaks) -> Cost:
        """Run `work`, which must be warm: once, or where there is an energy counter, for a window of seconds."""
        allocator_peaks()
        window = self._window()
        try:
            calls = _repeat(work, ENERGY_WINDOW_MS if self._counters else 0)
        finally:
            window.stop()
        cost = window.close(allocator_peaks)
        if cost.energy_j is not None:
            cost.energy_j /= calls * samples_per_call
        return cost

    def _window(self) -> "_Window":
        meters: list[Meter] = [RamMeter()]
        if self._handles:
            meters += [VramMeter(self._handles, self._unloaded), ThrottleMeter(self._handles)]
        if self._counters:
            meters.insert(0, EnergyMeter(self._counters))  # The last to start, and the first to be read.
        return _Window(meters)


def throttling_notice(cost: Cost) -> Notice | None:
    if not cost.throttled:
        return None
    return Notice(
        code="gpu_throttled",
        message=f"the GPU lowered its clocks under load ({', '.join(cost.throttled)}), so times depend on its state",
        remedy="check its cooling and power limit, or fix its clocks with `nvidia-smi --lock-gpu-clocks`",
    )


class _Window:
    """Samples meters from a thread, until it is stopped."""

    def __init__(self, meters: list[Meter]) -> None:
        self._meters = meters
        self.start()

    def start(self) -> None:
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="trackers", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def close(self, allocator_peaks: AllocatorPeaks) -> Cost:
        self.stop()
        self._sample()
        cost = Cost()
        for meter in self._meters:
            meter.write(cost)
        if peaks := allocator_peaks():
            cost.vram_allocated_mb, cost.vram_reserved_mb = (peak / 1e6 for peak in peaks)
            cost.methods |= dict.fromkeys(("vram_allocated_mb", "vram_reserved_mb"), "the allocator's own peak")
        return cost

    def _watch(self) -> None:
        while not self._stopped.wait(SAMPLE_S):
            self._sample()

    def _sample(self) -> None:
        for meter in self._meters:
            meter.sample()


def _repeat(work: Callable[[], object], least_ms: float) -> int:
    start, calls = clock.now(), 0
    while not calls or clock.milliseconds(start, clock.now()) < least_ms:
        work()
        calls += 1
    return calls
