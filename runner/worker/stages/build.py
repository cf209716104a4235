"""Makes the artifact that is measured and shipped."""

from functools import partial
from pathlib import Path
from typing import Any

from runner.worker.backends import backend_for
from runner.worker.backends.base import Examples
from runner.worker.context import Context
from runner.worker.tasks import task_for


def run(context: Context) -> dict[str, Any]:
    task, calibration = task_for(context), context.assignment.calibration
    examples = Examples(
        synthetic=lambda rows, length: task.synthetic(rows, length, padded=rows > 1),
        calibration=partial(task.rows, Path(calibration), 1) if calibration else None,
    )
    return backend_for(context).build(task.signature(), examples).model_dump()
