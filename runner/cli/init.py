"""`runner init`."""

import json
import os
import re
import shlex
from pathlib import Path
from typing import Any

import click
from pydantic import TypeAdapter, ValidationError

from runner.cli.output import write_output
from runner.errors import UserError
from runner.spec.fields import Location, is_local
from runner.spec.heads import task_of
from runner.spec.schema import schema_text
from runner.spec.starter import starter

SCHEMA_FILE = "evenbench.schema.json"
_MAX_CONFIG_BYTES = 20 * 10**6
_HUB_TIMEOUT_S = 5


@click.command("init")
@click.argument("model")
@click.option("--dataset", help="A Hub id, folder or file to score on.")
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write, or - for stdout. Default: the model's name, in ./specs if that exists.",
)
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
def command(model: str, dataset: str | None, output: Path | None, force: bool) -> None:
    """Write a starter spec for MODEL, a Hub id or a folder, and beside it the schema that editors complete from."""
    model = _located(re.sub(r"^https://huggingface\.co/|/tree/main/?$", "", model.strip()), "MODEL")
    dataset = dataset and _located(dataset, "--dataset")
    name = re.sub(r"[^\w.-]+", "-", Path(model).name).strip(".-").lower() or "spec"
    output = output or Path("specs" if Path("specs").is_dir() else "", f"{name}.toml")
    if output.exists() and not force:
        raise UserError(f"{output} exists; choose another --output, or add --force to replace it")
    config = _config(model)
    if dataset and config is not None and not task_of(config):
        raise UserError(
            f"{model} has no head for a task that can be scored; name a fine-tuned model, or drop --dataset"
        )
    if output == Path("-"):
        click.echo(starter(model, config, dataset=dataset, schema=None), nl=False)
        return
    dataset = dataset and _seen_from(output, dataset)
    write_output(output, starter(_seen_from(output, model), config, dataset=dataset, schema=f"./{SCHEMA_FILE}"))
    write_output(output.with_name(SCHEMA_FILE), schema_text())
    click.echo(f"wrote {output}; run it with: runner run {shlex.quote(str(output))}")


def _located(text: str, argument: str) -> str:
    try:
        location: str = TypeAdapter(Location).validate_python(text)
    except ValidationError:
        raise UserError(
            f"{argument} {text!r} is no Hub id, and there is no such file or folder; check the name"
        ) from None
    return location


def _seen_from(spec: Path, location: str) -> str:
    """A path within the working folder is written relative to the spec, so that the project can move."""
    if is_local(location) and Path(location).is_relative_to(Path.cwd()):
        relative = os.path.relpath(location, spec.resolve().parent)
        return relative if relative.startswith("..") else f"./{relative}"
    return location


def _config(model: str) -> dict[str, Any] | None:
    file = Path(model, "config.json") if is_local(model) else _from_hub(model)
    if file is None:
        return None
    if not file.is_file():
        raise UserError(f"{model} has no config.json; name the folder that `save_pretrained` wrote")
    try:
        config = json.loads(file.read_bytes()) if file.stat().st_size <= _MAX_CONFIG_BYTES else None
    except (ValueError, RecursionError):
        config = None
    if not isinstance(config, dict):
        raise UserError(f"{file} is not a model's config: a JSON object of at most {_MAX_CONFIG_BYTES // 10**6} MB")
    return config


def _from_hub(model: str) -> Path | None:
    """A spec can be written without the config, so no fault of the Hub or the network is fatal."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(model, "config.json")
        return Path(
            cached if isinstance(cached, str) else hf_hub_download(model, "config.json", etag_timeout=_HUB_TIMEOUT_S)
        )
    except Exception as error:
        click.echo(
            f"warning: the config of {model} cannot be had from the Hub ({type(error).__name__}); "
            "check the name and the network. The task will be inferred when the spec runs.",
            err=True,
        )
        return None
