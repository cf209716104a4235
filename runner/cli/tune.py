"""`runner tune`."""

import math
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from runner.cli import EXIT_FAILED, EXIT_GATE, options
from runner.cli.check import warn_of_idle_limits
from runner.cli.options import Texts
from runner.cli.signals import treat_termination_as_interruption
from runner.cli.terminal import terminal_progress
from runner.core.errors import UserError
from runner.engine.provenance import provenance_of
from runner.results.leaderboard import update_leaderboard
from runner.results.wording import plain
from runner.spec.gate import from_percent
from runner.spec.load import find_spec, load_specs, with_launcher
from runner.tuning.summary import print_outcome
from runner.tuning.tune import DEFAULT_MAX_SCORE_DROP, Tuning, with_budget
from runner.tuning.verdict import Outcome

_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


def _seconds(context: click.Context, parameter: click.Parameter, text: str) -> float:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(s|m|min|h|)", text.strip().lower())
    if not found or not 0 < (seconds := float(found[1]) * _UNITS[found[2]]) < math.inf:
        raise click.BadParameter("give seconds, or a time with its unit, such as 90s, 10m or 1.5h")
    return seconds


def _share(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    with suppress(ValueError):
        if 0 <= (value := float(from_percent(text))) <= 1 - 1e-9 * (parameter.name == "max_score_drop"):
            return value
    raise click.BadParameter(
        "give a share between 0 and 1, not a percentage without its %: 0.01 is one point, as is 1%"
    )


@click.command("tune")
@click.argument("name", metavar="SPEC")
@click.option(
    "--max-score-drop",
    metavar="SHARE",
    callback=_share,
    help=f"The loss that you accept; 1% is a point of accuracy. Default: the gate's, else {DEFAULT_MAX_SCORE_DROP}.",
)
@click.option(
    "--min-agreement", metavar="SHARE", callback=_share, help="The least share of answers equal to the baseline's."
)
@click.option("--strict", is_flag=True, default=None, help="Demand that the whole 95% interval lies within the budget.")
@click.option(
    "--time-budget",
    default="10m",
    show_default=True,
    metavar="TIME",
    callback=_seconds,
    help="For searching and confirming, such as 90s, 10m or 1h.",
)
@click.option("--only", multiple=True, metavar="RECIPE", help="Try only this recipe, backend or glob. Repeatable.")
@click.option("--list", "list_only", is_flag=True, help="List the recipes for this machine, and start nothing.")
@click.option(
    "--output",
    type=click.Path(path_type=Path),
    help="A new or empty folder for the model to ship. Default: tuned/SPEC/RUN.",
)
@options.sets
@options.launcher
@options.results
def command(name: str, sets: Texts, launcher: str | None, list_only: bool, results: Path, **settings: Any) -> None:
    """Find the fastest way to run a spec's model within a quality budget, and write a folder to ship.

    It searches on one half of the spec's dataset and confirms on the other, against the first experiment. The exit
    code is 3 if nothing qualifies, 1 if the baseline or every candidate failed, 2 for a fault in the command or the
    spec, and 130 if interrupted.
    """
    treat_termination_as_interruption()
    spec, *others = load_specs(name, sets)
    if others:
        raise UserError(f"the `sweep` of {name} makes {len(others) + 1} specs, and tune takes one; choose with --set")
    if launcher:
        spec = with_launcher(spec, launcher)
    spec = with_budget(spec, **{key: settings.pop(key) for key in ("max_score_drop", "min_agreement", "strict")})
    settings["provenance"] = provenance_of([find_spec(name)])
    warn_of_idle_limits([spec])
    with terminal_progress() as progress:
        tuning = Tuning(spec, results, progress, **settings)
        if list_only:
            _list(tuning)
            return
        try:
            outcome = tuning.conduct()
        except KeyboardInterrupt:
            progress.note("what was built is cached, so the same command will get this far sooner")
            with suppress(OSError):
                update_leaderboard(results)
            raise
        progress.clear()
        print_outcome(Console(), outcome, results)
        if outcome.reports:
            progress.note(f"leaderboard: {update_leaderboard(results)}")
    sys.exit(_exit_code(outcome))


def _list(tuning: Tuning) -> None:
    for recipe in tuning.recipes:
        click.echo(plain(recipe.name))
    for name, reason in tuning.left_out.items():
        tuning.progress.note(f"{name} is left out: {reason}")


def _exit_code(outcome: Outcome) -> int:
    if outcome.shipped:
        return 0
    fates = {attempt.fate for attempt in outcome.attempts}
    crashed = outcome.reports[1:] and all(each.status not in ("ok", "interrupted") for each in outcome.reports[1:])
    return EXIT_FAILED if outcome.failure or crashed or (fates and fates <= {"failed", "left out"}) else EXIT_GATE
