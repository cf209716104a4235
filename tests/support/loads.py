"""Serves windows from the test's own process, and makes windows whose times are known."""

from contextlib import closing, contextmanager
from dataclasses import replace

from runner.contracts.requests import Build
from runner.scenarios.serving.loads import Window, loads_of
from runner.scenarios.serving.requests import Serve, Served
from runner.scenarios.serving.worker import Service
from runner.worker.launch import Launch
from tests.support.contexts import context_for


@contextmanager
def serving(scratch, model, experiment, table, timing=None, **keys):
    """Gives a call that serves one window of the first load, and returns it."""
    timing = {"sequence_length": 32, "new_tokens": 8} if timing is None else timing
    context = context_for(
        scratch, experiment, model=str(model), scenario="serving", serving=table, timing=timing, **keys
    )
    context.assignment.artifact = Build().answer(context)
    load = loads_of(context.job, context.model.task)[0]
    with closing(Service(context)) as service:
        service.runtime()
        service.prime(load)

        def serve(seconds=1.0, *, lead_s=0.2, launch=0, number=0, replays=0, **changes):
            window = Window(replace(load, **changes), seconds, lead_s, launch, number)
            return service.serve(Serve(window, replays, "", (0, 0)), Launch(context))

        yield serve


def window_of(latencies, *, ttft=None, tokens=0, errors=None, per_s=10.0):
    count, errors = len(latencies), errors or [""] * len(latencies)
    return Served(
        due_ms=list(range(count)),
        ttft_ms=[ttft] * count,
        latency_ms=list(latencies),
        tokens=[0 if error else tokens for error in errors],
        errors=errors,
        per_s=per_s,
        tokens_per_s=per_s * tokens,
        asked_tokens=tokens * errors.count(""),
    )
