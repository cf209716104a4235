"""A report as rows of the leaderboard, one per shape and phase, and the ways in which rows are grouped."""

import math
import re
import shlex
from collections.abc import Callable, Iterable
from datetime import UTC
from operator import itemgetter
from typing import Any, TypeVar

from runner.core.metrics import metric_of
from runner.core.records import Record
from runner.results.columns import AUDIO_UNIT, COLUMNS, INTERVALS, TIMES
from runner.results.identity import data_id, hardware_id
from runner.results.presentation import presentation_of
from runner.results.report import Phase, Report, ShapeResult, config_table
from runner.spec.timing import Timing

# By column, where None is "not measured". More keys say how to read it: `presentation` holds that of the report's
# scenario, `metric_traits` the Metric of its score, and `disturbance` what was seen, if its verdict is `disturbed`.
# Beside a speedup, `freedom` holds the degrees of freedom of its interval, and `precision` what was asked of it.
# `host_id` tells machines of the same hardware apart.
Row = dict[str, Any]
Item = TypeVar("Item")
Key = TypeVar("Key")

SHAPE = ("batch_size", "sequence_length", "new_tokens", "load")
CASE = (*SHAPE, "phase")  # What was timed.
# Where, on what data, by which clock, and on what further terms of its scenario.
SECTION = ("hardware", "hardware_id", "task", "data_id", "metric", "timer", "terms")
COMPARABLE = (*SECTION, *CASE)  # Rows are ranked together only if they agree in all of these.
_UNTIMED = ((None, Phase.model_construct()),)
_LATENCY = {column: column.removeprefix("latency_") for column in COLUMNS if column.startswith("latency_")}
_SCORE = ("score", "score_delta", *INTERVALS["score_delta"])


def rows_of(report: Report) -> list[Row]:
    common = dict.fromkeys((*COLUMNS, "terms")) | _finite(_common(report))
    own = presentation_of(report).shape_cells
    return [
        common | _shape(report, shape) | _finite(_phase(report, name, phase)) | own(shape) | _disturbance(shape)
        for shape in report.shapes or [ShapeResult(status=report.status, reason=report.reason)]
        for name, phase in shape.phases.items() or _UNTIMED
    ]


def cells_of(row: Row) -> dict[str, Any]:
    """The row's columns alone, to be written to a file."""
    return {name: row[name] for name in COLUMNS}


def without_disturbed_times(row: Row) -> Row:
    """For where a figure cannot be marked as disturbed."""
    return row | dict.fromkeys(TIMES) if row["disturbance"] else row


def signed_score(row: Row, column: str) -> float | None:
    """A score, or its change, with the sign that makes higher better. None if its metric has no known direction."""
    higher = row["metric_traits"].higher_is_better
    return None if row[column] is None or higher is None else row[column] if higher else -row[column]


def group_by(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """The items that share each key, in order of first appearance."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def grouped(rows: Iterable[Row], *columns: str) -> list[list[Row]]:
    """The rows that agree in these columns, in order of first appearance."""
    return list(group_by(rows, itemgetter(*columns)).values())


def _fields(record: Record | None, *names: str) -> Row:
    """Fields that fill the columns of the same names."""
    return {name: getattr(record, name) for name in names} if record else {}


def _finite(row: Row) -> Row:
    """NaN and infinity measure nothing, and a saved report holds them as empty too."""
    return {key: value for key, value in row.items() if type(value) is not float or math.isfinite(value)}


def _common(report: Report) -> Row:
    """What all rows of a report share."""
    quality, codes = report.quality, dict.fromkeys(notice.code for notice in report.warnings)
    runtime, origin = report.environment.runtime, report.provenance
    started = report.started_at if report.started_at.tzinfo else report.started_at.replace(tzinfo=UTC)
    return {
        **_fields(report, "spec", "run", "experiment", "baseline", "model", "task", "dataset"),
        **_fields(report, "backend", "load_s"),
        **_fields(report.environment, "model_revision", "hardware", "launcher", "device"),
        **_fields(runtime, "device", "dtype", "threads", "provider"),  # As read back.
        "quantization": report.quantization or (runtime.details.get("quantization") if runtime else None),
        **_fields(quality, "metric", "examples", "agreement", *INTERVALS["agreement"]),
        **_fields(None if "constant_values" in codes else quality, *_SCORE),  # 0.1.0 gave that correlation as 0.
        **_fields(report.artifact, "size_mb"),
        **presentation_of(report).cells(report),
        "artifact": report.artifact and report.artifact.path,
        "started_at": started.astimezone(UTC).isoformat(timespec="seconds"),
        "data_id": data_id(report),
        "hardware_id": hardware_id(report.environment),
        "warnings": " ".join(codes) or None,
        "commit": origin.commit and origin.commit + "-dirty" * bool(origin.dirty),
        "tags": " ".join(f"{key}={shlex.quote(value)}" for key, value in origin.tags.items()) or None,
        "host_id": origin.host_id,
        "presentation": presentation_of(report),
        "metric_traits": metric_of(quality.metric, quality.declared_metrics) if quality else metric_of(None),
    }


def _shape(report: Report, shape: ShapeResult) -> Row:
    # A failure that no shape accounts for must still show.
    outcome = report if all(other.status == "ok" for other in report.shapes) else shape
    reason = None if outcome.status == "ok" else outcome.reason or report.reason
    if reason and shape.reason:  # The row has its shape in other columns.
        reason = re.sub(r"^at (batch \d+|\d+ x [^:]+): ", "", reason)
    precision = shape.plan.precision if shape.plan else None
    return _fields(shape, *SHAPE) | {"precision": precision, "status": outcome.status, "reason": reason}


def _disturbance(shape: ShapeResult) -> Row:
    if not (shape.is_disturbed and shape.disturbance and shape.status == "ok"):
        return {"disturbance": None}
    no_speedup = dict.fromkeys(("speedup", *INTERVALS["speedup"], "wall_speedup", "perf_at_p"))
    return no_speedup | {"verdict": "disturbed", "disturbance": shape.disturbance.seen or "other work ran"}


def _phase(report: Report, name: str | None, phase: Phase) -> Row:
    costs = [cost for cost in (report.load_cost, phase.cost) if cost]
    row = {"phase": name} | _fields(phase, "throughput", "throughput_unit") | _fields(phase.cost, "energy_j")
    row["peak_ram_mb"] = _largest(cost.peak_ram_mb for cost in costs)
    # The driver's figure is the only one that all backends have, and it includes the allocator's.
    vram = (_largest((cost.vram_used_mb, cost.vram_reserved_mb, cost.vram_allocated_mb)) for cost in costs)
    row["peak_vram_mb"] = _largest(vram)
    if phase.throughput and phase.throughput_unit == AUDIO_UNIT:
        row["real_time_factor"] = 1 / phase.throughput
    if phase.latency:
        row |= {column: getattr(phase.latency, key) for column, key in _LATENCY.items()}
    if (speedup := phase.speedup) and report.experiment != report.baseline:
        figures = {"speedup": speedup.value, "speedup_low": speedup.low, "speedup_high": speedup.high}
        if all(0 < ratio < math.inf for ratio in figures.values()):
            row |= figures | {"verdict": speedup.verdict, "freedom": speedup.freedom or _launches(report) - 1}
    return row


def _launches(report: Report) -> int:
    """Its samples would tell, but they are not always loaded."""
    launches = config_table(report, "timing").get("launches")
    return launches if isinstance(launches, int) and launches > 1 else int(Timing.model_fields["launches"].default)


def _largest(figures: Iterable[float | None]) -> float | None:
    return max((figure for figure in figures if figure is not None), default=None)
