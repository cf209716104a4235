"""Keeps to the time budget, by cancelling whatever the workers are doing when it is spent."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# For a worker to notice the end and stop, and for the results to be written.
_MARGIN_S = 3


class OutOfTimeError(Exception):
    pass


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.cancelled = threading.Event()  # Workers that are given this raise KeyboardInterrupt once it is set.
        self._start = time.monotonic()

    @property
    def spent(self) -> float:
        return time.monotonic() - self._start

    @property
    def left(self) -> float:
        return self.seconds - _MARGIN_S - self.spent

    @contextmanager
    def keeping(self, reserve: float) -> Iterator[None]:
        """Raises OutOfTimeError in place of work that would leave less than `reserve` seconds."""
        if (allowed := self.left - reserve) <= 0:
            raise OutOfTimeError
        timer = threading.Timer(min(allowed, threading.TIMEOUT_MAX), self.cancelled.set)
        timer.daemon = True
        timer.start()
        try:
            yield
        except KeyboardInterrupt:
            if self.cancelled.is_set():
                raise OutOfTimeError from None
            raise
        finally:
            timer.cancel()
            timer.join()
            self.cancelled.clear()
