"""Runs operator calls for the filters of `runner trace convert`."""

from dataclasses import asdict
from typing import Any

from runner.worker.backends.pytorch.runtime import configure
from runner.worker.context import Context
from runner.worker.operators.probe import probe


def run(context: Context, *, calls: list[tuple[str, str, bool]], filters: list[str]) -> dict[str, Any]:
    configure(context)
    probes = [probe(op_name, args, filters, device=context.device, fits=fits) for op_name, args, fits in calls]
    return {"probes": [asdict(one) for one in probes]}
