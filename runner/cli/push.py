"""`runner push`."""

from pathlib import Path
from tempfile import TemporaryDirectory

import click

from runner.cli import options
from runner.cli.output import echo
from runner.cli.terminal import terminal_progress
from runner.results.anonymous import anonymous_copies
from runner.results.remote import push


@click.command("push")
@click.argument("url")
@click.argument("paths", nargs=-1, type=options.EXISTING)
@options.anonymous
@terminal_progress()
def command(url: str, paths: tuple[Path, ...], anonymous: bool) -> None:
    """Copy finished reports to URL, from which `runner leaderboard URL` merges them.

    URL is hf://datasets/OWNER/NAME, any other that fsspec knows, or a folder. A new Hub dataset is private. PATHS are
    results folders, runs or reports; by default, results.
    """
    locations = list(paths) or [Path("results")]
    with TemporaryDirectory() as folder:
        count = push([anonymous_copies(locations, Path(folder))] if anonymous else locations, url)
    echo(f"pushed {count} report(s)")
