"""Makes sure that the model and the data are on this machine, and says exactly which they are."""

from pathlib import Path
from typing import Any

from runner.errors import UserError
from runner.files import digest_of_path, digest_of_value
from runner.protocol import Model
from runner.spec.fields import is_local
from runner.worker.context import Context
from runner.worker.hub import fetch_model


def run(context: Context, *, online: bool) -> dict[str, Any]:
    """Offline, it raises NeedsNetworkError for whatever is not cached."""
    job = context.job
    model = _model(context, job.model, online).model_dump() if job.model else None
    data_digest = None
    if job.dataset or job.experiment.calibration_rows():
        from runner.worker.data import fetch_data

        data_digest = fetch_data(context, online=online)
    return {"model": model, "data_digest": data_digest}


def _model(context: Context, name: str, online: bool) -> Model:
    job = context.job
    if is_local(name):
        folder, revision = Path(name), None
        if not (folder / "config.json").is_file():
            raise UserError(f"{name} has no config.json; name the folder that `save_pretrained` wrote")
        content = digest_of_path(folder / "config.json" if job.no_weights else folder)
    else:
        folder = fetch_model(context, name, online=online)
        content = revision = folder.name
    return Model(
        name=name,
        folder=str(folder),
        revision=revision,
        digest=digest_of_value([content, job.seed if job.no_weights else None]),
        no_weights=job.no_weights,
        trust_remote_code=job.trust_remote_code,
        seed=job.seed,
    )
