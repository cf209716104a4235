"""The table for terminals. It fits 80 columns: an interval goes under its figure, and a long name above its row."""

import io
from collections.abc import Callable, Sequence

from rich.console import Console
from rich.text import Text

from runner.results import wording
from runner.results.render import Board
from runner.results.render.layout import line, print_table, say
from runner.results.render.sections import LEGEND, failure_lines, objection_lines, sections, subtitle, warning_lines
from runner.results.rows import Row

HEADING = "bold underline"
_VERDICT_STYLES = {"faster": "green", "slower": "red", "unclear": "yellow"}


def render(board: Board) -> str:
    text = io.StringIO()
    print_leaderboard(Console(file=text, width=80, force_jupyter=False, color_system=None), board)
    return text.getvalue()


def print_leaderboard(console: Console, board: Board) -> None:
    rows = board.rows
    for title, groups in sections(rows):
        say(console, title, "bold")
        print_measurements(console, groups, _ranked_name)
        console.print()
    for text in objection_lines(rows):
        say(console, f"Not ranked: {text}", "red")
    for text in failure_lines(rows):
        say(console, text, "red")
    for text in warning_lines(rows):
        say(console, text, "yellow")
    if any(row["rank"] for row in rows):
        say(console, LEGEND, "dim")


def _ranked_name(row: Row) -> Text:
    place = f"{row['rank'] or '-'}{'*' if row['pareto'] else ' '} "
    return cell(place + row["experiment"], " " * len(place) + subtitle(row))


def print_measurements(console: Console, groups: Sequence[Sequence[Row]], name: Callable[[Row], Text]) -> None:
    if not groups[0][0]["presentation"].print_table(console, groups, name):
        print_columns(console, groups, name)


def print_columns(console: Console, groups: Sequence[Sequence[Row]], name: Callable[[Row], Text]) -> None:
    """One table, with a heading for each group of rows of the same shape and phase."""
    rows = [row for group in groups for row in group]
    filled = {key for row in rows for key, value in row.items() if value is not None}
    columns = [(heading, shown) for needed, heading, shown in _COLUMNS if needed & filled]
    table: list[list[Text]] = []
    for group in groups:
        if table:
            table.append([])
        first, shape = group[0], wording.shape_name(group[0]) or "experiment"
        if first["new_tokens"] and first["phase"]:  # Too wide for the column of names, so each has a line.
            table.append([line(wording.size_name(first), HEADING)])
            shape = first["phase"]
        table.append([line(shape, HEADING), *(line(heading(group), HEADING) for heading, _ in columns)])
        table += [[name(row), *(shown(row) for _, shown in columns)] for row in group]
    print_table(console, table)


def cell(first: str, second: str = "", style: str = "") -> Text:
    return Text.assemble((wording.plain(first), style), (f"\n{wording.plain(second)}" if second else "", "dim"))


def _first(group: Sequence[Row], column: str) -> str | None:
    return next((row[column] for row in group if row[column]), None)


def _latency_heading(group: Sequence[Row]) -> str:
    return str(group[0]["presentation"].latency_label(group[0]["phase"]).terminal)


def _latency(row: Row) -> Text:
    if row["status"] != "ok":
        return cell(row["status"].replace("out_of_memory", "no memory"), style="red")
    return cell("" if row["latency_p50_ms"] is None else wording.duration(row["latency_p50_ms"]))


def _throughput(row: Row) -> Text:
    return cell("" if row["throughput"] is None or row["status"] != "ok" else wording.figure(row["throughput"]))


def speedup_cell(row: Row) -> Text:
    if row["disturbance"]:
        return cell("disturbed", "baseline" if row["experiment"] == row["baseline"] else "", "yellow")
    if row["speedup"] is None or row["status"] != "ok":
        return cell("baseline" if row["experiment"] == row["baseline"] else "", style="dim")
    return cell(*wording.speedup_and_interval(row), _VERDICT_STYLES.get(row["verdict"], ""))


def _score(row: Row) -> Text:
    if row["score"] is None:
        agreement = "" if row["agreement"] is None else f"{row['agreement']:.1%} agree"
        return cell("undefined", agreement) if row["metric"] else cell(agreement)
    change, interval = wording.change_and_interval(row)
    return cell(wording.score(row) + (f" ({change})" if change else ""), interval)


def _coverage(row: Row) -> Text:
    return cell(*wording.coverage_and_perf(row))


def _memory(row: Row) -> Text:
    ram, vram = row["peak_ram_mb"], row["peak_vram_mb"]
    return cell("" if ram is None else f"{ram:,.0f}", "" if vram is None else f"GPU {vram:,.0f}")


# The columns of which one must be filled, the heading of a group of rows, and the cell of a row.
_COLUMNS: list[tuple[set[str], Callable[[Sequence[Row]], str], Callable[[Row], Text]]] = [
    ({"latency_p50_ms", "reason"}, _latency_heading, _latency),
    ({"throughput"}, lambda group: _first(group, "throughput_unit") or "", _throughput),
    ({"verdict"}, lambda group: "speedup", speedup_cell),
    ({"metric", "score", "agreement"}, lambda group: (_first(group, "metric") or "answers")[:16], _score),
    ({"coverage"}, lambda group: "coverage", _coverage),
    ({"peak_ram_mb", "peak_vram_mb"}, lambda group: "RAM MB", _memory),
]
