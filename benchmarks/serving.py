"""Do the figures under load hold? Against a scripted server whose truth is known, and between identical real ones.

It takes about 15 minutes; `times`, `stall`, `capacity` or `identical` runs one part.
"""

import math
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from statistics import median

from scipy.optimize import brentq

import runner
from benchmarks.common import Target, finish
from runner.results.report import ShapeResult
from tests.support.servers import running, save_tiny_gguf, scripted_command

NEW_TOKENS = 16


def timed(model: Path, serving: dict, timing: dict, *experiments: dict) -> ShapeResult:
    """The last experiment's."""
    spec = {"model": str(model), "scenario": "serving", "device": "cpu", "launcher": {"name": "process"}}
    timing = {"sequence_length": 32, "new_tokens": NEW_TOKENS, "launches": 3} | timing
    with tempfile.TemporaryDirectory() as results:
        *_, report = runner.run(
            spec | {"serving": serving, "timing": timing, "experiment": list(experiments)}, results=results
        )
    return report.shapes[0]


def scripted(model: Path, serving: dict, timing: dict, **script: object) -> tuple[ShapeResult, list[dict]]:
    """With what the server noted of each request, by its own clock."""
    with running(lambda port: scripted_command(port, **script)) as server:
        shape = timed(model, serving, timing, {"backend": "endpoint", "url": server.url})
        return shape, [each for each in server.seen if "last" in each]


def times(model: Path) -> list[Target]:
    targets = []
    for ttft_ms, tpot_ms in ((20, 5), (200, 25)):
        shape, seen = scripted(model, {"rate": 10}, {"seconds": 12}, ttft_ms=ttft_ms, tpot_ms=tpot_ms)
        ttft = 1000 * median(each["first"] - each["came"] for each in seen)
        tpot = 1000 * median(each["last"] - each["first"] for each in seen) / (NEW_TOKENS - 1)
        for name, ours, truth in (("TTFT", shape.under_load.ttft, ttft), ("TPOT", shape.under_load.tpot, tpot)):
            label = f"{name}: {ours.p50_ms:.2f} for {truth:.2f}, ms apart"
            targets.append(Target(label, abs(ours.p50_ms - truth), "<=", max(1, round(0.02 * truth, 2))))
    return targets


def stall(model: Path) -> list[Target]:
    """Of 1,500 requests, 100 are due in the stall. So p99 is the one that came 0.3 s into it."""
    load = {"rate": 50, "arrivals": "constant"}
    latency = scripted(model, load, {"seconds": 30}, ttft_ms=20, stall_s=2, fault_after=300)[0].phases["serve"].latency
    label = f"a stall of 2 s: p50 {latency.p50_ms:.0f} ms, p99 {latency.p99_ms:.0f} for 1700, % apart"
    return [Target(label, 100 * abs(latency.p99_ms / 1700 - 1), "<=", 5)]


def share_within(wait_s: float, rate: float, service_s: float) -> float:
    """Erlang's formula for the wait in an M/D/1 queue."""
    terms = [rate * (count * service_s - wait_s) for count in range(int(wait_s / service_s) + 1)]
    return (1 - rate * service_s) * sum(
        x**count / math.factorial(count) * math.exp(-x) for count, x in enumerate(terms)
    )


def capacity(model: Path) -> list[Target]:
    limit_s, timing = 0.06, {"new_tokens": 1, "seconds": 30, "launches": 5}
    load = {"rate": "max", "limits": {"latency_ms": 1000 * limit_s, "percentile": 90}}
    shape, seen = scripted(model, load, timing, ttft_ms=10, slots=1)
    # A timer overshoots, so the time of service is taken from requests that had to wait.
    service_s = median(two["last"] - one["last"] for one, two in pairwise(seen) if two["came"] < one["last"])
    theory = brentq(lambda rate: share_within(limit_s - service_s, rate, service_s) - 0.9, 1, 1 / service_s)
    ours = shape.under_load.capacity
    label = f"capacity: {ours.value:.1f} ({ours.low:.1f} to {ours.high:.1f}) for M/D/1's {theory:.1f}, % apart"
    return [Target(label, 100 * abs(ours.value / theory - 1), "<=", 5)]


def identical(model: Path, runs: int = 20) -> list[Target]:
    servers = [{"name": name, "backend": "llama.cpp", "file": "f32.gguf", "threads": 1} for name in "ab"]
    found = []
    for _ in range(runs):
        speedup = timed(model, {"concurrency": 2}, {"seconds": 3}, *servers).phases["serve"].speedup
        print(f"{speedup.value:.3f} ({speedup.low:.3f} to {speedup.high:.3f})" if speedup else "no figure", flush=True)
        found += [speedup] * bool(speedup)
    different = sum(each.verdict in ("faster", "slower") for each in found)
    return [
        Target(f"identical servers with a figure, of {runs}", len(found), ">=", 0.9 * runs),
        Target(f"identical servers called different, of {runs}", different, "<=", runs / 20),
    ]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (times, stall, capacity, identical)}
    with tempfile.TemporaryDirectory() as folder:
        tiny = save_tiny_gguf(Path(folder))
        finish(*(target for name in sys.argv[1:] or parts for target in parts[name](tiny)))
