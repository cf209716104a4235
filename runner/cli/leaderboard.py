"""`runner leaderboard`."""

import logging
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from rich.console import Console

from runner.cli import options
from runner.cli.output import write_output
from runner.cli.terminal import terminal_progress
from runner.core.errors import UserError
from runner.results.anonymous import anonymous_copies
from runner.results.columns import COLUMNS, column_named
from runner.results.leaderboard import Merged, rebuild
from runner.results.remote import is_url, pull
from runner.results.render import FORMATS, SUFFIXES, Board, export
from runner.results.render.table import print_leaderboard
from runner.results.selection import Condition, select

log = logging.getLogger(__name__)


def _list_columns(context: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked:
        formatter = context.make_formatter()
        formatter.write_dl([(name, column.meaning) for name, column in COLUMNS.items()])
        click.echo(formatter.getvalue(), nl=False)
        context.exit()


def _paths_and_urls(context: click.Context, parameter: click.Parameter, texts: options.Texts) -> list[object]:
    return [text if is_url(text) else options.EXISTING.convert(text, parameter, context) for text in texts]


@click.command("leaderboard")
@click.argument("paths", nargs=-1, callback=_paths_and_urls)
@click.option(
    "--results",
    "folders",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A results folder, whose leaderboard.csv is rebuilt. Repeatable. Default, without PATHS: results.",
)
@click.option("--all", "history", is_flag=True, help="Show every run, not only each experiment's latest.")
@click.option("--where", multiple=True, metavar="CONDITION", help="Such as backend=onnx* or 'speedup>2'. Repeatable.")
@click.option("--sort", multiple=True, metavar="COLUMN", help="Best first. Repeat to break ties. Default: rank.")
@click.option("--reverse", is_flag=True, help="Worst first.")
@click.option(
    "--format",
    "format_name",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="Default: by the suffix of --output, else table.",
)
@options.output
@options.anonymous
@click.option("--measure", metavar="COLUMN", help="For github-action-benchmark. Default: latency_p50_ms.")
@click.option(
    "--columns", is_flag=True, is_eager=True, expose_value=False, callback=_list_columns, help="List the columns."
)
@terminal_progress()
def command(
    paths: list[Path | str],
    folders: tuple[Path, ...],
    where: options.Texts,
    sort: options.Texts,
    format_name: str | None,
    output: Path | None,
    measure: str | None,
    history: bool,
    reverse: bool,
    anonymous: bool,
) -> None:
    """Merge reports into a leaderboard.

    PATHS are further results folders, runs or reports, or URLs that `runner push` wrote to. They are only read.
    """
    conditions = [Condition.parse(text) for text in where]
    order = [column_named(name) for names in sort for name in names.split(",")]
    output = None if output == Path("-") else output
    format_name = format_name or SUFFIXES.get(output.suffix.lower() if output else "", "table")
    if measure and format_name != "github-action-benchmark":
        raise UserError("--measure is for --format github-action-benchmark; the other formats hold every measure")
    scratch = Path(click.get_current_context().with_resource(TemporaryDirectory()))
    local = [pull(each, scratch / str(place)) if isinstance(each, str) else each for place, each in enumerate(paths)]
    merged = _merge(folders or (() if paths else (Path("results"),)), tuple(local))
    if output and output.resolve() in {path.resolve() for path in merged.paths.values() if path.name == output.name}:
        raise UserError(f"{output} is a report; choose another --output")
    if anonymous:
        merged = Merged().read(anonymous_copies(merged.paths.values(), scratch / "anonymous"))
    rows = merged.rows()
    shown = select(rows, where=conditions, sort=order, history=history, reverse=reverse)
    board = Board(shown, rows, merged.paths, measure)
    if rows and not shown:
        log.warning("no row meets the conditions%s", "" if history else "; --all includes earlier runs")
    if output:
        write_output(output, export(board, format_name))
        click.echo(f"wrote {output}", err=True)
    elif format_name == "table" and sys.stdout.isatty():
        print_leaderboard(Console(), board)
    elif format_name == "html" and sys.stdout.isatty():
        raise UserError("the page is several MB; add --output report.html")
    else:
        click.echo(export(board, format_name).encode(), nl=False)


def _merge(folders: tuple[Path, ...], paths: tuple[Path, ...]) -> Merged:
    merged = Merged()
    for folder in filter(Path.is_dir, folders):
        merged.update(rebuild(folder, must_save=False))
    for path in paths:
        merged.read(path)
    if not merged.reports:
        fix = "`runner run SPEC` makes some, and --results names another folder"
        log.warning("there are no reports in %s; %s", ", ".join(map(str, (*folders, *paths))), fix)
    return merged
