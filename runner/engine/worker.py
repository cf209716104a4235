"""The engine's end of the protocol: one worker, its deadlines, and what its faults mean."""

import queue
import signal
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from runner.contracts import protocol
from runner.contracts.assignment import Assignment
from runner.contracts.protocol import Event, Exited, Failed, Progressed, Replied, Reply, Request, Stage, Warned
from runner.contracts.requests import CpuEnergy, Load, Unload, Versions
from runner.core.errors import NeedsNetworkError, UserError
from runner.engine.log import Log
from runner.launchers.base import Handle, Needs, WorkerLauncher
from runner.launchers.process import describe_exit
from runner.machine.rapl import Rapl
from runner.results.report import Status

_WAKE_S = 0.5
_SMALLER = "use a smaller shape or model"


class StageError(Exception):
    """A worker did not deliver. The message is the reason that the report gives."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Worker:
    """Starts on first use, and again after it has died or been stopped."""

    def __init__(
        self,
        launcher: WorkerLauncher,
        needs: Needs,
        log: Log,
        *,
        listen: Callable[[Progressed | Warned], None],
        cancelled: threading.Event,
        timeout: float | None = None,
    ) -> None:
        self._launcher, self.needs, self._log = launcher, needs, log
        self._listen, self._cancelled = listen, cancelled
        self.timeout = timeout
        self.loaded = False  # Whether a launch is waiting for requests.
        self.image_id: str | None = None
        self.base_image: str | None = None
        self._handle: Handle | None = None
        self._inbox = _Inbox()
        self._greeted = False
        self._begun: Stage[Any] | None = None
        self._more_ram = "give the machine or job more RAM"
        self._rapl = Rapl()

    def call(self, stage: Stage[Reply], assignment: Assignment) -> Reply:
        """Run a stage."""
        self.begin(stage, assignment)
        return self._finish(stage)

    def start(self) -> None:
        """Start it ahead of its first use and return, so that several can start at once."""
        if self._handle:
            return
        self._inbox, self._greeted = _Inbox(), False
        try:
            self._handle = self._launcher.start(self.needs, self._inbox.feed, self._log.write)
        except (UserError, OSError) as error:
            raise StageError("failed", f"the worker could not be started: {error}") from error
        self.image_id, self.base_image = self._handle.image_id, self._handle.base_image

    def begin(self, stage: Stage[Any], assignment: Assignment) -> None:
        """Start a stage and return, so that several workers can work at once."""
        self.unload()
        self.finish()
        if memory_mb := assignment.job.launcher.memory_mb:
            self._more_ram = f"raise launcher.memory_mb, which is {memory_mb}"
        self.start()
        if not self._greeted:
            self._greeted = True
            if self._await(Versions()) != protocol.Ready(version=protocol.VERSION):  # With the first stage's deadline.
                self.stop()
                raise StageError("failed", "the worker is of another release of evenbench; rebuild its image")
        self._send(stage, assignment)
        self._begun = stage

    @property
    def busy(self) -> bool:
        """Whether a stage was begun, and nothing has been heard of it yet."""
        return bool(self._begun) and self._inbox.events.empty()

    def finish(self) -> None:
        """Wait for the stage that was begun, if one was."""
        if self._begun:
            self._finish(self._begun)

    def ask(self, request: protocol.LaunchRequest[Reply]) -> Reply:
        """Send a request to the loaded launch."""
        self._send(request)
        answer = self._await(request)
        self.loaded = not isinstance(answer, Exited)
        return self._unpack(request, answer)

    def unload(self) -> None:
        """End the launch, and wait until its memory is free."""
        Worker.unload_all([self])

    @staticmethod
    def unload_all(workers: Iterable["Worker"]) -> None:
        """As `unload`, side by side: a process takes a while to give back gigabytes, or a GPU."""
        loaded = [worker for worker in workers if worker.loaded]
        for worker in loaded:
            worker.loaded = False
            worker._send(Unload())
        for worker in loaded:
            with suppress(StageError):  # Its work is done, and the next stage starts a new worker if need be.
                worker._await(Unload())

    def pids(self) -> set[int]:
        return handle.pids() if (handle := self._handle) else set()

    def stop(self) -> None:
        handle, self._handle, self.loaded, self._begun = self._handle, None, False, None
        if handle:
            handle.stop()

    def _finish(self, stage: Stage[Reply]) -> Reply:
        self._begun = None
        answer = self._await(stage)
        self.loaded = isinstance(stage, Load) and isinstance(answer, Replied)
        if not (self.loaded or isinstance(answer, Exited)):
            self._await(stage)
        return self._unpack(stage, answer)

    def _send(self, request: Request[Any], assignment: Assignment | None = None) -> None:
        assert self._handle
        with suppress(OSError):  # It is gone, and waiting for its answer will tell how.
            self._handle.send(protocol.Message(request, assignment).encode())

    def _await(self, request: Request[Any]) -> Event:
        """The next event that is an answer. If none comes, the worker is stopped."""
        limit = self.timeout or request.deadline_s
        deadline = time.monotonic() + limit
        while (left := deadline - time.monotonic()) > 0:
            if self._cancelled.is_set():
                raise KeyboardInterrupt
            try:
                event = self._inbox.events.get(timeout=min(left, _WAKE_S))
            except queue.Empty:
                continue
            if event is None:
                assert self._handle
                how, out_of_memory = self._handle.ending()
                self.stop()
                raise self._death(request, how, out_of_memory)
            if isinstance(event, protocol.EnergyWanted):
                self._send(CpuEnergy(self._rapl.joules()))
            elif isinstance(event, Progressed | Warned):
                self._listen(event)
            else:
                return event
        self.stop()
        raise StageError(
            "timeout", f"the worker was still {request.doing} after {limit:g} s; if it needs longer, raise `timeout`"
        )

    def _unpack(self, request: Request[Reply], answer: Event) -> Reply:
        if isinstance(answer, Replied):
            return request.read_reply(answer)
        if isinstance(answer, Exited):
            raise self._death(request, describe_exit(answer.code), answer.out_of_memory)
        assert isinstance(answer, Failed)
        if answer.status == "needs_network":
            raise NeedsNetworkError(answer.reason)
        if answer.status == "out_of_memory":
            raise StageError("out_of_memory", f"{self._out_of_memory(request, answer.lacks)}. {answer.reason}")
        fix = f"; for more shared memory, {self._launcher.more_shared_memory}" if answer.lacks == "shm" else ""
        raise StageError(answer.status, answer.reason + fix)

    def _death(self, request: Request[Any], how: str, out_of_memory: bool) -> StageError:
        if out_of_memory:
            return StageError("out_of_memory", self._out_of_memory(request, "ram"))
        reason = f"the worker {how} while {request.doing}"
        if how == describe_exit(-signal.SIGKILL):
            reason += f"; unless someone killed it, it may have run out of memory: {_SMALLER}, or {self._more_ram}"
        elif how == describe_exit(-signal.SIGBUS):
            reason += f"; shared memory may be full ({self._launcher.more_shared_memory})"
            reason += ", or a mapped file, such as the weights, was cut short while in use"
        if last := self._log.last_line():
            reason += f"; its log ends: {last}"
        return StageError("failed", reason)

    def _out_of_memory(self, request: Request[Any], lacks: str | None) -> str:
        if lacks == "gpu":
            fix = f"{_SMALLER}, a 16-bit dtype, or a GPU with more free memory"
            return f"out of GPU memory while {request.doing}; {fix}"
        return f"out of memory while {request.doing}; {_SMALLER}, or {self._more_ram}"


class _Inbox:
    """Cuts a worker's output into events. None marks its end."""

    def __init__(self) -> None:
        self.events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self._rest = bytearray()

    def feed(self, chunk: bytes) -> None:
        self._rest += chunk
        if not chunk or len(self._rest) > protocol.MAX_MESSAGE_BYTES:
            self._rest.clear()
            self.events.put(None)
        elif b"\n" in chunk:
            *lines, self._rest = self._rest.split(b"\n")
            for line in filter(None, lines):
                with suppress(ValidationError):  # Half a message from a killed stage, or an image's greeting.
                    self.events.put(protocol.decode_event(line))
