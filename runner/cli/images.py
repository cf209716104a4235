"""`runner images`: build and list container images."""

from pathlib import Path

import click
from rich.console import Console
from rich.table import Table

from runner.core.paths import sif_folder
from runner.core.progress import Progress
from runner.launchers.apptainer.images import export_image
from runner.launchers.containers.engine import connect
from runner.launchers.containers.images import build_images, list_images
from runner.launchers.containers.recipes import VARIANTS, addons, backends, recipe_named, services
from runner.machine.gpus import visible_gpus
from runner.results.rows import group_by
from runner.spec.launcher import Launcher


class _Lines(Progress):
    """A build's steps are few and long, so each gets a line."""

    def __init__(self) -> None:
        self._last = ""

    def step(self, label: str, done: int | None = None, total: int | None = None) -> None:
        line = label if done is None else f"  step {done + 1} of {total}"
        if line != self._last:
            self.note(line)

    def note(self, message: str) -> None:
        self._last = message
        click.echo(message, err=True)


@click.group("images")
def command() -> None:
    """Build and list container images.

    RUNNER_BASE_IMAGE, RUNNER_WHEELS and RUNNER_CA_BUNDLE name a base image, a folder of wheels and certificates.
    """


_names = click.argument(
    "names",
    nargs=-1,
    metavar="[BACKEND]...",
    type=click.Choice([*backends(), *addons(), *services()], case_sensitive=False),
)
_device = click.option(
    "--device",
    type=click.Choice(VARIANTS, case_sensitive=False),
    default=lambda: "cuda" if visible_gpus() else "cpu",
    help="The variant to build. Default: cuda if this machine has a GPU.",
)


@command.command()
@_names
@_device
@click.option("--rebuild", is_flag=True, help="Build again what is already there, with no cached layer.")
def build(names: tuple[str, ...], device: str, rebuild: bool) -> None:
    """Build the images of these backends, or of all, and print their tags.

    The images of TensorRT and of the engines are large, so they are built only if they are named.
    """
    recipes = [recipe_named(name, device, Launcher()) for name in names or backends()]
    for (variant, settings), alike in group_by(recipes, lambda recipe: recipe[1:]).items():
        tags = build_images(connect(), [name for name, *_ in alike], variant, settings, _Lines(), rebuild=rebuild)
        click.echo("\n".join(tags))


@command.command()
@_names
@_device
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to write to. Default: where runs look, which is $RUNNER_SIF_DIR or `images` in the cache.",
)
def export(names: tuple[str, ...], device: str, output: Path | None) -> None:
    """Write these backends' images, or all, as files for Apptainer, and print their paths.

    Each is a .sif; or, if Apptainer is not installed here, a .tar that the first run on the cluster converts.
    Those of TensorRT and of the engines are written only if they are named.
    """
    for name in names or backends():
        recipe = recipe_named(name, device, Launcher())
        click.echo(export_image(*recipe, (output or sif_folder()).absolute(), _Lines()))


@command.command("list")
def list_() -> None:
    """List our images. `current` marks those that the next run would use."""
    images = list_images(connect(), Launcher())
    if not images:
        click.echo("there are no images yet; `runner images build` builds them, as does the first run", err=True)
        return
    table = Table("tag", "id", "size_mb", "created", "current", box=None, pad_edge=False)
    for image in images:
        identity, created = image.id.removeprefix("sha256:")[:12], f"{image.created.astimezone():%Y-%m-%d %H:%M}"
        table.add_row(image.tag, identity, f"{image.size_mb:.0f}", created, "yes" if image.current else "no")
    Console(width=200).print(table)  # Wide, as a tag that is cut short cannot be copied.
