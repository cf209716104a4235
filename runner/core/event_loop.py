"""An event loop whose timers are punctual. Python's rounds each wait up to a whole millisecond."""

import asyncio
import select
import selectors


class _PunctualSelector(selectors.EpollSelector):
    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout:
            select.select([self.fileno()], [], [], timeout)  # It takes microseconds, but few descriptors.
        return super().select(timeout and 0)


def punctual_runner() -> asyncio.Runner:
    return asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(_PunctualSelector()))
