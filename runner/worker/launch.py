"""A launch: a loaded model that times short slices when the engine asks."""

import gc
import resource
import time
from contextlib import nullcontext
from functools import cached_property

from runner.contracts.context import Context
from runner.contracts.requests import (
    Case,
    Costs,
    Load,
    Loaded,
    MeasureCosts,
    Samples,
    Slice,
    Sliced,
    Unload,
    Warm,
    Warmed,
)
from runner.contracts.scenario import Scenario, Step
from runner.machine import pinning
from runner.worker.implementations import preload, scenario_for
from runner.worker.readback import verify
from runner.worker.trackers import clock
from runner.worker.trackers.costs import Trackers, throttling_notice
from runner.worker.trackers.energy import ReadJoules
from runner.worker.trackers.ram import ProcessTree
from runner.worker.trackers.scheduler import read_usage
from runner.worker.warmup import warm_up

_BLOCK_BYTES = 512
_COMPILING_OVER_READING = 33  # How much longer a megabyte of bytecode takes to compile than a slow disk to read it.


class Launch:
    scenario: Scenario
    _step: Step

    def __init__(self, context: Context, cpu_joules: ReadJoules = dict) -> None:
        self.context, self._cpu_joules = context, cpu_joules
        self._service = context.job.experiment.service()
        self._import_ms = self._import_disk_mb = 0.0
        self._tree, self._thread_s = ProcessTree(), 0.0

    @cached_property
    def trackers(self) -> Trackers:
        return Trackers(
            self.context.assignment.gpus, self._cpu_joules, self._service, self.context.job.traits.is_client
        )

    def import_libraries(self) -> None:
        """Do the first part of a cold start. `load` adds it to its own figures, and may run in a fork."""
        before = _read_mb() + _compiled_mb()
        with self.trackers.loading:
            self._import_ms = clock.time_call(lambda: preload(self.context))
        self._import_disk_mb = _read_mb() + _compiled_mb() - before

    @Load.handler
    def load(self, request: Load) -> Loaded:
        """The time of a cold start includes the import of the libraries, unless those are only a client's."""
        pinning.usable_cores()  # Remembered before any pinning narrows the mask.
        with self.trackers.loading if request.cold else nullcontext():
            start = clock.now()
            self.scenario = scenario_for(self.context)
            seconds = (clock.milliseconds(start, clock.now()) + (0 if self._service else self._import_ms)) / 1000
        cost = self.trackers.loading.cost(self.scenario.allocator_peaks) if request.cold else None
        runtime = self.scenario.runtime()
        verify(self.context, runtime)
        gc.freeze()  # A full collection over the model's objects would land in some sample.
        pinning.wait_until_idle()
        return Loaded(runtime, None if self.context.job.remote else seconds, cost)

    @MeasureCosts.handler
    def measure_costs(self, request: MeasureCosts) -> Costs:
        step = self._open(request.case)
        first_ms, disk_mb = clock.time_call(step.run), self._import_disk_mb + _read_mb()
        costs = step.costs(lambda work, samples: self.trackers.track(work, samples, self.scenario.allocator_peaks))
        for notice in filter(None, map(throttling_notice, costs.values())):
            self.context.warn(notice)
        return Costs(first_ms, costs, disk_mb)

    @Warm.handler
    def warm(self, request: Warm) -> Warmed:
        step = self._open(request.case)
        step.check_outputs()
        # A service places its own threads, as it does for its users.
        call_ms, settled = warm_up(step.run, clock.time_call(step.run) if self._service else self._pin(step))
        if notice := None if self.context.job.remote else pinning.quota_notice(self.context.threads):
            self.context.warn(notice)
        step.rest()
        pinning.wait_until_idle()
        self._thread_s = time.thread_time()
        return Warmed(step.work, call_ms, settled, step.calls_per_slice, step.first_phase_ms)

    @Slice.handler
    def slice(self, request: Slice) -> Sliced:
        between_s = time.thread_time() - self._thread_s  # Messages and counters are our work too.
        step, before = self._step, read_usage(self._tree)
        if request.rewarm:
            step.seek(request.first - 1)
            step.run()
        taken = []
        start = clock.now()
        for call in range(request.first, request.first + request.calls):
            step.seek(call)
            taken.append(step.run())
        timed_ms = clock.milliseconds(start, clock.now())
        step.rest()
        pinning.wait_until_idle()
        self._thread_s, after = time.thread_time(), read_usage(self._tree)
        samples: Samples = {name: [round(ms, 6) for one in taken for ms in one[name]] for name in taken[0]}
        # A client waits for a service on this machine too, whose work is not known to be ours.
        waited_s = 0 if self.context.job.remote else after.longest_wait_since(before)
        return Sliced(samples, timed_ms, between_s + after.cpu_s - before.cpu_s, waited_s)

    @Unload.handler
    def unload(self, request: Unload) -> None:
        self.scenario.close()

    def _pin(self, step: Step) -> float:
        """Run it, and pin the threads that did the work. Returns the milliseconds of the last call."""
        times: list[float] = []
        # A first call that compiles hides the pool's share of the work, so the second may have to show it.
        for _ in range(2):
            pinned = pinning.pin_busy_threads(
                lambda: times.append(clock.time_call(step.run)), self.context.threads, step.pools
            )
            if pinned.threads == self.context.threads:
                break
        if pinned.failure:
            self.context.warn(pinned.failure)
        return times[-1]

    def _open(self, case: Case) -> Step:
        vars(self).pop("_step", None)  # Free the last case's inputs before making the next's.
        pinning.unpin()
        self._step = self.scenario.step(case)
        return self._step


def _read_mb() -> float:
    """What this process has read past the page cache. FUSE counts no blocks, so there only page faults show."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return max(usage.ru_inblock * _BLOCK_BYTES, usage.ru_majflt * resource.getpagesize()) / 1e6


def _compiled_mb() -> float:
    """All that an import writes is bytecode. It counts as the reading that would take as long."""
    return _COMPILING_OVER_READING * resource.getrusage(resource.RUSAGE_SELF).ru_oublock * _BLOCK_BYTES / 1e6
