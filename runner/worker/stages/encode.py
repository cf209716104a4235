"""Encodes the rows to score and to calibrate on, and counts them. With the rows cached, nothing heavy is imported."""

import json
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from runner.contracts.context import Context, versions
from runner.contracts.protocol import Event, Warned
from runner.contracts.requests import Encode, Encoded, EncodedRows, Survey, Surveyed
from runner.core.cache import MANIFEST
from runner.core.errors import UserError
from runner.core.files import stamp_of_files
from runner.core.records import Notice
from runner.data import calibration_data, content_digest
from runner.spec.dataset import Dataset
from runner.spec.features import TASKS
from runner.spec.input_files import changed_message, data_files
from runner.worker.implementations import task_for


@Encode.handler
def encode(context: Context, request: Encode) -> Encoded:
    scored, calibration = context.job.dataset, calibration_data(context.job)
    if scored and scored.score and not task_for(context).takes_own_score:
        raise UserError("dataset.score is for answers that each have a label, which this is not; remove it")
    scored_rows = _encode(context, scored, labelled=True) if scored else None
    if scored_rows:
        _require_scoring_libraries(context, Path(scored_rows))
    calibration_rows = _encode(context, calibration, labelled=False) if calibration else None
    if scored_rows and calibration_rows:
        _warn_of_overlap(context, Path(scored_rows), Path(calibration_rows))
    return Encoded(scored_rows, calibration_rows)


def _require_scoring_libraries(context: Context, encoded: Path) -> None:
    """Else their lack would show only after every row has been predicted."""
    libraries = (module.partition(".")[0] for module in task_for(context).scoring_modules(encoded))
    if missing := [name for name in libraries if not find_spec(name)]:
        extra = TASKS[context.model.task].extra
        raise UserError(
            f"scoring {context.model.task} needs {' and '.join(missing)}, which the worker cannot import; "
            f"{f'install evenbench[{extra}]' if extra else 'run `pip install scikit-learn scipy`'} where it runs: "
            "in the experiment's `image`, if it has one"
        )


def _encode(context: Context, dataset: Dataset, *, labelled: bool) -> str:
    def stamp_now() -> str:
        return stamp_of_files(data_files(dataset.path) + data_files(dataset.shots.path if dataset.shots else None))

    stamp = stamp_now()

    def make(folder: Path) -> dict[str, Any]:
        notices = []

        def keep_notices(event: Event) -> None:
            if isinstance(event, Warned):
                notices.append(event.notice.model_dump())
            else:
                context.emit(event)

        context.progress("encoding the dataset" if labelled else "encoding the calibration rows")
        details = task_for(replace(context, emit=keep_notices)).encode(dataset, folder, labelled=labelled)
        if stamp_now() != stamp:
            raise UserError(changed_message(f"the data {dataset.path}"))
        return {**details, "notices": notices}

    key = {
        "model": context.model.digest,
        "code": context.model.trust_remote_code,
        "task": context.model.task,
        "data": content_digest(context, dataset),
        "options": dataset.model_dump(mode="json", exclude={"metrics", "metric_options", "batch_size", "score"}),
        "labelled": labelled,
        "prefixes": context.job.experiment.model_dump(include={"prefixes"}),
        "own_score": bool(dataset.score),
        "columns": {name: each.column for name, each in context.job.inputs.items()},
        "seed": context.job.seed,
        **versions("transformers", "tokenizers", "datasets", "pillow"),
    }
    entry = context.cache.get("encoded", key, make)
    for notice in entry.details["notices"]:
        context.warn(Notice.model_validate(notice))
    return str(entry.folder)


def _warn_of_overlap(context: Context, encoded: Path, calibration: Path) -> None:
    task = task_for(context)
    examples = list(task.example_inputs(calibration))
    # Calibration may read only the first part of an example, such as a question without its choices.
    calibrated, width = list(map(str, examples)), max(map(len, examples), default=0)
    shared = set(calibrated).intersection(str(inputs[:width]) for inputs in task.example_inputs(encoded))
    if count := sum(inputs in shared for inputs in calibrated):
        message = f"{count} of {len(calibrated)} calibration rows are also scored, which can flatter the score"
        remedy = "Give quantization.calibration a split or a path of its own."
        context.warn(Notice(code="calibration_overlap", message=message, remedy=remedy, figure=count))


@Survey.handler
def survey(context: Context, request: Survey) -> Surveyed:
    folders = (context.assignment.encoded, context.assignment.calibration)
    return Surveyed(*(rows_in(context, Path(folder)) if folder else None for folder in folders))


def rows_in(context: Context, folder: Path) -> EncodedRows:
    method = json.loads((folder / MANIFEST).read_bytes())["details"].get("method", {})
    return EncodedRows(sum(1 for _ in task_for(context).example_inputs(folder)), method.get("split"))
