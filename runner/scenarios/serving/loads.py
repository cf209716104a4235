"""The loads of a spec, and the requests of one window. Every experiment gets the same, at the same times."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Literal

from runner.scenarios.serving.trace import fitted, read_trace
from runner.spec.model import Common, Job
from runner.spec.serving import Serving

Length = int | Literal["dataset"] | None


@dataclass(frozen=True)
class Load:
    kind: Literal["rate", "concurrency", "trace", "capacity"]
    amount: float = 0  # The rate, or the concurrency.
    length: Length = None
    new_tokens: int | None = None

    def __str__(self) -> str:
        names = {"rate": f"{self.amount:g}/s", "concurrency": f"{self.amount:g} at once"}
        size = " + ".join(str(each) for each in (self.length, self.new_tokens) if each)
        return names.get(self.kind, self.kind) + (f" ({size})" if size else "")


@dataclass(frozen=True)
class Window:
    """Requests count from `lead_s` on, for `seconds`. Those before and after keep up the load, with no pause."""

    load: Load  # Never the search, but one of its rates.
    seconds: float
    lead_s: float
    launch: int
    number: int  # Among the launch's windows. No two have the same prompts.


@dataclass(frozen=True)
class Request:
    key: tuple[int, ...]  # Seeds its prompt. The last number is its place in the window.
    length: Length
    new_tokens: int | None
    is_cut: bool = False


def table_of(spec: Common) -> Serving:
    assert spec.serving
    return spec.serving


def window_s(spec: Common) -> float:
    """Each launch has one window for each load."""
    return spec.timing.seconds / spec.timing.launches


def loads_of(spec: Common, task: str | None) -> list[Load]:
    serving, loads = table_of(spec), []
    for shape in spec.shapes(task):
        size = shape.sequence_length, shape.new_tokens
        loads += [Load("rate", rate, *size) for rate in sorted(rate for rate in serving.rate if rate != "max")]
        loads += [Load("concurrency", users, *size) for users in sorted(serving.concurrency)]
        loads += [Load("capacity", 0, *size)] * ("max" in serving.rate)
    return list(dict.fromkeys(loads + [Load("trace")] * bool(serving.trace)))


def request_of(job: Job, window: Window, place: int) -> Request:
    return Request((job.seed, window.launch, window.number, place), window.load.length, window.load.new_tokens)


def schedule_of(job: Job, window: Window, limit: int | None) -> tuple[float, Iterator[tuple[float, Request]]]:
    """When its counted part ends, and each request with its time. `limit` is the model's, in tokens."""
    import numpy as np  # Every spec's rules import this module.

    if window.load.kind == "trace":
        return window.lead_s + window.seconds, _replayed(job, window, limit)
    rate, random = window.load.amount, np.random.default_rng([job.seed, window.launch])
    # The count is fixed, so that the rate which is named is the rate which is offered. Given their count, the times of
    # a Poisson process are uniform.
    before, counted, after = (
        round(rate * window.lead_s),
        max(1, round(rate * window.seconds)),
        round(rate * window.lead_s),
    )
    total, end_s = before + counted, (before + counted) / rate
    if table_of(job).arrivals == "constant":
        times = (np.arange(total + after) + 0.5) / rate
    else:
        times = np.r_[np.sort(random.random(total)) * end_s, end_s + random.exponential(1 / rate, after).cumsum()]
    return end_s, zip(times.tolist(), (request_of(job, window, place) for place in count()), strict=False)


def _replayed(job: Job, window: Window, limit: int | None) -> Iterator[tuple[float, Request]]:
    """Each launch counts from where the last one stopped. The requests before and after only keep up the load."""
    serving = table_of(job)
    trace, speed = read_trace(str(serving.trace)), serving.trace_speed
    start_s = (window.launch * window.seconds - window.lead_s) * speed
    for place in trace.between(start_s, start_s + (window.lead_s + 2 * window.seconds) * speed):
        lengths = fitted(*trace.lengths[place], limit)
        key = job.seed, window.launch, window.number, place
        due = window.lead_s + (trace.times[place] / speed - window.launch * window.seconds)  # Exact at the edges.
        yield due, Request(key, *lengths, lengths != trace.lengths[place])
