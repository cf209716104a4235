"""Finds out exactly what an experiment would measure, and gives its report the fingerprint of that."""

from collections.abc import Callable
from contextlib import suppress

from runner.contracts.assignment import Assignment
from runner.contracts.requests import Describe, Encode, Fetch, Fetched, Versions
from runner.core.errors import NeedsNetworkError, explain_os_error
from runner.engine.trial import Trial
from runner.engine.worker import StageError, Worker
from runner.results.identity import fingerprint, machine_id
from runner.spec.input_files import files_digest, stamps


def identify(trial: Trial) -> None:
    """Start its worker, fetch its model and encode its data. Nothing is built yet. Raises StageError."""
    assignment, worker, environment = trial.assignment, trial.worker, trial.report.environment
    trial.show("starting")
    if trial.placed.fault:
        raise StageError("failed", trial.placed.fault)
    environment.versions = worker.call(Versions(), assignment)
    environment.image_id, environment.base_image = worker.image_id, worker.base_image
    assignment.machine = machine_id(environment)
    try:
        trial.stamps = stamps(trial.job)
        environment.files_digest = files_digest(trial.job)
    except OSError as error:
        raise StageError("failed", explain_os_error(error)) from error
    if trial.job.traits.needs_model:
        _read_model_and_data(trial)
    else:
        environment.data_digest = trial.job.traits.data_digest(trial.job)
    trial.report.fingerprint = fingerprint(trial.report)


def fetch(assignment: Assignment, worker: Worker, new_worker: Callable[..., Worker]) -> Fetched:
    """The experiment's own `worker` never reaches the Hub. A second one is started only if something is missing."""
    if not assignment.refresh:
        with suppress(NeedsNetworkError):
            return worker.call(Fetch(online=False), assignment)
    online = new_worker(online=True)
    try:
        return online.call(Fetch(online=True), assignment)
    finally:
        online.stop()


def _read_model_and_data(trial: Trial) -> None:
    assignment, worker, environment = trial.assignment, trial.worker, trial.report.environment
    fetched = fetch(assignment, worker, trial.new_worker)
    assert fetched.model
    assignment.model = fetched.model
    assignment.data_digest = environment.data_digest = fetched.data_digest
    environment.calibration_digest = fetched.calibration_digest
    environment.model_revision, environment.model_digest = fetched.model.revision, fetched.model.digest
    environment.hub_kernels = fetched.model.kernels.commits
    trial.show("reading the model")
    assignment.model = worker.call(Describe(), assignment)
    trial.report.task = assignment.model.task
    environment.model_digest = assignment.model.built_digest or environment.model_digest
    if trial.job.dataset or trial.job.experiment.calibration_rows():
        trial.show("encoding the data")
        encoded = worker.call(Encode(), assignment)
        assignment.encoded, assignment.calibration = encoded.scored, encoded.calibration
