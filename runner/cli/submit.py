"""`runner submit`."""

import shlex
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from runner.cli import EXIT_FAILED, EXIT_INTERRUPTED, options
from runner.cli.options import Texts
from runner.cli.run import judge, load_for_launcher
from runner.cli.signals import treat_termination_as_interruption
from runner.cli.terminal import terminal_progress
from runner.cluster import slurm
from runner.cluster.plan import Plan
from runner.cluster.script import Resources
from runner.cluster.submission import Submission, active_submissions, describe_queue, find_submission
from runner.core.errors import UserError
from runner.results.leaderboard import Merged, update_leaderboard
from runner.results.render import Board
from runner.results.render.table import print_leaderboard
from runner.results.report import Report
from runner.results.wording import plain
from runner.spec.model import Spec

_COUNT = click.IntRange(min=1)
_MAX_LISTED = 20


@click.command("submit")
@click.argument("names", metavar="SPEC...", nargs=-1)
@options.sets
@options.only
@options.launcher
@options.results
@click.option("--partition", metavar="NAME", help="The partition, or several with commas.")
@click.option("--account", metavar="NAME", help="The account to charge.")
@click.option("--gpus", metavar="[TYPE:]N", help="GPUs for each task. Default: as many as `device` and `gpus` name.")
@click.option("--cpus", type=_COUNT, help="CPUs for each task. Default: as many as `threads` names, else Slurm's.")
@click.option("--memory", metavar="SIZE", help="RAM for each task, such as 32G.")
@click.option("--time", metavar="TIME", help="The time limit of each task, such as 90 (minutes) or 2:00:00.")
@click.option("--max-running", type=_COUNT, help="Run at most this many tasks at once.")
@click.option("--tasks", type=_COUNT, help="Share the comparisons among this many tasks. Default: one each.")
@click.option("--sbatch-arg", "extra", multiple=True, metavar="--KEY=VALUE", help="Give sbatch this too. Repeatable.")
@click.option("--resume", is_flag=True, help="Submit only what the latest run of each spec lacks.")
@options.refresh
@click.option("--dry-run", is_flag=True, help="Print the job's script. Nothing is fetched, written or submitted.")
@click.option("--wait", is_flag=True, help="Show progress, then the leaderboard, and exit as `runner run` does.")
@options.strict
@options.junit
@click.option("--status", "show", is_flag=True, help="Show a submission: the latest, or the id given in place of SPEC.")
@click.option("--cancel", is_flag=True, help="Cancel a submission: the one in the queue, or the id given.")
def command(
    names: Texts,
    results: Path,
    dry_run: bool,
    wait: bool,
    strict: bool,
    junit: Path | None,
    show: bool,
    cancel: bool,
    **settings: Any,
) -> None:
    """Run specs on a Slurm cluster, as a job array with one task for each comparison.

    Models and data are fetched first. The results folder, the caches and this Python must be on a file system that
    the nodes share. Prints the submission's id.
    """
    if show + cancel + dry_run > 1 or (wait and (cancel or dry_run)):
        raise UserError("give only one of --status, --cancel and --dry-run; --wait goes with --status, or alone")
    if (strict or junit) and not wait:
        raise UserError("--strict and --junit judge finished results; add --wait")
    if (show or cancel) and len(names) > 1:
        raise UserError("--status and --cancel take at most one id of a submission, and no spec")
    if not (show or cancel or names):
        raise UserError("name a spec to submit, or give --status or --cancel")
    treat_termination_as_interruption()
    name = names[0] if names else None
    if cancel:
        _cancel(results, name)
        return
    if show:
        submission = find_submission(results, name)
    else:
        choice = {key: settings.pop(key) for key in ("sets", "only", "launcher")}
        submission = _submit(load_for_launcher(names, **choice, strict=strict), results, dry_run, **settings)
    if wait:
        sys.exit(_wait(submission, strict, junit))
    if show:
        _show(submission)
    elif not dry_run:
        click.echo(submission.id)


def _submit(specs: list[Spec], results: Path, dry_run: bool, resume: bool, refresh: bool, **asked: Any) -> Submission:
    with terminal_progress() as progress:
        plan = Plan(specs, results, Resources(**asked), progress, resume=resume, refresh=refresh)
        submission = plan.submission
        if dry_run:
            for arguments, script in plan.preview():
                click.echo(f"sbatch {shlex.join(arguments)}", err=True)  # Unwrapped, so that it can be copied.
                click.echo(script, nl=False)
        else:
            plan.submit()
            logs = submission.folder / "logs"
            progress.note(f"submission {submission.id}: {submission.tasks} task(s), logs in {logs}")
    return submission


def _wait(submission: Submission, strict: bool, junit: Path | None) -> int:
    with terminal_progress() as progress:
        try:
            submission.wait(progress)
        except KeyboardInterrupt:
            progress.note("the tasks go on; --status --wait waits for them again, and --cancel ends them")
            return EXIT_INTERRUPTED
        progress.note(f"leaderboard: {update_leaderboard(submission.results)}")
    merged, reports = Merged(), submission.reports()
    for path, report in reports.items():
        merged.add(report, path)
    rows = merged.rows()
    print_leaderboard(Console(), Board(rows, rows, merged.paths))
    unfinished = _list_unfinished(submission, reports)
    code = judge(list(reports.values()), strict, junit)
    return EXIT_FAILED if unfinished else code


def _show(submission: Submission) -> None:
    tasks = submission.queued()  # Before the reports, so that a task which ends meanwhile does not seem lost.
    reports = submission.reports()
    paths = [path for entry in submission.entries for path in entry.paths(submission.results)]
    states = [reports[path].status if path in reports else "not started" for path in paths]
    counts = Counter("unfinished" if tasks and state == "interrupted" else state for state in states)
    ended = f"{submission.tasks - tasks.total()} of {submission.tasks} ended"
    click.echo(f"submission: {submission.id}")
    click.echo(f"tasks: {', '.join(filter(None, [ended, describe_queue(tasks)]))}")
    click.echo(f"experiments: {', '.join(f'{count} {state}' for state, count in counts.most_common())}")
    if not tasks:
        _list_unfinished(submission, reports)


def _list_unfinished(submission: Submission, reports: dict[Path, Report]) -> bool:
    """Name the comparisons that are not complete. Returns whether there are any."""
    done = {path for path, report in reports.items() if report.status == "ok"}
    entries = [entry for entry in submission.entries if not done.issuperset(entry.paths(submission.results))]
    for entry in entries[:_MAX_LISTED]:
        log = None if entry.task is None else submission.log(entry.task)
        if log and not log.exists():
            why = f"its task never began: it was cancelled, or its node does not see {log.parent} or this Python"
        else:
            why = f"see {log or entry.folder(submission.results)}"
        click.echo(plain(f"{entry.spec} is not complete; {why}"))
    if entries:
        click.echo(f"{len(entries)} comparison(s) are not complete; the same `runner submit` with --resume runs those")
    return bool(entries)


def _cancel(results: Path, name: str | None) -> None:
    named = find_submission(results, name)
    active = [each for each in active_submissions(results) if not name or each.id == named.id]
    if len(active) > 1:
        raise UserError(f"several submissions are in the queue; name one of: {', '.join(each.id for each in active)}")
    for submission in active:
        slurm.cancel(submission.job_name)
        click.echo(f"cancelled {submission.id}; finished results stay, and --resume runs the rest")
    if not active:
        click.echo("nothing to cancel: no task is in the queue")
