"""A report as one flat table of figures, each with its unit in its key."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runner.core.records import Cost
from runner.results.columns import COLUMNS
from runner.results.presentation import Presentation, presentation_of

if TYPE_CHECKING:
    from runner.results.report import Phase, Report, ShapeResult

Figures = dict[str, float | str | None]


def flatten(report: Report) -> Figures:
    figures: Figures = {"status": report.status, "load.time(s)": report.load_s}
    figures |= _within("load", _cost(report.load_cost))
    figures["artifact.size(MB)"] = report.artifact.size_mb if report.artifact else None
    if quality := report.quality:
        paired = quality.model_dump(include={"score_delta", "score_delta_low", "score_delta_high", "agreement"})
        main = {"metric": quality.metric, "score": quality.score, "examples": quality.examples}
        figures |= _within("quality", {**quality.metrics, **quality.against_baseline, **paired, **main})
    for shape in report.shapes:
        own = _shape(shape, presentation_of(report))
        figures |= _within(_name(shape), own) if len(report.shapes) > 1 else own
    return figures


def describe(report: Report) -> str:
    """A heading, a line for each figure that was measured, and the warnings."""
    measured = {key: value for key, value in flatten(report).items() if value is not None and key != "status"}
    width = max(map(len, measured), default=0)
    where = ", ".join(filter(None, [report.model, report.backend, report.environment.hardware]))
    shape = f" at {_name(report.shapes[0])}" if len(report.shapes) == 1 and report.shapes[0].batch_size else ""
    shape = "" if (report.reason or "").startswith("at ") else shape  # The reason names it.
    is_disturbed = report.status == "ok" and any(each.is_disturbed for each in report.shapes)
    status = "ok, but disturbed" if is_disturbed else report.status
    return "\n".join(
        [
            f"{report.experiment}{shape}: {status}" + (f": {report.reason}" if report.reason else ""),
            where,
            *(f"  {key:<{width}}  {_show(value)}" for key, value in measured.items()),
            *(f"warning: {notice.message} {notice.remedy}" for notice in report.warnings),
        ]
    )


def _shape(shape: ShapeResult, presentation: Presentation) -> Figures:
    figures: Figures = {"first_call(ms)": shape.first_call_ms, "tokenization(ms)": shape.tokenization_ms}
    for name, phase in shape.phases.items():
        figures |= _within(name, _phase(phase) | ({"verdict": "disturbed"} if shape.is_disturbed else {}))
    for name, phase in shape.phases.items():
        if phase.latency and (key := presentation.latency_label(name).flat_key):
            figures[key] = phase.latency.p50_ms
    return figures | {key: value for key, value in presentation.shape_cells(shape).items() if key in COLUMNS}


def _phase(phase: Phase) -> Figures:
    figures: Figures = {}
    for name, latency in (("latency", phase.latency), ("token_latency", phase.token_latency)):
        if latency:
            figures |= {f"{name}_{kind}(ms)": getattr(latency, f"{kind}_ms") for kind in ("mean", "p50", "p90", "p99")}
    if phase.throughput_unit:
        figures[f"throughput({phase.throughput_unit})"] = phase.throughput
    if speedup := phase.speedup:
        figures |= {"speedup": speedup.value, "speedup_low": speedup.low, "speedup_high": speedup.high}
        figures["verdict"] = speedup.verdict
    return figures | _cost(phase.cost)


def _cost(cost: Cost | None) -> Figures:
    cost = cost or Cost()
    return {
        "peak_ram(MB)": cost.peak_ram_mb,
        "max_memory_allocated(MB)": cost.vram_allocated_mb,
        "max_memory_reserved(MB)": cost.vram_reserved_mb,
        "max_memory_used(MB)": cost.vram_used_mb,
        "energy(J)": cost.energy_j,
    }


def _within(prefix: str, figures: Figures) -> Figures:
    return {f"{prefix}.{key}": value for key, value in figures.items()}


def _name(shape: ShapeResult) -> str:
    if shape.load:
        return shape.load
    size = "x".join(str(size) for size in (shape.batch_size, shape.sequence_length) if size)
    return f"{size}+{shape.new_tokens}" if shape.new_tokens else size


def _show(value: float | str) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.4g}" if abs(value) < 1000 else f"{value:.0f}"
