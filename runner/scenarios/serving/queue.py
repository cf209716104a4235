"""A backend behind a queue. A free instance takes the requests that wait, up to `max_batch`, and awaits no more."""

import asyncio
import os
import signal
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from runner.contracts.context import Context
from runner.contracts.protocol import Failed
from runner.contracts.served import Answered
from runner.core.errors import UserError
from runner.core.event_loop import punctual_runner
from runner.core.records import Runtime
from runner.launchers.process import describe_exit
from runner.machine import pinning
from runner.scenarios.serving.instance import serve_batches
from runner.scenarios.serving.loads import Request
from runner.scenarios.serving.prompts import Prompts
from runner.scenarios.serving.target import Target
from runner.worker import processes
from runner.worker.failures import RelayedError

T = TypeVar("T")
_Waiting = tuple[Request, "asyncio.Future[Answered]"]


@dataclass(eq=False)
class _Instance:
    pid: int
    pipe: Connection
    batch: list[_Waiting] = field(default_factory=list)

    def receive(self) -> Any:
        try:
            received = self.pipe.recv()
        except (EOFError, OSError):
            how = describe_exit(os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1]))
            raise UserError(f"an instance {how}; if it lacked memory, lower `instances` or `max_batch`") from None
        if isinstance(received, Failed):
            raise RelayedError(received)
        return received


class QueueTarget(Target):
    def __init__(self, context: Context, prompts: Prompts, shares: list[set[int]]) -> None:
        """`shares` are the CPUs of each instance."""
        self._max_batch, self._instances = context.job.experiment.max_batch, []
        for cpus in shares:
            (ours, theirs), parent = Pipe(), os.getpid()
            if (child := os.fork()) == 0:
                processes.die_with(parent)
                processes.exit_after(partial(serve_batches, context, theirs, cpus, prompts))
            theirs.close()
            self._instances.append(_Instance(child, ours))
        self._runtime: Runtime = [instance.receive() for instance in self._instances][0]  # noqa: RUF015
        self._waiting, self._idle = deque[_Waiting](), deque(self._instances)
        self._loop, self._failure = punctual_runner(), list[Exception]()
        for instance in self._instances:
            self._loop.get_loop().add_reader(instance.pipe, self._take_answers, instance)

    def runtime(self) -> Runtime:
        details = {"instances": len(self._instances), "max_batch": self._max_batch}
        return self._runtime.model_copy(update={"details": self._runtime.details | details})

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        async def to_the_end() -> T:
            done = await work
            while len(self._idle) < len(self._instances) and not self._failure:  # With requests that were given up.
                await asyncio.sleep(0.01)
            return done

        done = self._loop.run(to_the_end())
        if self._failure:
            raise self._failure[0]
        return done

    async def send(self, prepared: Request, *, is_repeat: bool = False) -> Answered:
        if self._failure:
            raise self._failure[0]
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[Answered] = loop.create_future()
        self._waiting.append((prepared, answer))
        loop.call_soon(self._hand_out)  # Those that come in the same moment can then share a batch.
        return await answer

    def rest(self) -> None:
        pinning.wait_until_idle([instance.pid for instance in self._instances])

    def close(self) -> None:
        for instance in self._instances:
            with suppress(ChildProcessError):  # It has been waited for, so its id may be another's.
                if not os.waitpid(instance.pid, os.WNOHANG)[0]:
                    os.kill(instance.pid, signal.SIGKILL)
                    os.waitpid(instance.pid, 0)

    def _hand_out(self) -> None:
        while self._idle and self._waiting:
            instance = self._idle[0]
            while self._waiting and len(instance.batch) < self._max_batch:
                if not (next_up := self._waiting.popleft())[1].cancelled():
                    instance.batch.append(next_up)
            if instance.batch:
                with suppress(OSError):  # Its reader will tell how it ended.
                    self._idle.popleft().pipe.send([request for request, _ in instance.batch])

    def _take_answers(self, instance: _Instance) -> None:
        batch, instance.batch = instance.batch, []
        try:
            answers = instance.receive()
        except Exception as error:
            self._loop.get_loop().remove_reader(instance.pipe)
            self._failure.append(error)
            for _, answer in (*batch, *self._waiting):
                if not answer.done():
                    answer.set_exception(error)
            return
        self._idle.append(instance)
        self._hand_out()
        for (_, answer), answered in zip(batch, answers, strict=True):
            if not answer.done():
                answer.set_result(answered)
