"""`runner export`."""

import sys
from pathlib import Path

import click

from runner.cli import EXIT_FAILED, options
from runner.cli.output import echo
from runner.cli.signals import treat_termination_as_interruption
from runner.cli.terminal import terminal_progress
from runner.engine.worker import StageError
from runner.results.wording import plain
from runner.shipping.export import DEFAULT_EXAMPLES, export
from runner.shipping.requests import Assemble


@click.command("export")
@click.argument("report", type=options.EXISTING)
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--examples",
    type=click.IntRange(1, 10_000),
    default=DEFAULT_EXAMPLES,
    show_default=True,
    help="How many of the dataset's first examples prove the script, and are written into the folder.",
)
@click.option("--triton", is_flag=True, help="Also write a model repository for Triton Inference Server.")
@options.launcher
def command(report: Path, folder: Path, examples: int, triton: bool, launcher: str | None) -> None:
    """Write the model that REPORT measured into DIR, with a script that runs it without evenbench.

    REPORT may also be a run's folder, which stands for the experiment that the run advises. DIR must be new or empty.
    The exit code is 1 if the folder or its script could not be written.
    """
    treat_termination_as_interruption()
    with terminal_progress() as progress:
        try:
            done = export(report, folder, progress, request=Assemble(examples, triton), launcher=launcher)
        except StageError as error:
            progress.note(f"error: {error}")
            sys.exit(EXIT_FAILED)
        progress.clear()
    name = plain(done.report.experiment)
    proof = f"; its script gives the scored answers on {done.examples} example(s)" if done.examples else ""
    echo(f"wrote {name} to {done.folder}{proof}")
    if done.objection:
        echo(f"warning: {name} {plain(done.objection)}", err=True)
    if done.no_script:
        echo(f"error: the folder has no script: {plain(done.no_script)}", err=True)
        sys.exit(EXIT_FAILED)
