"""`runner run`."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from runner.cli import EXIT_FAILED, EXIT_GATE, EXIT_INTERRUPTED, options
from runner.cli.check import warn_of_idle_limits
from runner.cli.checks import finish_checks
from runner.cli.signals import interruptible, treat_termination_as_interruption
from runner.cli.terminal import PlainLines, terminal_progress
from runner.cluster.shards import shard
from runner.engine.provenance import parse_tags, provenance_of
from runner.engine.run import LocalRun
from runner.results.decision import check_gates
from runner.results.leaderboard import update_leaderboard
from runner.results.render.summary import print_comparison
from runner.results.report import Report
from runner.results.store import load_report
from runner.spec.experiment import Experiment
from runner.spec.gate import Gate
from runner.spec.load import find_spec, load_all, with_launcher
from runner.spec.model import Spec


@click.command("run")
@options.specs
@options.sets
@options.only
@options.launcher
@options.results
@click.option("--resume", is_flag=True, help="Finish the latest run of each spec, keeping the results that stand.")
@click.option("--shard", "part", metavar="I/N", help="Run only share I of N of the comparisons, counting from 1.")
@options.refresh
@options.strict
@options.junit
@options.tags
def command(
    results: Path,
    resume: bool,
    part: str | None,
    refresh: bool,
    strict: bool,
    junit: Path | None,
    tags: options.Texts,
    **choice: Any,
) -> None:
    """Run specs, print each comparison, and update the leaderboard.

    SPEC is a path, or the name of a spec in ./specs or in the package. The exit code is 1 if an experiment failed,
    2 for a fault in the command or a spec, 3 if a gate failed, and 130 if interrupted.
    """
    treat_termination_as_interruption()
    specs = load_for_launcher(**choice, strict=strict)
    provenance = provenance_of(map(find_spec, choice["names"]), parse_tags(tags))
    if part is not None:
        total, specs = len(specs), shard(specs, part)
        click.echo(f"shard {part}: {len(specs)} of {total} comparison(s)", err=True)
    if not specs:  # More shards than comparisons. The job's later steps still find what they upload.
        update_leaderboard(results)
        sys.exit(judge([], strict, junit))
    with terminal_progress() as progress:
        run = LocalRun(specs, results, progress, resume=resume, refresh=refresh, provenance=provenance)
        try:
            reports = conduct_and_print(run, progress)
        except KeyboardInterrupt:
            with suppress(OSError):  # The disk may be full, or the terminal gone.
                update_leaderboard(results)
                progress.note("interrupted; finished results are saved, and --resume does the rest")
            sys.exit(EXIT_INTERRUPTED)
        except SystemExit:  # How rich ends when the reader of its output has gone, as with `| head`.
            update_leaderboard(results)
            raise
        progress.note(f"leaderboard: {update_leaderboard(results)}")
    sys.exit(judge(reports, strict, junit))


@interruptible()
def conduct_and_print(run: LocalRun, progress: PlainLines) -> list[Report]:
    """Print each comparison as it ends. Returns the reports of all, without their samples."""
    reports: list[Report] = []

    def show(paths: list[Path]) -> None:
        progress.clear()
        comparison = [load_report(path, samples=False) for path in paths]
        print_comparison(Console(), comparison, run.results)
        reports.extend(comparison)

    run.conduct(show)
    return reports


def load_for_launcher(
    names: Sequence[str], sets: Sequence[str], only: Sequence[str], launcher: str | None, *, strict: bool = False
) -> list[Spec]:
    specs = [with_launcher(spec, launcher) if launcher else spec for spec in load_all(names, sets, only)]
    warn_of_idle_limits(specs)
    return list(map(_with_strict_gates, specs)) if strict else specs


def _with_strict_gates(spec: Spec) -> Spec:
    """The reports then say so, and the advice and the leaderboard follow the gate."""

    def strict(table: Spec | Experiment) -> dict[str, Gate]:
        return {"gate": table.gate.model_copy(update={"strict": True})} if table.gate else {}

    experiments = tuple(each.model_copy(update=strict(each)) for each in spec.experiment)
    return spec.model_copy(update={"experiment": experiments, **strict(spec)})


def judge(reports: Sequence[Report], strict: bool, junit: Path | None) -> int:
    """Print the gates' checks, and return the exit code."""
    holds = finish_checks(Console(), check_gates(reports), strict=strict, junit=junit, reports=reports)
    if any(report.status != "ok" for report in reports):
        return EXIT_FAILED
    return 0 if holds else EXIT_GATE
