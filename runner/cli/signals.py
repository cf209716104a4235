"""Turns Ctrl-C, SIGTERM and SIGHUP into KeyboardInterrupt, whatever a library makes of that."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_signalled = threading.Event()


def treat_termination_as_interruption() -> None:
    _signalled.clear()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # As nohup leaves it.
            signal.signal(number, _interrupt)


@contextmanager
def interruptible() -> Iterator[None]:
    """Native code, such as pydantic's, may wrap the KeyboardInterrupt in an error of its own."""
    try:
        yield
    except Exception as error:
        if _signalled.is_set():
            raise KeyboardInterrupt from error
        raise
    finally:
        _signalled.clear()


def _interrupt(*_: object) -> None:
    _signalled.set()
    raise KeyboardInterrupt
