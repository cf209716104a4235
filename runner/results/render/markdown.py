"""GitHub-flavoured Markdown."""

import re
from collections.abc import Iterable, Sequence

from runner.results import wording
from runner.results.render import Board
from runner.results.render.sections import (
    LEGEND,
    failure_lines,
    no_speedup,
    objection_lines,
    sections,
    subtitle,
    warning_lines,
)
from runner.results.rows import Row

# Markup, HTML, maths, emoji, mentions and bare links. An underscore inside a word is none of these.
_SPECIAL = re.compile(r"[\\`*\[\]<>|&~#$!@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.|^[-+=]|(?<=^\d)[.)](?= )")


def render(board: Board) -> str:
    return "\n\n".join(["# Leaderboard", *blocks(board.rows), escape(LEGEND)]) + "\n"


def blocks(rows: list[Row]) -> list[str]:
    """A table for each group of comparable rows, then the objections, failures and warnings."""
    parts = []
    for title, groups in sections(rows):
        parts.append(f"### {escape(title)}")
        for group in groups:
            if shape := wording.shape_name(group[0]):
                parts.append(f"**{escape(shape)}**")
            parts.append(table(*filled_cells(group)))
    notes = {"Not ranked": objection_lines(rows), "Failures": failure_lines(rows), "Warnings": warning_lines(rows)}
    for heading, lines in notes.items():
        if items := "\n".join(f"- {escape(line)}" for line in lines):
            parts += [f"### {heading}", items]
    return parts


def filled_cells(rows: list[Row]) -> tuple[list[str], list[list[str]]]:
    """The headings of the columns that any of the rows fills, and their cells."""
    cells = [_cells(row) for row in rows]
    filled = [heading for heading in cells[0] if any(row[heading] for row in cells)]
    return filled, [[row[heading] for heading in filled] for row in cells]


def escape(text: str) -> str:
    return _SPECIAL.sub(lambda match: f"\\{match[0]}", wording.plain(text).strip())


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [map(escape, headings), ["---"] * len(headings), *(map(escape, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cells(row: Row) -> dict[str, str]:
    def shown(column: str, template: str) -> str:
        return "" if row[column] is None else template.format(wording.figure(row[column]), **row)

    speedup = "{} ({})".format(*wording.speedup_and_interval(row)) if row["speedup"] else no_speedup(row)
    return {
        "Rank": f"{row['rank'] or ''}{'*' if row['pareto'] else ''}",
        "Experiment": row["experiment"],
        "Spec": subtitle(row),
        row["presentation"].latency_label(row["phase"]).markdown: shown("latency_p50_ms", "{} ms"),
        "Throughput": shown("throughput", "{} {throughput_unit}"),
        "Speedup": speedup,
        "First token": shown("ttft_p50_ms", "{} ms"),
        "Per token": shown("tpot_p50_ms", "{} ms"),
        "Goodput": shown("goodput", "{}/s"),
        "Capacity": shown("capacity", "{}/s"),
        "Failed": f"{row['errors']:,} of {row['requests']:,}" if row["errors"] else "",
        "Cost of a million": shown("cost_per_million", "{}"),
        "With launch overhead": shown("wall_speedup", "{}x"),
        "Score": "" if row["score"] is None else wording.score(row),
        "Change": wording.quality_phrase(row) or "",
        "Coverage": ", ".join(filter(None, wording.coverage_and_perf(row))),
        "GB/s": shown("gb_per_s", "{}"),
        "GFLOP/s": shown("gflop_per_s", "{}"),
        "RAM": shown("peak_ram_mb", "{} MB"),
        "GPU memory": shown("peak_vram_mb", "{} MB"),
    }
