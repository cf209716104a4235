"""Profiles an experiment, in its worker."""

import json
from collections import Counter
from contextlib import closing
from typing import Any

from runner.contracts.context import Context
from runner.contracts.profile import Span
from runner.explaining.requests import Part, Profile, Profiled
from runner.machine import pinning
from runner.worker.implementations import scenario_for
from runner.worker.trackers import clock

_WARM_CALLS, _LEAST_CALLS, _MOST_CALLS = 4, 2, 32
_BUDGET_MS = 1000  # A profiler keeps every event in memory.


@Profile.handler
def profile(context: Context, request: Profile) -> Profiled:
    with closing(scenario_for(context)) as scenario:
        scenario.profile()  # One that has no profiler says so now.
        step = scenario.step(request.case)
        step.run()
        pinning.pin_busy_threads(step.run, context.threads, step.pools)
        warm_ms = min(clock.time_call(step.run) for _ in range(_WARM_CALLS))
        calls, total_ms = max(_LEAST_CALLS, min(_MOST_CALLS, int(_BUDGET_MS / warm_ms))), 0.0
        with scenario.profile() as spans:
            for call in range(calls):
                step.seek(call)
                total_ms += clock.time_call(step.run)
    sums: Counter[tuple[str, str | None]] = Counter()
    for span in spans:
        sums.update({(span.layer, span.operator): span.own_us})
    trace = context.scratch / "trace.json"
    trace.write_text(json.dumps({"traceEvents": list(map(_event, spans)), "displayTimeUnit": "ms"}))
    parts = [Part(*key, us / 1000 / calls) for key, us in sums.most_common() if us > 0]
    return Profiled(calls, total_ms / calls, parts, str(trace))


def _event(span: Span) -> dict[str, Any]:
    """In the Trace Event Format, which Perfetto opens."""
    names = {"name": span.operator or span.layer, "cat": "operator" if span.operator else "layer"}
    when = {"ph": "X", "ts": span.start_us, "dur": span.duration_us, "pid": 0, "tid": 0}
    return names | when | {"args": {"layer": span.layer}}
