"""The one clock that all timing reads. Use it as `clock.now()`, so that a test can replace it."""

from time import perf_counter_ns as now

__all__ = ["milliseconds", "now"]


def milliseconds(start: int, end: int) -> float:
    return (end - start) / 1e6
