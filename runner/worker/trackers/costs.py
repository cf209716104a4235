"""What loading and each phase take in memory and energy. None of this runs during a timed slice."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

from runner.core.records import Cost, Notice
from runner.machine.gpus import POWER_CAP, handle_of
from runner.machine.poller import Poller
from runner.spec.service import Service
from runner.worker.trackers import clock
from runner.worker.trackers.device import BusyMeter, GpuMeter, used_bytes
from runner.worker.trackers.energy import EnergyMeter, ReadJoules, read_joules
from runner.worker.trackers.ram import ChildrenRamMeter, RamMeter

# The most device bytes allocated and reserved since its last call.
AllocatorPeaks = Callable[[], tuple[int, int] | None]
# A meter measures from the moment it is made. It takes a `sample` now and then, and at the end can `write` its figures.
Meter = EnergyMeter | RamMeter | GpuMeter | BusyMeter

# At NVML's slowest, a counter that is 100 ms old at one end of this window is wrong by 5%.
ENERGY_WINDOW_MS = 2000
# A call this many times slower than usual did one-off work, such as compiling. Past this share of a window, that
# would show in the energy, so the window is taken again. What is in every one of several windows is no one-off.
_SLOW_CALL, _MOST_ONE_OFF, _MOST_WINDOWS = 1.5, 0.05, 3


class Trackers:
    """Make this before anything touches the GPUs, which are given by UUID."""

    def __init__(
        self,
        gpus: Sequence[str],
        cpu_joules: ReadJoules = dict,
        service: Service | None = None,
        is_client: bool = False,
    ) -> None:
        self._is_client = is_client or bool(service)
        handles = [handle_of(uuid) for uuid in gpus]
        self._handles = handles if all(handles) else []
        self._joules = partial(read_joules, handles, cpu_joules)
        self._counts_energy = all(handles) and not (service and service.remote) and bool(self._joules())
        self._unloaded = used_bytes(self._handles)

    @cached_property
    def loading(self) -> "Window":
        """The window of the model's load, which opens on first use."""
        return self._window()

    def track(self, work: Callable[[], object], samples_per_call: int, allocator_peaks: AllocatorPeaks) -> Cost:
        """Run `work`: once, or where there is an energy counter, for a window of seconds that holds no one-off work."""
        window_ms, least_calls = 0, 1
        if self._counts_energy:
            window_ms, least_calls = ENERGY_WINDOW_MS, 2  # Two, so that a slow one shows.
            work()  # It may be new to the model, or be the second call, which some models compile again for.
        for _ in range(_MOST_WINDOWS):
            allocator_peaks()  # Forget those of earlier work.
            with self._window() as window:
                times = clock.time_calls(work, window_ms, least_calls)
            cost, usual = window.cost(allocator_peaks), sorted(times)[len(times) // 4]
            one_off_ms = sum(ms - usual for ms in times if ms > _SLOW_CALL * usual)
            if one_off_ms <= _MOST_ONE_OFF * sum(times):
                break
        if cost.energy_j is not None:
            cost.energy_j /= len(times) * samples_per_call
        return cost

    def peaks(self, work: Callable[[], object]) -> Cost:
        """The memory of one run of `work`."""
        with self._window() as window:
            work()
        cost = window.cost(lambda: None)
        cost.energy_j = cost.gpu_busy_share = None
        cost.methods = {name: text for name, text in cost.methods.items() if name not in ("energy_j", "gpu_busy_share")}
        return cost

    def energy_meter(self) -> EnergyMeter | None:
        """One that starts now, and needs no thread."""
        return EnergyMeter(self._joules) if self._counts_energy else None

    def _window(self) -> "Window":
        meters: list[Meter] = [ChildrenRamMeter() if self._is_client else RamMeter()]
        if self._handles:
            meters.append(GpuMeter(self._handles, self._unloaded))
        if len(self._handles) == 1:  # Of several, one may idle as it waits for another.
            meters.append(BusyMeter(self._handles[0]))
        if self._counts_energy:
            meters.insert(0, EnergyMeter(self._joules))  # The last to start, and the first to be read.
        return Window(meters)


def throttling_notice(cost: Cost) -> Notice | None:
    """A power cap alone is how a card normally runs under full load."""
    if not set(cost.throttled) - {POWER_CAP}:
        return None
    return Notice(
        code="gpu_throttled",
        message=f"the GPU lowered its clocks under load ({', '.join(cost.throttled)}), so times depend on its state",
        remedy="check its cooling and power limit, or fix its clocks with `nvidia-smi --lock-gpu-clocks`",
    )


class Window(Poller):
    """Samples meters while it is entered."""

    every_s = 0.05

    def __init__(self, meters: list[Meter]) -> None:
        self._meters = meters

    def poll(self) -> None:
        for meter in self._meters:
            meter.sample()

    def cost(self, allocator_peaks: AllocatorPeaks) -> Cost:
        """What was used since the window was made. What was not measured stays None."""
        self.poll()
        cost = Cost()
        for meter in self._meters:
            meter.write(cost)
        if peaks := allocator_peaks():
            cost.vram_allocated_mb, cost.vram_reserved_mb = (peak / 1e6 for peak in peaks)
            cost.methods |= dict.fromkeys(("vram_allocated_mb", "vram_reserved_mb"), "the allocator's own peak")
        return cost
