"""What the HTML page shows beyond its table. This needs whole reports, so only the newest ones are opened."""

import math
import re
from operator import itemgetter
from typing import Any

from runner.results import disturbed, wording
from runner.results.advice import advise
from runner.results.render import Board
from runner.results.render.sections import short_name, title
from runner.results.report import Report, ShapeResult
from runner.results.rows import CASE, COMPARABLE, SECTION, SHAPE, Row, group_by, grouped, without_disturbed_times
from runner.results.store import load_report

MAX_SAMPLES = 200  # Per distribution: evenly spaced quantiles, which keep its shape and both extremes.
_POINT = (
    "run", "started_at", "latency_p50_ms", "latency_p50_low_ms", "latency_p50_high_ms", "throughput", "throughput_unit",
    "speedup", "speedup_low", "speedup_high", "score", "score_delta", "score_delta_low", "score_delta_high",
    "peak_ram_mb", "pareto", "objection", "verdict",
)  # fmt: skip
_series_of = itemgetter("spec", "experiment", *COMPARABLE)  # What the history chart shows in one colour.
# A line joins only those of its points that agree in these.
_line_of = itemgetter("model", "model_revision", "host_id", "baseline")


def views_of(board: Board) -> list[dict[str, Any]]:
    """A view for each hardware, task and data, the most recent first."""
    newest_first = sorted(board.history, key=itemgetter("started_at"), reverse=True)
    starts = {row["run"]: row["started_at"] for row in newest_first}  # One for each run, so that its points line up.
    finished = (row | {"started_at": starts[row["run"]]} for row in board.history if row["status"] == "ok")
    history = group_by(map(without_disturbed_times, finished), _series_of)
    sections = grouped((row for row in _newest(board.rows) if row["status"] == "ok"), *SECTION)
    sections.sort(key=lambda rows: max(row["run"] for row in rows), reverse=True)
    return [_view(board, rows, history) for rows in sections]


def details_of(board: Board) -> list[dict[str, Any]]:
    """For each experiment: its name, its report, and the facts of its environment."""
    details: list[dict[str, Any]] = []
    for row, *_ in grouped(_newest(board.rows), "spec", "run", "experiment"):
        report = board.report(row)
        report.shapes, report.operators = [], None  # Their samples would fill the memory.
        details.append({"name": f"{report.spec} / {report.experiment}", "report": report, "facts": _facts(report, row)})
    return sorted(details, key=lambda each: (each["report"].spec, each["report"].run, each["report"].position))


def _newest(rows: list[Row]) -> list[Row]:
    newest = []
    for runs in grouped(rows, "spec", "experiment", "hardware_id"):
        last = max(row["run"] for row in runs)
        newest += [row for row in runs if row["run"] == last]
    return newest


def _view(board: Board, rows: list[Row], history: dict[Any, list[Row]]) -> dict[str, Any]:
    several, metric = len({row["spec"] for row in rows}) > 1, rows[0]["metric_traits"]

    def point(row: Row) -> dict[str, Any]:
        report = board.report(row)
        own = [row["presentation"].chart_data(shape) for shape in _shapes(report, row)]
        usual = {key: row[key] for key in _POINT} | (own[0] if own else {})
        return usual | {
            "label": f"{row['spec']}/{row['experiment']}" if several else row["experiment"],
            "baseline": row["baseline"],
            "speedup_text": wording.speedup_and_interval(row)[0] if row["speedup"] else None,
            "too_noisy": bool(row["speedup"]) and wording.ratio_is_too_wide(row["speedup_low"], row["speedup_high"]),
            "summary": _summary(row),
            "samples": _samples(report, row),
            "history": [
                [{key: old[key] for key in _POINT} | _origin(old) for old in line]
                for line in group_by(history[_series_of(row)], _line_of).values()
            ],
        }

    cases = sorted(grouped(rows, *CASE), key=lambda case: _size(case[0]))
    return {
        "title": title(rows[0]),
        "models": list(dict.fromkeys(short_name(row["model"]) for row in rows if row["model"])),
        "metric": rows[0]["metric"]
        and {"name": metric.name, "share": metric.is_absolute, "higher": metric.higher_is_better},
        "advice": [_advice(board, own[0]["spec"], max(row["run"] for row in own)) for own in grouped(rows, "spec")],
        "cases": [_case(case[0]) | {"points": [point(row) for row in case]} for case in cases],
    }


def short_commit(row: Row) -> str:
    return re.sub(r"(?<=^.{7})[0-9a-f]+", "", row["commit"] or "")


def _origin(row: Row) -> dict[str, Any]:
    about = [short_name(row["model"] or ""), row["tags"], row["host_id"] and f"machine {row['host_id'][:6]}"]
    return {"commit": short_commit(row), "about": list(filter(None, about))}


def _case(row: Row) -> dict[str, Any]:
    """The page opens on the whole step, of which other phases are parts."""
    names = {"name": wording.shape_name(row) or "not timed", "shape": wording.size_name(row), "phase": row["phase"]}
    names["request_size"] = row["load"] and f"{row['sequence_length']} {row['new_tokens']}"
    return names | {"is_whole_step": bool(row["phase"] and row["phase"] == row["presentation"].whole_step)}


def _size(row: Row) -> tuple[bool, bool, int]:
    length = row["sequence_length"]
    tokens = (row["batch_size"] or 0) * ((length if isinstance(length, int) else 1) + (row["new_tokens"] or 0))
    return row["phase"] is None, length == "dataset", tokens


def _summary(row: Row) -> list[str]:
    lines = [
        row["latency_p50_ms"] is not None and f"median {wording.duration(row['latency_p50_ms'])}",
        row["speedup"] is not None and wording.speedup_phrase(row),
        row["disturbance"] and disturbed.phrase(row),
        row["score"] is not None and f"score {wording.score(row)}",
        wording.quality_phrase(row),
        row["peak_ram_mb"] is not None and f"{row['peak_ram_mb']:,.0f} MB of RAM",
        row["objection"] and f"not ranked: {row['decision']}",
    ]
    return [line for line in lines if line]


def _shapes(report: Report, row: Row) -> list[ShapeResult]:
    return [shape for shape in report.shapes if all(getattr(shape, key) == row[key] for key in SHAPE)]


def _samples(report: Report, row: Row) -> list[float]:
    phases = (shape.phases[row["phase"]] for shape in _shapes(report, row) if row["phase"] in shape.phases)
    times = sorted(
        ms for phase in phases for launch in phase.samples for turn in launch for ms in turn if 0 < ms < math.inf
    )
    if len(times) > MAX_SAMPLES:
        times = [times[round(place * (len(times) - 1) / (MAX_SAMPLES - 1))] for place in range(MAX_SAMPLES)]
    return [float(f"{ms:.5g}") for ms in times]


def _advice(board: Board, spec: str, run: str) -> dict[str, Any]:
    """On the whole run, whatever a filter hides of it."""
    reports = [load_report(path, samples=False) for key, path in board.paths.items() if key[:2] == (spec, run)]
    advice = advise(sorted(reports, key=lambda report: report.position))
    return {"spec": spec, "run": run, "headline": advice.headline, "notes": advice.notes}


def _facts(report: Report, row: Row) -> dict[str, str]:
    environment = report.environment
    facts = {
        "Run": report.run,
        "Commit": row["commit"],
        "Tags": row["tags"],
        "Status": report.status,
        "Model": report.model,
        "Revision": environment.model_revision,
        "Dataset": report.dataset,
        "Artifact": row["artifact"],
        "Hardware": environment.hardware,
        "Device": row["device"],
        "Provider": row["provider"],
        "Type": row["dtype"],
        "Quantization": report.quantization,
        "Threads": row["threads"],
        "CPU": environment.cpu,
        "CPU flags": " ".join(environment.cpu_flags),
        "Platform": environment.platform,
        "Launcher": environment.launcher,
        "Image": environment.image_id,
        "Versions": ", ".join(map(" ".join, {"evenbench": environment.runner_version, **environment.versions}.items())),
    }
    return {name: str(value) for name, value in facts.items() if value}
