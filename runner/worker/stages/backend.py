"""Takes the model through its backend: from importing the libraries to scoring what the artifact predicts."""

import gc
import platform
from functools import cache, partial
from importlib import import_module
from pathlib import Path

from runner.contracts.backend import Examples
from runner.contracts.context import Context
from runner.contracts.requests import Build, Load, Predict, Preload, Score, Versions
from runner.contracts.served import close_session
from runner.contracts.task import Task
from runner.contracts.unchecked import require_checked
from runner.core.records import Artifact, Quality, Runtime
from runner.machine import pinning
from runner.worker.implementations import backend_for, preload, task_for
from runner.worker.readback import verify
from runner.worker.real_rows import timed_rows


@Versions.handler
def library_versions(context: Context, request: Versions) -> dict[str, str]:
    return {"python": platform.python_version(), **backend_for(context).versions()}


@Preload.handler
def import_libraries(context: Context, request: Preload) -> None:
    pinning.usable_cores()  # Remembered before an import can bind this thread to one CPU.
    gc.disable()  # Collecting finds nothing among the imports, and takes a fifth of their time.
    try:
        import_module(Load.module)
        if context.assignment.encoded:  # Workers preload side by side, but score one after the other.
            for module in task_for(context).scoring_modules(context.encoded):
                import_module(module)
        preload(context)
    finally:
        gc.freeze()  # Else each fork's first collection copies all these pages.
        gc.enable()


@Build.handler
def build(context: Context, request: Build) -> Artifact:
    task = task_for(context)
    return backend_for(context).build(task.signature(), examples_for(context, task))


def examples_for(context: Context, task: Task) -> Examples:
    calibration, encoded = context.assignment.calibration, context.assignment.encoded
    return Examples(
        synthetic=lambda rows, length: task.synthetic(rows, length, padded=rows > 1),
        calibration=partial(task.rows, Path(calibration), 1) if calibration else None,
        timed_rows=partial(timed_rows, task, Path(encoded)) if encoded else None,
        rows_by_length=cache(partial(_rows_by_length, context, task)),
    )


def _rows_by_length(context: Context, task: Task) -> dict[int, int]:
    encoded, job = context.assignment.encoded, context.job
    sizes = [task.scored_size(Path(encoded))] if encoded else []
    for shape in context.shapes:
        prompt = shape.tokens
        if encoded and shape.sequence_length == "dataset":
            prompt = max(map(task.length_of, timed_rows(task, Path(encoded), shape.batch_size)), default=1)
        length = job.traits.longest_text(job, prompt + (shape.new_tokens or 0), context.model.max_length)
        sizes.append((job.traits.rows_at_once(job) or shape.batch_size, length))
    return {length: rows for rows, length in sorted(sizes)}


@Predict.handler
def predict(context: Context, request: Predict) -> Runtime:
    assignment, task = context.assignment, task_for(context)
    assert assignment.artifact, "the model is built first"
    require_checked(context, task.scored_size(context.encoded)[1])
    context.progress("loading the model")
    session = backend_for(context).load(assignment.artifact, task.signature())
    runtime = session.runtime()
    verify(context, runtime)
    task.predict(context.encoded, session)
    close_session(session)
    return runtime


@Score.handler
def score(context: Context, request: Score) -> Quality:
    return task_for(context).score(context.encoded)
