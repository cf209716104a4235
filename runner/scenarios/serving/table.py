"""The tables of a run under load, for terminals."""

from collections.abc import Callable, Sequence
from functools import partial

from rich.console import Console
from rich.text import Text

from runner.results import wording
from runner.results.render import table
from runner.results.render.layout import line, print_table, say
from runner.results.report import Report
from runner.results.rows import Row, grouped

_STYLES = {"pass": "green", "fail": "red", "unclear": "yellow"}


def print_loads(console: Console, groups: Sequence[Sequence[Row]], name: Callable[[Row], Text]) -> None:
    """A table of each load, and one of what does not depend on the load."""
    rows = [row for group in groups for row in group]
    columns = [(heading, cell) for key, heading, cell in _COLUMNS if not key or any(row[key] for row in rows)]
    lines: list[list[Text]] = []
    for group in groups:
        lines += [[], [line(group[0]["load"], table.HEADING)]][not lines :]
        lines.append([line(""), *(line(heading, table.HEADING) for heading, _ in columns)])
        lines += [[name(row), *(cell(row) for _, cell in columns)] for row in group]
    print_table(console, lines)
    say(console, "Times are medians. Under each: p99 or p90, if there are enough requests.", "dim")
    untimed = dict.fromkeys(("load", "phase", "new_tokens", "latency_p50_ms", "throughput", "verdict", "reason"))
    each_once = [own[-1] | untimed for own in grouped(rows, "spec", "run", "experiment")]
    if any(row[key] is not None for row in each_once for key in ("metric", "agreement", "peak_ram_mb")):
        console.print()
        table.print_columns(console, [each_once], name)


def print_batching(console: Console, run: Sequence[Report]) -> None:
    for report in run:
        loads = [shape.under_load for shape in report.shapes if shape.under_load]
        if replayed := sum(each.replayed for each in loads):
            changed = sum(each.changed for each in loads)
            say(console, f"{report.experiment}: {changed} of {replayed} outputs under load differ from those alone.")
        if (alone := report.alone) and report.quality:
            scores = alone.score is not None and report.quality.score is not None
            score = f"; row by row its {report.quality.metric} is {alone.score:.4g}" if scores else ""
            changed_text = f"batches of {alone.together} changed {alone.changed:,} of {alone.examples:,} answers"
            say(console, f"{report.experiment}: {changed_text}{score}.")


def _times(measure: str, row: Row) -> Text:
    found = row["under_load"]
    if row["status"] != "ok" or not found:
        return table.cell(row["status"] if measure == "latency" else "", style="red")
    own = getattr(found, measure, None)
    times = {p: getattr(own, f"p{p}_ms") if own else row.get(f"{measure}_p{p}_ms") for p in (50, 90, 99)}
    if found.is_invalid or not times[50]:
        return table.cell("")
    tail = next((f"p{p} {wording.figure(ms)}" for p in (99, 90) if (ms := times[p])), "")
    return table.cell(wording.figure(times[50]), tail)


def _rate(row: Row) -> Text:
    found = row["under_load"]
    if not found or row["throughput"] is None:
        return table.cell("")
    if found.kind == "capacity":
        half = f"±{wording.figure(row['capacity_high'] - row['capacity'], 2)}" if row["capacity_high"] else ""
        return table.cell(wording.figure(row["capacity"]) if row["capacity"] else "", half)
    tokens = f"{wording.figure(row['output_tokens_per_s'])} tok" if row["output_tokens_per_s"] else ""
    return table.cell(wording.figure(row["throughput"]), tokens)


def _limits(row: Row) -> Text:
    if not (found := row["under_load"]) or row["disturbance"]:
        return table.cell("invalid" if found and found.is_invalid else "", style="red")
    words = {"pass": "held", "fail": "overload" if found.overloaded else "missed"}
    unclear = "likely" if found.likely_holds else "unknown" if found.kind == "capacity" else "unlikely"
    failed = f"{row['errors']:,} failed" if row["errors"] else ""
    return table.cell(words.get(found.holds, unclear), failed, _STYLES[found.holds])


def _cost(row: Row) -> Text:
    return table.cell(wording.figure(row["cost_per_million"]) if row["cost_per_million"] else "")


# The column that must be filled, the heading, and the cell of a row.
_COLUMNS: list[tuple[str | None, str, Callable[[Row], Text]]] = [
    ("ttft_p50_ms", "TTFT ms", partial(_times, "ttft")),
    ("tpot_p50_ms", "TPOT ms", partial(_times, "tpot")),
    (None, "whole ms", partial(_times, "latency")),
    (None, "per s", _rate),
    ("verdict", "speedup", table.speedup_cell),
    (None, "limits", _limits),
    ("cost_per_million", "cost/M", _cost),
]
