"""One self-contained page. It loads nothing from the network, and its policy forbids that."""

import json
import re
from collections.abc import Callable
from importlib.metadata import PackageNotFoundError, files
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from runner import __version__
from runner.core.errors import UserError
from runner.results import wording
from runner.results.columns import COLUMNS
from runner.results.render import Board
from runner.results.render.sections import failure_lines, no_speedup, objection_lines, short_name
from runner.results.render.views import details_of, short_commit, views_of
from runner.results.rows import Row

_PAGE = Path(__file__).parent / "page"
STYLE = _PAGE / "page.css"
Cell = Callable[[Row], tuple[str, str]]  # Gives a cell's text, and the small print under it.
# The table's columns: the heading, and how a value is shown where `_cell` does not say.
_TABLE: dict[str, tuple[str, Cell | None]] = {
    "rank": ("Rank", None),
    "experiment": ("Experiment", lambda row: (row["experiment"], row["spec"])),
    "model": ("Model", lambda row: (short_name(row["model"]), "")),
    "phase": ("Shape", None),
    "latency_p50_ms": ("Median", None),
    "latency_p90_ms": ("p90", None),
    "throughput": ("Throughput", lambda row: (wording.figure(row["throughput"]), row["throughput_unit"] or "")),
    "real_time_factor": ("Real-time factor", lambda row: (wording.figure(row["real_time_factor"]), "")),
    "speedup": ("Speedup", wording.speedup_and_interval),
    "ttft_p50_ms": ("First token", None),
    "tpot_p50_ms": ("Per token", None),
    "goodput": ("Goodput", lambda row: (wording.figure(row["goodput"]), "requests/s")),
    "capacity": ("Capacity", lambda row: (wording.figure(row["capacity"]), "requests/s")),
    "errors": ("Failed", lambda row: (f"{row['errors']:,}", f"of {row['requests']:,}")),
    "cost_per_million": ("Cost of a million", lambda row: (wording.figure(row["cost_per_million"]), "")),
    "timer": ("Timer", lambda row: (row["timer"].replace("_", " "), "")),
    "wall_speedup": ("With launch overhead", lambda row: (f"{wording.figure(row['wall_speedup'])}x", "")),
    "score": ("Score", lambda row: (wording.score(row), row["metric"])),
    "score_delta": ("Change", lambda row: wording.change_and_interval(row, long=True)),
    "agreement": ("Agreement", lambda row: (f"{row['agreement']:.1%}", "")),
    "coverage": ("Coverage", wording.coverage_and_perf),
    "gb_per_s": ("Traffic", None),
    "gflop_per_s": ("Arithmetic", None),
    "peak_ram_mb": ("RAM", None),
    "peak_vram_mb": ("GPU memory", None),
    "energy_j": ("Energy", None),
    "size_mb": ("Size", None),
    "load_s": ("Load", None),
    "hardware": ("Hardware and data", lambda row: (row["hardware"], short_name(row["dataset"] or ""))),
    "started_at": (
        "Started (UTC)",
        lambda row: (row["started_at"][:10], f"{row['started_at'][11:19]} {short_commit(row)}".strip()),
    ),
}


def render(board: Board) -> str:
    views = views_of(board)
    shown = [COLUMNS[name] for name in _TABLE if _is_telling(name, board.rows)]
    own_scripts = [(_PAGE / name).read_text(encoding="utf-8") for name in ("charts.js", "loads.js", "page.js")]
    templates = Environment(
        loader=FileSystemLoader(_PAGE), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return templates.get_template("page.html").render(
        version=__version__,
        specs=list(dict.fromkeys(row["spec"] for row in board.rows)),
        views=views,
        failures=failure_lines(board.rows),
        objections=objection_lines(board.rows),
        columns=shown,
        headings={name: heading for name, (heading, _) in _TABLE.items()},
        table=[(row, [(row[column.name], *_cell(row, column.name)) for column in shown]) for row in board.rows],
        details=details_of(board),
        licence=_plotly_file("LICENSE.txt"),
        data=Markup(json.dumps(views, allow_nan=False).replace("<", "\\u003c")),
        style=Markup(STYLE.read_text(encoding="utf-8")),
        scripts=[_inlined(script) for script in (_plotly_file("plotly.min.js"), *own_scripts)],
    )


def _is_telling(name: str, rows: list[Row]) -> bool:
    if name == "hardware":  # The page's heading names it, and the model, where all rows share them.
        return len({(row["hardware_id"], row["data_id"]) for row in rows if row["status"] == "ok"}) > 1
    if name == "model":
        return len({row["model"] for row in rows}) > 1
    return name == "rank" or any(row["verdict" if name == "speedup" else name] is not None for row in rows)


def _plotly_file(name: str) -> str:
    """Found through the package's record, as importing plotly is slow."""
    try:
        return next(file for file in files("plotly") or () if file.name == name).read_text(encoding="utf-8")
    except (PackageNotFoundError, StopIteration):
        raise UserError("the page needs plotly for its charts; run `pip install --upgrade plotly`") from None


def _inlined(script: str) -> Markup:
    """The two sequences that could end a script element can only stand in its strings, where an escape is the same."""
    return Markup(re.sub(r"<(?=/script|!--)", r"\\x3C", script, flags=re.IGNORECASE))


def _cell(row: Row, name: str) -> tuple[str, str]:
    if name == "rank":
        why = row["decision"] if row["objection"] else "" if row["status"] == "ok" else row["status"]
        return f"{row['rank'] or ''}{' ★' if row['pareto'] else ''}", why
    if name == "phase":
        return wording.shape_name(row), ""
    if row[name] is None:
        return no_speedup(row) if name == "speedup" else "", ""
    _, cell = _TABLE[name]
    return cell(row) if cell else (f"{wording.figure(row[name])} {COLUMNS[name].unit}", "")
