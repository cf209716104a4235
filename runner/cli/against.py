"""What `runner compare --against` prints as it goes."""

from pathlib import Path
from typing import Any

from rich.console import Console

from runner.cli.options import Texts
from runner.cli.signals import treat_termination_as_interruption
from runner.cli.terminal import PlainLines
from runner.engine.provenance import parse_tags
from runner.regression.against import Against, Pair
from runner.results.checks import Check
from runner.results.compare import Limits
from runner.results.leaderboard import update_leaderboard
from runner.results.render.layout import say
from runner.results.render.summary import print_comparison


def measure_against(
    name: str, ref: str, limits: Limits, progress: PlainLines, *, results: Path, tags: Texts, **settings: Any
) -> tuple[list[Check], list[str]]:
    """Returns the checks, and what differs between the sides."""
    treat_termination_as_interruption()
    pairs: list[Pair] = []
    console = Console()

    def show(pair: Pair) -> None:
        pairs.append(pair)
        if pair.reports:
            progress.clear()
            print_comparison(console, pair.reports, results, advice=False)
            say(
                console,
                f"What differs from {ref}:" if pair.differences else f"No difference from {ref} was found.",
                "bold",
            )
            for difference in pair.differences:
                say(console, f"  {difference}")
            for caveat in pair.caveats:
                say(console, f"Warning: {caveat}", "yellow")

    Against(name, ref, results, progress, limits, tags=parse_tags(tags), **settings).conduct(show)
    progress.note(f"leaderboard: {update_leaderboard(results)}")
    return [check for pair in pairs for check in pair.checks], [line for pair in pairs for line in pair.notes]
