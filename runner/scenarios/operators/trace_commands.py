"""What `runner trace` needs a worker for: recording a model's calls, and running calls for the filters."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from runner.contracts.requests import Load, Preload
from runner.core.errors import UserError
from runner.core.progress import Progress
from runner.engine.bench import Bench
from runner.engine.identify import identify
from runner.engine.run import LocalRun
from runner.scenarios.operators.checks import bisect_failures, deadline
from runner.scenarios.operators.requests import Observation, RecordCalls, RunFilters
from runner.scenarios.operators.traces.entry import Entry
from runner.scenarios.operators.traces.filters import FILTERS
from runner.scenarios.operators.traces.selection import memory_needed
from runner.spec.model import Spec
from runner.spec.sources import source_of

_BATCH = 64


def record_trace(spec: Spec, progress: Progress) -> list[Entry]:
    """The calls of one step of each shape, for the spec's first PyTorch experiment. Raises StageError."""
    with _started(_eager(spec), progress) as bench:
        bench.build(trial := bench.baseline)
        trial.show("recording")
        calls = trial.worker.call(RecordCalls([shape.model_dump() for shape in trial.shapes]), trial.assignment)
    for name, args, count in calls:
        if args is None:
            progress.note(f"warning: {count} calls of {name} are left out, as a trace cannot describe their arguments")
    return [Entry.parse(name, args, count) for name, args, count in calls if args]


def filter_spec(source: str, device: str, launcher: str | None) -> Spec:
    """Eager PyTorch, for `run_filters`, which chooses the calls itself."""
    operators = {"trace": source, "keep": list(FILTERS), "largest": 1, "max_mb": sys.float_info.max}
    keys = {"scenario": "operators", "device": device, "launcher": {"name": launcher or "auto"}, "operators": operators}
    try:
        return Spec.model_validate(keys | {"name": "filters", "experiment": [{"backend": "pytorch"}]})
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(f"--{first['loc'][0]} cannot be {first['input']!r}: {first['msg']}") from None


def run_filters(entries: list[Entry], names: list[str], spec: Spec, max_mb: float, progress: Progress) -> list[Entry]:
    """The entries, with those still included judged by running them. Raises StageError."""
    distinct = {(entry.op_name, entry.args): entry for entry in entries if entry.included}
    calls = [(*key, memory_needed(entry) <= max_mb * 1e6) for key, entry in distinct.items()]
    observed: list[Observation] = []

    def run(batch: list[tuple[str, str, bool]]) -> list[Observation]:
        progress.step("running operators", len(observed), len(calls))
        with deadline([trial], len(batch)):
            return trial.worker.call(RunFilters(batch, names), trial.assignment)

    with _started(spec, progress) as bench:
        trial = bench.baseline
        trial.worker.call(Load(), trial.assignment)  # A fault of the device must not be blamed on each call.
        batches = [calls[start : start + _BATCH] for start in range(0, len(calls), _BATCH)]
        observed.extend(
            bisect_failures(trial, batches, run, lambda error: Observation({"not-runnable": True}, str(error)))
        )
    if large := sum(not fits for *_, fits in calls):
        progress.note(f"{large:,} calls are larger than --max-mb, so they met only meta tensors")
    seen = dict(zip(distinct, observed, strict=True))
    return [_judged(entry, seen[entry.op_name, entry.args], names) if entry.included else entry for entry in entries]


def _judged(entry: Entry, seen: Observation, names: list[str]) -> Entry:
    reasons = tuple(f"{name}: {seen.error or FILTERS[name].description}" for name in names if seen.caught.get(name))
    runtime, ratio = seen.times or (entry.runtime_ms, entry.relative_runtime)
    return replace(entry, why_excluded=reasons, runnable=seen.error is None, runtime_ms=runtime, relative_runtime=ratio)


def _eager(spec: Spec) -> Spec:
    """The spec with only its PyTorch experiments, set up so that every operator passes the dispatcher."""
    if spec.scenario == "operators":
        raise UserError(f"{spec.name} runs a trace and no model; name a spec that has a `model`")
    experiments = [one for one in spec.experiment if one.backend == "pytorch"]
    if not experiments:
        raise UserError(f'{spec.name} has no experiment with backend = "pytorch", the one that is recorded; add one')
    # In inference mode, composites such as `linear` would be recorded in place of the operators that they call.
    eager = tuple(one.model_copy(update={"compile": False, "inference_mode": False}) for one in experiments)
    timing = spec.timing.model_copy(update={"seconds": 1})
    # Rows are read only where they give the shapes, as they do for a module of the user's own.
    is_own = source_of(eager[0].model or spec.model) != "transformers"
    dataset = spec.dataset if is_own or "dataset" in timing.sequence_length else None
    return spec.model_copy(update={"experiment": eager, "timing": timing, "dataset": dataset})


@contextmanager
def _started(spec: Spec, progress: Progress) -> Iterator[Bench]:
    """A bench whose baseline is the first experiment, with its libraries imported. It leaves no report."""
    with (
        tempfile.TemporaryDirectory() as results,
        LocalRun([spec], Path(results), progress).claim(spec) as (placed, context),
        closing(Bench(context, placed[0])) as bench,
    ):
        identify(bench.baseline)
        bench.baseline.worker.call(Preload(), bench.baseline.assignment)
        yield bench
