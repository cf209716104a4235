"""Sends requests when they are due, whatever has become of earlier ones, and notes what happens to each."""

import asyncio
import gc
import time
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

from runner.contracts.served import UNTIL_DUE, Answered, RequestError
from runner.scenarios.serving.loads import Request
from runner.scenarios.serving.target import Target
from runner.spec.serving import MOST_IN_FLIGHT
from runner.worker.trackers import clock

_TICK_S, _PREPARING_S = 0.1, 0.02
# Among a thousand streams even the smallest collection stops the loop for 20 ms. This many objects take about 1 GB.
_OBJECTS_PER_COLLECTION = 5_000_000
_PAUSE_AFTER_FAILURE_S = 0.1  # Else a user whose requests fail at once would send thousands.


@dataclass
class Outcome:
    """Times are seconds from the window's start."""

    request: Request
    due: float
    prepared: Any = None
    user: int = 0
    sent: float = 0
    first: float | None = None
    ended: float | None = None
    answered: Answered | None = None
    error: RequestError | None = None


class Driver:
    """For one window. `tell` is given the seconds so far, about once a second."""

    def __init__(self, target: Target, timeout_s: float, tell: Callable[[float], None]) -> None:
        self._target, self._timeout_s, self._tell = target, timeout_s, tell
        self.outcomes: list[Outcome] = []
        self.stalled_s = self.busy_share = 0.0  # Of our own event loop.
        self._in_flight = self._start = 0

    async def at_times(self, schedule: Iterable[tuple[float, Request]], end_s: float) -> None:
        """Those that are due after `end_s` are sent only while an earlier one has not ended."""

        async def send_all() -> None:
            counted: set[asyncio.Task[None]] = set()
            async with asyncio.TaskGroup() as group:
                for due, request in schedule:
                    outcome = Outcome(request, due, self._target.prepare(request))
                    if due >= end_s and counted:
                        await asyncio.wait(counted, timeout=max(0, due - self._now()))
                    if due >= end_s and not counted:
                        break
                    await asyncio.sleep(due - self._target.ahead_s - self._now())
                    task = group.create_task(self._send(outcome))
                    if due < end_s:
                        counted.add(task)
                        task.add_done_callback(counted.discard)

        await self._watched(send_all())

    async def in_turn(self, users: int, request_at: Callable[[int], Request], lead_s: float, end_s: float) -> None:
        """Each user has at least one request after `lead_s`, and all go on until the last such request has ended."""
        unfinished = set(range(users))

        async def user(number: int) -> None:
            due = number / users * lead_s  # Users that began together would stay in step.
            for turn in count():
                await self._until(due - _PREPARING_S)  # Else all users' first requests would be made at once.
                request = request_at(turn * users + number)
                outcome = Outcome(request, due, self._target.prepare(request), number)
                await self._until(due)
                if not unfinished:
                    return
                await self._send(outcome)
                due = self._now() + _PAUSE_AFTER_FAILURE_S * bool(outcome.error)
                if outcome.due >= lead_s and due >= end_s:
                    unfinished.discard(number)

        async def all_users() -> None:
            async with asyncio.TaskGroup() as group:
                for number in range(users):
                    group.create_task(user(number))

        await self._watched(all_users())

    async def _until(self, moment: float) -> None:
        """Even a sleep of no length waits for all else that is ready, which among a thousand streams takes long."""
        if (left := moment - self._now()) > 0:
            await asyncio.sleep(left)

    def _now(self) -> float:
        return self._seconds(clock.now())

    def _seconds(self, moment: int) -> float:
        return clock.milliseconds(self._start, moment) / 1000

    async def _send(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)
        outcome.sent, self._in_flight = self._now(), self._in_flight + 1
        UNTIL_DUE.set(partial(self._until_due, outcome))
        try:
            if self._in_flight > MOST_IN_FLIGHT:
                raise RequestError("overflow", f"had {MOST_IN_FLIGHT:,} requests open already")
            async with asyncio.timeout(self._timeout_s):
                outcome.answered = answered = await self._target.send(outcome.prepared)
            outcome.first, outcome.ended = (
                answered.first and self._seconds(answered.first),
                self._seconds(answered.last),
            )
        except TimeoutError:
            outcome.error = RequestError("timeout", f"did not finish a reply within {self._timeout_s:g} s")
        except RequestError as error:
            outcome.error = RequestError(error.kind, str(error))  # Without the frames that its traceback holds.
        self._in_flight -= 1
        outcome.ended = outcome.ended or max(outcome.due, self._now())

    async def _until_due(self, outcome: Outcome) -> None:
        if outcome.due > self._now():
            await asyncio.sleep(outcome.due - self._now())
            outcome.sent = self._now()

    async def _watched(self, work: Coroutine[Any, Any, None]) -> None:
        self._start, cpu_s, ticking = clock.now(), time.thread_time(), asyncio.create_task(self._tick())
        usual = gc.get_threshold()
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        try:
            await work
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            ticking.cancel()
            gc.set_threshold(*usual)
        self.busy_share = (time.thread_time() - cpu_s) / max(self._now(), _TICK_S)

    async def _tick(self) -> None:
        """A loop that is late for this was late for the tokens that came meanwhile too."""
        for tick in count(1):
            due = self._now() + _TICK_S
            await asyncio.sleep(_TICK_S)
            self.stalled_s += max(0, self._now() - due - _TICK_S / 2)
            if tick % round(1 / _TICK_S) == 0:
                self._tell(self._now())
