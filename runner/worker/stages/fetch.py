"""Makes sure that the model and the data are on this machine, and says exactly which they are."""

from dataclasses import replace
from pathlib import Path

from runner.contracts.assignment import Model
from runner.contracts.context import Context
from runner.contracts.requests import Fetch, Fetched
from runner.core.errors import UserError
from runner.core.files import digest_of_files, digest_of_value, stamp_of_files
from runner.models.hub import fetch_model
from runner.models.hub_kernels import fetch_kernels
from runner.models.remote_code import fetch_code
from runner.models.snapshots import is_adapter
from runner.models.weights_file import fetch_weights, settings_in
from runner.spec.fields import is_local
from runner.spec.input_files import model_files
from runner.spec.model import Job
from runner.spec.sources import base_of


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
    if job.ignores_config or (job.has_own_graph and weights and weights.is_alone):
        digest = digest_of_value([local, of_weights, name.rpartition("/")[2], Path(job.onnx_file or "").name])
        path, commit = (str(weights.path), weights.commit) if weights else (None, None)
        return Model(name=name, folder="", weights=path, revision=commit, digest=digest, stamp=stamp, seed=job.seed)
    if weights and weights.is_alone:
        folder, revision = settings_in(context, weights.path, digest_of_value([local, of_weights])), None
    else:
        folder, revision = _folder(context, name, online)
    if adapter := str(folder) if is_adapter(folder) else None:
        folder, of_base = _folder(_at_main(context), _base_name(job, folder), online)
        of_weights.append(of_base)
    elif job.base_model:
        raise UserError(f"`base_model` is for a PEFT adapter, and {name} is none; remove it")
    code = fetch_code(context, folder, online=online)
    graph = job.onnx_file and Path(job.onnx_file).name  # The model's folder may hold several.
    return Model(
        name=name,
        folder=str(folder),
        adapter=adapter,
        weights=str(weights.path) if weights else None,
        revision=(weights.commit if weights else None) or revision,
        digest=digest_of_value([revision, code, local, graph, job.seed if job.no_weights else None, *of_weights]),
        stamp=stamp,
        no_weights=job.no_weights,
        trust_remote_code=job.trust_remote_code,
        seed=job.seed,
        kernels=fetch_kernels(context, folder, online=online),
    )


def _folder(context: Context, name: str, online: bool) -> tuple[Path, str | None]:
    """And its commit, if it is on the Hub."""
    if not is_local(name):
        return (folder := fetch_model(context, name, online=online)), folder.name
    if not (Path(name, "config.json").is_file() or is_adapter(Path(name))):
        raise UserError(f"{name} has no config.json; name the folder that `save_pretrained` wrote")
    return Path(name), None


def _base_name(job: Job, adapter: Path) -> str:
    base = job.base_model or base_of(adapter) or ""
    # An adapter from the Hub must not choose a folder of this machine.
    if not base or base.startswith(".") or (is_local(base) and not (base == job.local_base and Path(base).is_dir())):
        raise UserError(
            f"the base of the adapter {job.model} is not here ({base or 'none is named'}); set `base_model`"
        )
    return base


def _at_main(context: Context) -> Context:
    """The spec's `revision` is that of the adapter."""
    job = context.job.model_copy(update={"revision": None})
    return replace(context, assignment=context.assignment.model_copy(update={"job": job}))
