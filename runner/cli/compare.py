"""`runner compare`."""

import math
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource
from rich.console import Console

from runner.cli import EXIT_GATE, options
from runner.cli.checks import finish_checks
from runner.cli.terminal import terminal_progress
from runner.results.checks import Check
from runner.results.compare import Limits, compare_folders
from runner.results.render.layout import say
from runner.spec.gate import from_percent


def _share(_: click.Context, __: click.Parameter, text: str) -> float:
    """`5%` or `0.05`."""
    with suppress(ValueError):
        if 0 <= (value := float(from_percent(text))) < math.inf:
            if value >= 1 and "%" not in text:
                raise click.BadParameter(f"`{text}` could mean {value:g}% or {100 * value:g}%; add the % sign")
            return value
    raise click.BadParameter(f"`{text}` is no share; write one such as 5% or 0.05")


def _limit(default: float, text: str) -> dict[str, Any]:
    return {"default": f"{default:.0%}", "help": text, "metavar": "SHARE", "callback": _share, "show_default": True}


@click.command("compare")
@click.argument("first", metavar="OLD|SPEC")
@click.argument("new", type=options.EXISTING, required=False)
@click.option("--against", metavar="GIT_REF", help="Time SPEC at this commit and in the working tree, in turns.")
@click.option("--max-slowdown", **_limit(Limits.max_slowdown, "How much more time an experiment may take."))
@click.option("--max-drift", **_limit(Limits.max_drift, "For unpaired times: how much the machine may have slowed."))
@click.option("--max-score-drop", **_limit(Limits.max_score_drop, "Absolute for shares, relative for perplexity."))
@click.option("--strict", is_flag=True, help="Fail unclear checks too.")
@click.option("--junit", type=options.FILE, help="Write the checks here as JUnit XML.")
@click.option(
    "--requirements",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="With --against: the file that pins the libraries. Default: the nearest requirements.txt above SPEC.",
)
@options.sets
@options.only
@options.launcher
@options.results
@options.tags
def command(
    first: str, new: Path | None, against: str | None, strict: bool, junit: Path | None, **settings: Any
) -> None:
    """Check for regressions, and exit with 3 if there is one.

    With --against, SPEC is measured here as that commit has it and as the working tree has it. Without it, the stored
    run NEW is held against OLD. Each is a run's folder, or a results folder, which stands for the latest run of each
    of its specs.
    """
    limits = Limits(**{key: settings.pop(key) for key in ("max_slowdown", "max_drift", "max_score_drop")})
    if (new is None) == (against is None):
        raise click.UsageError("give two folders, OLD and NEW; or --against GIT_REF and one SPEC")
    notes: list[str] = []
    with terminal_progress() as progress:
        if new:
            checks = _stored(first, new, limits, settings)
        else:
            from runner.cli.against import measure_against

            checks, notes = measure_against(first, str(against), limits, progress, **settings)
        if not finish_checks(Console(), checks, strict=strict, junit=junit, notes=notes):
            sys.exit(EXIT_GATE)


def _stored(first: str, new: Path, limits: Limits, settings: dict[str, Any]) -> list[Check]:
    context = click.get_current_context()
    for option in (each for each in command.params if each.name in settings):
        if context.get_parameter_source(str(option.name)) != ParameterSource.DEFAULT:
            raise click.UsageError(f"{option.opts[0]} is for --against; stored runs are compared as they are")
    old = Path(str(options.EXISTING.convert(first, None, context)))
    return compare_folders(old, new, limits, partial(say, Console()))
