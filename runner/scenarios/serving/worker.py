"""The serving scenario. The launch is the client, and the model lies in other processes."""

import asyncio
import gc
import os
import resource
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from runner.contracts.backend import Backend
from runner.contracts.context import Context
from runner.contracts.protocol import Progressed
from runner.contracts.scenario import Scenario, Step
from runner.contracts.served import RequestError, ServedSession
from runner.core.errors import UserError
from runner.core.records import Cost, Runtime
from runner.machine import pinning
from runner.machine.cpus import core_of
from runner.scenarios.serving.account import closed_account, how_far_behind, open_account
from runner.scenarios.serving.driver import Driver, Outcome
from runner.scenarios.serving.loads import Load, Request, Window, request_of, schedule_of, table_of
from runner.scenarios.serving.prompts import Prompts
from runner.scenarios.serving.queue import QueueTarget
from runner.scenarios.serving.requests import Prime, Primed, Serve, Served
from runner.scenarios.serving.target import EngineTarget, Target
from runner.scenarios.serving.traits import ServingTraits
from runner.spec.features import TASKS
from runner.worker.implementations import backend_for, task_for
from runner.worker.launch import Launch
from runner.worker.trackers import clock
from runner.worker.trackers.ram import ProcessTree
from runner.worker.trackers.scheduler import read_usage

_WARM_UP_LAUNCH = 10**6  # No launch has this number, so no window has the warm-up's prompts.
_WARM_UPS_ALONE = 3


class Service(Scenario):
    def __init__(self, context: Context) -> None:
        assert context.assignment.artifact
        self._context, self._tree, self._warmed = context, ProcessTree(), 0
        task, cores = task_for(context), pinning.usable_cores()
        prompts, kept = Prompts(context, task), len(cores) - context.job.traits.spare_cores(context.job, len(cores))
        if "dataset" in context.job.timing.sequence_length:
            prompts.rows  # noqa: B018 - read now, and not while a request is due
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        if context.job.experiment.service():
            os.sched_setaffinity(0, _cpus_of(cores[:kept]) if cores[kept:] else pinning.allowed_cpus())
            session = backend_for(context).load(context.assignment.artifact, task.signature())
            assert isinstance(session, ServedSession)
            self._target: Target = EngineTarget(session, prompts)
        else:
            self._target = QueueTarget(context, prompts, self._shares(cores[:kept]))
        if cores[kept:]:
            os.sched_setaffinity(0, _cpus_of(cores[kept:]))

    @classmethod
    def preload(cls, context: Context, backend: Backend) -> None:
        import_module(TASKS[context.model.task].implementation.partition(":")[0])
        backend.preload()

    def runtime(self) -> Runtime:
        return self._target.runtime()

    def step(self, case: dict[str, Any]) -> Step:
        raise UserError("a load has no single step to record or time; use the scenario `inference`")

    def close(self) -> None:
        self._target.close()

    def prime(self, load: Load) -> float:
        """Returns a request's seconds with no other."""
        job, target = self._context.job, self._target
        sizes = range(1, ServingTraits.rows_at_once(job) + 1)
        # An engine has no sizes to learn, and a backend may compile or capture each.
        for size in [sizes[-1]] if job.experiment.service() else sizes:
            self.burst(load, size * job.experiment.instances)
        times = [clock.time_call(partial(self.burst, load, 1)) for _ in range(_WARM_UPS_ALONE)]
        target.rest()
        return sorted(times)[len(times) // 2] / 1000

    def burst(self, load: Load, size: int) -> None:
        """Sends so many requests at once. Only if all of several fail is that an error."""
        job, target = self._context.job, self._target
        self._warmed += 1
        window = Window(load, job.timing.seconds, 0, _WARM_UP_LAUNCH, self._warmed)
        request = self._usual_request(window)

        async def at_once() -> None:
            sent = (
                target.send(target.prepare(replace(request, key=(*request.key[:-1], place)))) for place in range(size)
            )
            async with asyncio.timeout(table_of(job).timeout * size):
                for result in await asyncio.gather(*sent, return_exceptions=True):
                    if isinstance(result, Exception) and not isinstance(result, RequestError):
                        raise result

        with suppress(TimeoutError):  # The windows will count what fails.
            target.run(at_once())

    def serve(self, request: Serve, launch: Launch) -> Served:
        job, window, target = self._context.job, request.window, self._target
        driver = Driver(target, table_of(job).timeout, partial(self._tell, request))
        gc.collect()
        gc.freeze()
        before, meter, start = read_usage(self._tree), launch.trackers.energy_meter(), clock.now()
        if window.load.kind == "concurrency":
            end_s, users = window.lead_s + window.seconds, int(window.load.amount)
            target.run(driver.in_turn(users, partial(request_of, job, window), window.lead_s, end_s))
            account: Callable[[list[Outcome], float, float], Served] = closed_account
        else:
            end_s, schedule = schedule_of(job, window, self._context.model.max_length)
            if not TASKS[self._context.model.task].generates:
                schedule = ((due, replace(each, new_tokens=None)) for due, each in schedule)
            target.run(driver.at_times(schedule, end_s))
            account = partial(open_account, is_trace=window.load.kind == "trace")
        cost, elapsed_s, good = (
            Cost(),
            clock.milliseconds(start, clock.now()) / 1000,
            [each for each in driver.outcomes if each.answered],
        )
        if meter and good:
            meter.sample()
            meter.write(cost)
        served = account(driver.outcomes, window.lead_s, end_s)
        served.energy_j, served.energy_method = (
            cost.energy_j and cost.energy_j / len(good),
            cost.methods.get("energy_j"),
        )
        served.behind = how_far_behind(driver.outcomes, driver.stalled_s, driver.busy_share)
        if "timeout" in served.errors:  # A server may still be at what was given up, and one more waits behind that.
            self.burst(window.load, 1)
        self._replay(
            [each for each in good if each.due >= window.lead_s and each.request.new_tokens], request.replays, served
        )
        target.rest()
        after = read_usage(self._tree)
        served.cpu_s, served.waited_s, served.elapsed_s = (
            after.cpu_s - before.cpu_s,
            after.longest_wait_since(before),
            elapsed_s,
        )
        return served

    def _replay(self, good: list[Outcome], count: int, served: Served) -> None:
        async def one_by_one() -> None:
            for each in good[:: max(1, len(good) // max(1, count))][:count]:
                with suppress(RequestError, TimeoutError):
                    async with asyncio.timeout(table_of(self._context.job).timeout):
                        alone = await self._target.send(each.prepared, is_repeat=True)
                    served.replayed += 1
                    served.changed += bool(each.answered and alone.output != each.answered.output)

        self._target.run(one_by_one())

    def _usual_request(self, window: Window) -> Request:
        """Of a trace, one of median length."""
        job, limit = self._context.job, self._context.model.max_length
        if window.load.kind != "trace":
            return request_of(job, window, 0)
        requests = [each for _, each in schedule_of(job, replace(window, launch=0), limit)[1]]
        usual = sorted(requests, key=lambda each: int(each.length or 0) + (each.new_tokens or 0))[len(requests) // 2]
        new_tokens = usual.new_tokens if TASKS[self._context.model.task].generates else None
        return replace(request_of(job, window, 0), length=usual.length, new_tokens=new_tokens)

    def _tell(self, request: Serve, seconds: float) -> None:
        (start, end), window = request.percent, request.window
        done = start + (end - start) * min(1, seconds / (window.lead_s + window.seconds))
        self._context.emit(Progressed(label=request.label, done=int(done), total=100, is_shared=True))

    def _shares(self, cores: tuple[int, ...]) -> list[set[int]]:
        """The CPUs of each instance: cores of its own, as far as there are enough."""
        instances, threads = self._context.job.experiment.instances, self._context.threads
        if instances * threads > len(cores):
            return [_cpus_of(cores)] * instances
        return [_cpus_of(cores[place * threads :][:threads]) for place in range(instances)]


@Prime.handler
def prime(launch: Launch, request: Prime) -> Primed:
    service, job = _service(launch), launch.context.job
    primed = Primed(service.prime(request.load))
    if request.measure:
        size = ServingTraits.rows_at_once(job) * job.experiment.instances
        primed.cost = launch.trackers.peaks(partial(service.burst, request.load, size))
    return primed


@Serve.handler
def serve(launch: Launch, request: Serve) -> Served:
    return _service(launch).serve(request, launch)


def _service(launch: Launch) -> Service:
    assert isinstance(launch.scenario, Service)
    return launch.scenario


def _cpus_of(cores: tuple[int, ...]) -> set[int]:
    return {cpu for cpu in pinning.allowed_cpus() if core_of(cpu) in map(core_of, cores)}
