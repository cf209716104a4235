"""Makes the artifact that is measured and shipped."""

from functools import partial
from pathlib import Path
from typing import Any

from runner.worker.backends import backend_for
from runner.worker.backends.base import Examples
from runner.worker.context import Context
from runner.worker.scenarios.inference import timed_rows
from runner.worker.tasks import task_for
from runner.worker.tasks.base import Task


def run(context: Context) -> dict[str, Any]:
    task = task_for(context)
    return backend_for(context).build(task.signature(), examples_for(context, task)).model_dump()


def examples_for(context: Context, task: Task) -> Examples:
    calibration, encoded = context.assignment.calibration, context.assignment.encoded
    return Examples(
        synthetic=lambda rows, length: task.synthetic(rows, length, padded=rows > 1),
        calibration=partial(task.rows, Path(calibration), 1) if calibration else None,
        timed_rows=partial(timed_rows, task, Path(encoded)) if encoded else None,
    )
