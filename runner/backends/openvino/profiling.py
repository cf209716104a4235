"""Reads OpenVINO's counters. They give each layer's mean time over all calls, and no moments."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from runner.contracts.profile import Span


class Counted:
    """A request that counts its calls, so that means can be turned into sums."""

    def __init__(self, request: Any) -> None:
        self._request, self.calls = request, 0

    def infer(self, *arguments: Any, **keywords: Any) -> Any:
        self.calls += 1
        return self._request.infer(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._request, name)


@contextmanager
def profiled(requests: list[Counted]) -> Iterator[list[Span]]:
    """One span for each layer, with its time in all calls."""
    spans: list[Span] = []
    before, start = _sums(requests), 0.0
    yield spans
    for (name, kind), total in _sums(requests).items():
        if (duration := total - before.get((name, kind), 0)) > 0:
            spans.append(Span(name, kind, start, duration, duration))
            start += duration


def _sums(requests: list[Counted]) -> dict[tuple[str, str], float]:
    """The requests of one stream share their counters."""
    calls, layers = sum(each.calls for each in requests), requests[0].profiling_info
    return {(each.node_name, each.node_type): calls * each.real_time / timedelta(microseconds=1) for each in layers}
