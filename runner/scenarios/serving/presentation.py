"""How results under load are judged and shown. A median says little here: the limits and the failures decide."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from runner.core.files import digest_of_value
from runner.results import wording
from runner.results.advice import Advice, Candidate
from runner.results.checks import Check, Finding
from runner.results.columns import TIMES
from runner.results.evidence import Evidence
from runner.results.load import Figure, Percentiles
from runner.results.presentation import Presentation
from runner.results.report import Report, ShapeResult, config_table
from runner.results.rows import Row, rows_of
from runner.scenarios.serving import advice, phrases
from runner.scenarios.serving.table import print_batching, print_loads

# An unpaired capacity may fall by this much through the machine's mood alone; and by this much without a word.
_DRIFT, _NEGLIGIBLE = 0.25, 0.05
_OF_THE_LOADS = ("rate", "concurrency", "trace")


class ServingPresentation(Presentation):
    unnamed_phase = "serve"
    ships_model = True

    def cells(self, report: Report) -> Row:
        """Rows are ranked together only under the same limits and kind of traffic."""
        serving = config_table(report, "serving")
        terms = {key: value for key, value in serving.items() if key not in _OF_THE_LOADS}
        terms["trace"] = Path(serving.get("trace") or "").name
        return {"terms": digest_of_value(terms)[:12], "price": report.config.get("price_per_hour")}

    def shape_cells(self, shape: ShapeResult) -> Row:
        if not (found := shape.under_load):
            return {"under_load": None}
        cells = found.model_dump(include={"rate", "concurrency", "requests", "output_tokens_per_s"})
        cells["errors"], cells["under_load"] = (
            sum(found.errors.values()),
            found.model_copy(update={"request_samples": []}),
        )
        ttft, tpot = found.ttft or Percentiles(), found.tpot or Percentiles()
        cells |= {"ttft_p50_ms": ttft.p50_ms, "ttft_p90_ms": ttft.p90_ms, "ttft_p99_ms": ttft.p99_ms}
        cells |= {"tpot_p50_ms": tpot.p50_ms, "tpot_p99_ms": tpot.p99_ms}
        figures: dict[str, Figure | None] = {"goodput": found.goodput, "capacity": found.capacity}
        for name, figure in (
            figures | {"cost_per_million": found.cost_per_million, "error_rate": found.error_share}
        ).items():
            cells |= {f"{name}{end}": figure and getattr(figure, key) for end, key in _ENDS}
        invalid = TIMES | {f"{name}{end}" for name in TIMES for end, _ in _ENDS if f"{name}{end}" in cells}
        return cells | (dict.fromkeys(invalid - {"load_s"}) if found.is_invalid else {})

    def rank_by(self, row: Row) -> float | None:
        found = row.get("under_load")
        if found and found.kind in ("capacity", "concurrency"):
            return (row["price"] or 1) / row["goodput"] if row["goodput"] else math.inf
        return super().rank_by(row)

    def row_objection(self, row: Row) -> str | None:
        found = row["under_load"]
        return phrases.missing(row) if found and not found.likely_holds and not row["disturbance"] else None

    def print_table(self, console: Console, groups: Sequence[Sequence[Row]], name: Callable[[Row], Text]) -> bool:
        if is_timed := bool(groups[0][0]["load"]):
            print_loads(console, groups, name)
        return is_timed

    def print_details(self, console: Console, run: Sequence[Report]) -> None:
        print_batching(console, run)

    def choose(self, baseline: Candidate, candidates: Sequence[Candidate]) -> Advice:
        return advice.choose(baseline, candidates)

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        """No gate holds beside missed limits, nor beside failed requests that it has not allowed."""
        subject = evidence.spec, evidence.experiment
        for row in (row for row in evidence.rows if row["under_load"] and not row["disturbance"]):
            found, strict = row["under_load"], evidence.strict
            if found.holds == "pass" or "failed" not in found.why or "max_error_rate" not in evidence.limits:
                detail = found.why or "they hold"
                yield Check(*subject, f"limits at {row['load']}", found.holds, detail, found.likely_holds, strict)
            if row["errors"] and "max_error_rate" not in evidence.limits:
                detail = f"{row['errors']:,} of {row['requests']:,} failed; set gate.max_error_rate to accept some"
                yield Check(*subject, f"errors at {row['load']}", "fail", detail)

    def findings(self, old: Report, new: Report) -> Iterator[Finding]:
        after = {row["load"]: row for row in rows_of(new) if row["under_load"] and not row["disturbance"]}
        for before in (row for row in rows_of(old) if row["under_load"] and not row["disturbance"]):
            if not (row := after.get(before["load"])):
                continue
            if row["terms"] != before["terms"]:
                yield f"limits at {row['load']}", "unclear", "the runs had other limits or other traffic"
                continue
            if before["under_load"].likely_holds and not row["under_load"].likely_holds:
                yield f"limits at {row['load']}", row["under_load"].holds, f"it now {phrases.missing(row)}"
            elif row["error_rate"] > before["error_rate"]:
                is_sure = not before["errors"] or (row["error_rate_low"] or 0) > (before["error_rate_high"] or 1)
                detail = f"{row['error_rate']:.2%} of the requests failed, and {before['error_rate']:.2%} did before"
                yield f"errors at {row['load']}", "fail" if is_sure else "unclear", detail
            if before["capacity"] and row["capacity"] and not (before["speedup"] and row["speedup"]):
                yield f"{row['load']} (unpaired)", *_capacity_change(before, row)

    def chart_data(self, shape: ShapeResult) -> dict[str, Any]:
        found = shape.under_load
        if not found or found.is_invalid:
            return {}
        probes = [probe.model_dump() for probe in found.probes]
        return {"requests": found.request_samples, "probes": probes, "holds": found.likely_holds}


_ENDS = (("", "value"), ("_low", "low"), ("_high", "high"))


def _capacity_change(old: Row, new: Row) -> tuple[Any, str]:
    detail = f"{wording.figure(old['capacity'])} requests/s, now {wording.figure(new['capacity'])}"
    if old["hardware_id"] == new["hardware_id"] and new["capacity_high"] < (1 - _DRIFT) * old["capacity_low"]:
        return "fail", detail
    return "pass" if new["capacity"] >= (1 - _NEGLIGIBLE) * old["capacity"] else "unclear", detail
