"""`runner init`."""

import os
import re
import shlex
from pathlib import Path

import click
from pydantic import TypeAdapter, ValidationError

from runner.cli import options
from runner.cli.output import write_output
from runner.cli.recognise import recognise
from runner.core.errors import UserError
from runner.spec import features
from runner.spec.fields import Location, ModelLocation, is_local
from runner.spec.schema import schema_text
from runner.spec.starter import starter
from runner.spec.starter_own import Recognised, own_starter

SCHEMA_FILE = "evenbench.schema.json"


@click.command("init")
@click.argument("model")
@click.option("--dataset", help="A Hub id, folder or file to score on.")
@click.option(
    "--task", type=click.Choice(list(features.TASKS.built_in)), help="Default: the one that the model is for."
)
@click.option(
    "--output",
    "-o",
    type=options.FILE,
    help="The file to write, or - for stdout. Default: the model's name, in ./specs if that exists.",
)
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
def command(model: str, dataset: str | None, task: str | None, output: Path | None, force: bool) -> None:
    """Write a starter spec for MODEL, and beside it the schema that editors complete from.

    MODEL is a Hub id, a folder, `file.py:function`, or a `.pt2` or `.onnx` file.
    """
    model = _located(re.sub(r"^https://huggingface\.co/|/tree/main/?$", "", model.strip()), "MODEL")
    dataset = dataset and _located(dataset, "--dataset")
    stem = re.sub(r"\.(py:\w+|pt2|onnx)$", "", Path(model).name, flags=re.IGNORECASE)
    name = re.sub(r"[^\w.-]+", "-", stem).strip(".-").lower() or "spec"
    output = output or Path("specs" if Path("specs").is_dir() else "", f"{name}.toml")
    if output.exists() and not force:
        raise UserError(f"{output} exists; choose another --output, or add --force to replace it")
    found = recognise(model, task)
    if output == Path("-"):
        click.echo(_text(model, found, dataset, None), nl=False)
        return
    write_output(
        output, _text(_seen_from(output, model), found, dataset and _seen_from(output, dataset), f"./{SCHEMA_FILE}")
    )
    write_output(output.with_name(SCHEMA_FILE), schema_text())
    click.echo(f"wrote {output}; run it with: runner run {shlex.quote(str(output))}")


def _text(model: str, found: Recognised, dataset: str | None, schema: str | None) -> str:
    if found.source != "transformers" or found.graphs:
        return own_starter(model, found, dataset=dataset, schema=schema)
    return starter(model, found.task, found.config, dataset=dataset, schema=schema, is_adapter=found.is_adapter)


def _located(text: str, argument: str) -> str:
    try:
        return str(TypeAdapter(ModelLocation if argument == "MODEL" else Location).validate_python(text))
    except ValidationError as error:
        if re.search(r"\.(py|pt|pth|ckpt|safetensors)$", text) and Path(text).is_file():
            raise UserError(f"{argument} {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None
    raise UserError(f"{argument} {text!r} is no Hub id, and there is no such file or folder; check the name")


def _seen_from(spec: Path, location: str) -> str:
    """A path within the working folder is written relative to the spec, so that the project can move."""
    if is_local(location) and Path(location).is_relative_to(Path.cwd()):
        relative = os.path.relpath(location, spec.resolve().parent)
        return relative if relative.startswith("..") else f"./{relative}"
    return location
