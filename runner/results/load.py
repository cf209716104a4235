"""What a report holds of one load of concurrent requests. Fields may only be added."""

from typing import Literal

from runner.core.records import Record, Speedup


class Figure(Record):
    """A mean over launches, with its 95% interval."""

    value: float
    low: float | None = None
    high: float | None = None


class Percentiles(Record):
    """Failed requests count as endless. A percentile is empty if it falls on one, or if there are too few requests."""

    p50_ms: float | None = None
    p90_ms: float | None = None
    p99_ms: float | None = None
    speedup: Speedup | None = None  # Of the median.


class Probe(Record):
    """One window of the search for the capacity."""

    rate: float
    per_s: float
    latency_p50_ms: float | None
    holds: bool


class LoadResult(Record):
    kind: Literal["rate", "concurrency", "trace", "capacity"]
    rate: float | None = None  # That was offered. For a trace, its mean.
    concurrency: int | None = None
    requests: int = 0
    errors: dict[str, int] = {}  # By kind.
    error_share: Figure | None = None
    ttft: Percentiles | None = None
    tpot: Percentiles | None = None
    output_tokens_per_s: float | None = None
    prompt_tokens: float | None = None  # A request's mean, as the model read them.
    cached_share: float | None = None  # Of those.
    goodput: Figure | None = None
    capacity: Figure | None = None
    cost_per_million: Figure | None = None
    holds: Literal["pass", "fail", "unclear"] = "unclear"  # Whether it kept the limits.
    likely_holds: bool = False  # By the figures themselves, without their intervals.
    why: str = ""  # Unless it is known to hold.
    overloaded: bool = False
    is_invalid: bool = False  # Our own client fell behind, so the times are not the model's.
    replayed: int = 0  # Requests that were sent again alone,
    changed: int = 0  # and those of them that then had another output.
    probes: list[Probe] = []
    # By launch, for each request: its time in the window, its TTFT and its latency in ms, and 1 if it failed. Where
    # there are thousands, the slowest and a sample of the rest.
    request_samples: list[list[list[float]]] = []


class Alone(Record):
    """The dataset's rows one at a time, against the same rows in batches, from which the report's score is."""

    together: int
    changed: int
    examples: int
    score: float | None = None
