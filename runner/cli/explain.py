"""`runner explain`."""

import sys
from pathlib import Path

import click
from rich.console import Console

from runner.cli import EXIT_FAILED, options
from runner.cli.output import echo
from runner.cli.signals import treat_termination_as_interruption
from runner.cli.terminal import terminal_progress
from runner.explaining.explain import explain
from runner.explaining.show import print_explanation, write_page
from runner.results.render.layout import say_path
from runner.results.wording import plain


@click.command("explain")
@click.argument("run", type=options.EXISTING)
@options.only
@click.option("--output", type=options.FOLDER, help="For the page and the traces. Default: explained/SPEC/RUN.")
@options.launcher
def command(run: Path, only: options.Texts, output: Path | None, launcher: str | None) -> None:
    """Profile what RUN measured: say where the time goes, and what makes up the gap between its experiments.

    RUN is a run's folder, or a spec's, which stands for its latest run. The exit code is 1 if an experiment could not
    be profiled.
    """
    treat_termination_as_interruption()
    with terminal_progress() as progress:
        found = explain(run, only, output, launcher, progress)
        progress.clear()
    if found.accounts:
        print_explanation(console := Console(), found)
        console.print()
        say_path(console, "Page with the chart", write_page(found))
    for failure in found.failures:
        echo(f"error: {plain(failure)}", err=True)
    sys.exit(EXIT_FAILED if found.failures else 0)
