"""Makes sure that the model and the data are on this machine, and says exactly which they are."""

from pathlib import Path

from runner.contracts.assignment import Model
from runner.contracts.context import Context
from runner.contracts.requests import Fetch, Fetched
from runner.core.errors import UserError
from runner.core.files import digest_of_files, digest_of_value, stamp_of_files
from runner.models.hub import fetch_model
from runner.models.hub_kernels import fetch_kernels
from runner.models.remote_code import fetch_code
from runner.models.weights_file import fetch_weights, settings_in
from runner.spec.fields import is_local
from runner.spec.input_files import model_files


@Fetch.handler
def fetch(context: Context, request: Fetch) -> Fetched:
    job = context.job
    fetched = Fetched(_model(context, job.model, request.online) if job.model else None)
    if job.dataset or job.experiment.calibration_rows():
        from runner.data import calibration_data, content_digest, fetch_data

        fetched.data_digest = fetch_data(context, online=request.online)
        if calibration := calibration_data(job):
            fetched.calibration_digest = content_digest(context, calibration)
    return fetched


def _model(context: Context, name: str, online: bool) -> Model:
    job, file = context.job, context.job.experiment.weights_file()
    weights = fetch_weights(context, file, online=online) if file else None
    files = model_files(job)
    stamp = stamp_of_files(files)  # Before the digest, so that a write during the hashing shows.
    local, of_weights = digest_of_files(files), [weights.commit, weights.path.name] if weights else []
    if weights and weights.is_alone:
        folder, revision = settings_in(context, weights.path, digest_of_value([local, of_weights])), None
    elif is_local(name):
        folder, revision = Path(name), None
        if not (folder / "config.json").is_file():
            raise UserError(f"{name} has no config.json; name the folder that `save_pretrained` wrote")
    else:
        folder = fetch_model(context, name, online=online)
        revision = folder.name
    code = fetch_code(context, folder, online=online)
    graph = job.onnx_file and Path(job.onnx_file).name  # The model's folder may hold several.
    return Model(
        name=name,
        folder=str(folder),
        weights=str(weights.path) if weights else None,
        revision=(weights.commit if weights else None) or revision,
        digest=digest_of_value([revision, code, local, graph, job.seed if job.no_weights else None, *of_weights]),
        stamp=stamp,
        no_weights=job.no_weights,
        trust_remote_code=job.trust_remote_code,
        seed=job.seed,
        kernels=fetch_kernels(context, folder, online=online),
    )
