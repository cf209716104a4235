"""`runner run`."""

import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import get_args

import click
from rich.console import Console

from runner.cli import EXIT_FAILED, EXIT_GATE, EXIT_INTERRUPTED, options
from runner.cli.checks import finish_checks
from runner.cli.summary import print_comparison
from runner.cli.terminal import terminal_progress
from runner.engine.run import Run
from runner.results.gates import check_gates
from runner.results.leaderboard import update_leaderboard
from runner.results.report import Report
from runner.results.store import load_report
from runner.spec.launcher import Launcher
from runner.spec.load import load_all


@click.command("run")
@options.specs
@options.sets
@options.only
@click.option(
    "--launcher",
    type=click.Choice(get_args(Launcher.model_fields["name"].annotation), case_sensitive=False),
    help="Where workers run. Default: the spec's, else auto.",
)
@click.option(
    "--results",
    type=click.Path(file_okay=False, path_type=Path),
    default="results",
    show_default=True,
    help="The folder for reports and the leaderboard.",
)
@click.option("--resume", is_flag=True, help="Finish the latest run of each spec, keeping the results that stand.")
@click.option("--refresh", is_flag=True, help="Ask the Hub for newer commits of a cached model or dataset.")
@click.option("--strict", is_flag=True, help="Fail a gate whose outcome is unclear.")
@click.option("--junit", type=click.Path(dir_okay=False, path_type=Path), help="Write the gates' checks as JUnit XML.")
def command(
    names: tuple[str, ...],
    sets: tuple[str, ...],
    only: tuple[str, ...],
    launcher: str | None,
    results: Path,
    resume: bool,
    refresh: bool,
    strict: bool,
    junit: Path | None,
) -> None:
    """Run specs, print each comparison, and update the leaderboard.

    SPEC is a path, or the name of a spec in ./specs or in the package. The exit code is 1 if an experiment failed,
    2 for a fault in the command or a spec, 3 if a gate failed, and 130 if interrupted.
    """
    _treat_termination_as_interruption()
    specs = load_all(names, sets, only)
    if launcher:
        specs = [
            each.model_copy(update={"launcher": each.launcher.model_copy(update={"name": launcher})}) for each in specs
        ]
    console = Console()
    comparisons: list[list[Report]] = []
    with terminal_progress() as progress:

        def show(paths: list[Path]) -> None:
            progress.clear()
            reports = [load_report(path) for path in paths]
            print_comparison(console, reports, results)
            comparisons.append(reports)

        run = Run(specs, results, progress, resume=resume, refresh=refresh)
        try:
            run.conduct(show)
        except KeyboardInterrupt:
            progress.note("interrupted; finished results are saved, and the same command with --resume does the rest")
            with suppress(OSError):
                update_leaderboard(results)
            sys.exit(EXIT_INTERRUPTED)
        progress.note(f"leaderboard: {update_leaderboard(results)}")
    sys.exit(_judge(console, comparisons, strict, junit))


def _judge(console: Console, comparisons: list[list[Report]], strict: bool, junit: Path | None) -> int:
    reports = [report for comparison in comparisons for report in comparison]
    checks = [check for comparison in comparisons for check in check_gates(comparison)]
    holds = finish_checks(console, checks, strict=strict, junit=junit, reports=reports)
    if any(report.status != "ok" for report in reports):
        return EXIT_FAILED
    return 0 if holds else EXIT_GATE


def _treat_termination_as_interruption() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # As nohup leaves it.
            signal.signal(number, signal.default_int_handler)
