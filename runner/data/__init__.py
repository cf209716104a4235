"""Finds, fetches and reads the data to score and to calibrate on."""

from pathlib import Path
from pkgutil import resolve_name

from runner.contracts.context import Context
from runner.core.errors import UserError
from runner.core.files import digest_of_files, digest_of_path, digest_of_value
from runner.data.evaluate_modules import module_sources
from runner.data.remote import CalibrationData, fetch_dataset
from runner.spec.dataset import SOURCE_KEYS, Dataset
from runner.spec.fields import is_local
from runner.spec.input_files import function_files
from runner.spec.media import media_files
from runner.spec.model import Job


def fetch_data(context: Context, *, online: bool) -> str | None:
    """Brings all data and `evaluate` modules onto this machine. Gives a digest of what is scored, if anything is."""
    if (calibration := calibration_data(context.job)) and not is_local(calibration.path):
        fetch_dataset(context, calibration, online=online)
    if not context.job.dataset:
        return None
    digest = content_digest(context, context.job.dataset, online=online)
    metrics = module_sources(context, online=online)
    own = sorted(function_files(score.function)) if (score := context.job.dataset.score) else []
    return digest_of_value([digest, *map(digest_of_path, [*metrics, *own])])


def content_digest(context: Context, dataset: Dataset, *, online: bool = False) -> str:
    """A digest of a dataset's files or, from the Hub, of its split's rows; and of those of its shots."""
    if dataset.own_data:
        return str(resolve_name(dataset.own_data)(context, dataset, online=online))
    if is_local(dataset.path):
        digest = digest_of_path(Path(dataset.path))
        if media := media_files(Path(dataset.path)):
            digest = digest_of_value([digest, digest_of_files(media)])
    else:
        digest = str(fetch_dataset(context, dataset, online=online).details["digest"])
    shots = dataset.shot_rows()
    return digest_of_value([digest, content_digest(context, shots, online=online)]) if shots else digest


def calibration_data(job: Job) -> CalibrationData | None:
    """The rows that the experiment calibrates on, if any. They are read with the settings of `[dataset]`."""
    rows = job.experiment.calibration_rows()
    if not rows:
        return None
    if not (path := rows.path or (job.dataset and not job.dataset.own_data and job.dataset.path)):
        raise UserError("static quantization needs rows to calibrate on; add a [dataset], or set calibration.path")
    inherited = {"columns", "max_length", "stride", "scoring", "prompt", "chat", "system"}
    inherited |= {"prefixes", "language", "image_size"}
    if job.dataset and path == job.dataset.path:
        inherited |= set(SOURCE_KEYS)
    shared = {key: getattr(job.dataset, key) for key in inherited} if job.dataset and not job.dataset.own_data else {}
    shared |= {"part": rows.part, "limit": rows.samples, "shuffle": True}
    return CalibrationData.model_construct(path=path, split=rows.split, **shared)
