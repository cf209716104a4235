"""`runner verify`."""

import shutil
import sys
from pathlib import Path

import click

from runner.cli import EXIT_GATE
from runner.cli.output import echo
from runner.core.errors import UserError
from runner.results.wording import plain
from runner.shipping.verify import verify


@click.command("verify")
@click.argument("folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--python", metavar="PROGRAM", help="A Python that has the folder's requirements. Default: this one.")
def command(folder: Path, python: str | None) -> None:
    """Check the files of an exported folder, and replay its examples on this machine. This runs the folder's code.

    The exit code is 3 if a file or an answer differs, or if the folder is too old to be checked.
    """
    if not (program := shutil.which(python or sys.executable)):
        raise UserError(f"there is no program {python}; give --python the path of one, such as .venv/bin/python")
    holds = True
    for name, outcome, detail in verify(folder, str(Path(program).absolute())):
        echo(f"{outcome}: {name}: {plain(detail)}")
        holds &= outcome != "fail"
    sys.exit(0 if holds else EXIT_GATE)
