"""Gets models and data on the login node, as compute nodes are often offline."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from runner.contracts.assignment import Assignment
from runner.contracts.requests import Versions
from runner.core.errors import UserError
from runner.core.files import digest_of_value
from runner.core.paths import cache_root
from runner.core.progress import Progress
from runner.engine.identify import fetch
from runner.engine.log import Log
from runner.engine.placement import Placed
from runner.engine.scratch import scratch_folder
from runner.engine.trial import needs_of
from runner.engine.worker import StageError, Worker
from runner.launchers.base import WorkerLauncher
from runner.spec.model import Job

_MAX_FAULTS = 10

# What can be known of an experiment without its node, under the names that a report's environment has for it.
Inputs = dict[str, Any]


def inputs_key(job: Job) -> str:
    """Jobs with the same key fetch the same, so a wide sweep fetches once for each model and backend."""
    fields = {"model", "revision", "no_weights", "onnx_file", "seed", "task", "scenario", "dataset", "launcher"}
    fields |= {"base_model", "weights"}
    shared = job.model_dump(mode="json", include={*fields, "trust_remote_code", job.traits.own_table or ""})
    experiment = job.experiment
    # A service's keys say which file it reads, and which program it runs.
    own = experiment.model_dump(mode="json", exclude={"name", "gate"}) if experiment.service() else None
    return digest_of_value([shared, experiment.backend, experiment.image, experiment.calibration_rows(), own])


def fetch_all(
    wanted: Iterable[tuple[Placed, WorkerLauncher]], progress: Progress, *, refresh: bool, resume: bool = False
) -> dict[str, Inputs]:
    """By `inputs_key`. Raises UserError with what could not be had. Only a resume needs the libraries."""
    distinct = {inputs_key(placed.job): (placed, launcher) for placed, launcher in wanted}
    found, faults = {}, []
    with scratch_folder(cache_root()) as scratch:
        for done, (key, (placed, launcher)) in enumerate(distinct.items()):
            progress.step("fetching models and data", done, len(distinct))
            try:
                found[key] = _inputs(placed, launcher, scratch, refresh, resume)
            except StageError as error:
                faults.append(str(error))
            if len(faults) == _MAX_FAULTS:
                break
    if faults:
        raise UserError("\n".join([*dict.fromkeys(faults), "nothing was submitted"]))
    return found


def _inputs(placed: Placed, launcher: WorkerLauncher, scratch: Path, refresh: bool, resume: bool) -> Inputs:
    def new_worker(*, online: bool = False) -> Worker:
        """The worker is that of the task, in the same image, though this machine may have no GPU to give it."""
        needs = needs_of(placed, cache=cache_root(), online=online)
        return Worker(launcher, needs, Log(scratch / "fetch.log"), listen=lambda _: None, cancelled=threading.Event())

    job, worker = placed.job, new_worker()
    job.traits.preflight(job, refresh=refresh)
    assignment = Assignment(job=job, device="cpu", cache=str(cache_root()), scratch=str(scratch), refresh=refresh)
    try:
        if job.traits.needs_model:
            fetched = fetch(assignment, worker, new_worker)
            assert fetched.model
            found: Inputs = {"data_digest": fetched.data_digest, "calibration_digest": fetched.calibration_digest}
            found["model_digest"] = fetched.model.digest
        else:
            found = {"data_digest": job.traits.data_digest(job)}
        if resume:
            found["versions"] = None
            with suppress(StageError):  # If a backend is missing here, its task will say so.
                found |= {"versions": worker.call(Versions(), assignment), "image_id": worker.image_id}
        return found
    finally:
        worker.stop()
