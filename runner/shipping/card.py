"""The card of an exported folder: what it holds, how to run it, and what was measured."""

from runner.results import wording
from runner.results.evidence import Evidence
from runner.results.render.markdown import escape, table
from runner.results.render.sections import no_speedup, short_name
from runner.results.report import Report
from runner.results.rows import Row, rows_of
from runner.shipping.paths import without_paths
from runner.shipping.replay import EXAMPLES, SCRIPT
from runner.shipping.requests import Assembled

_RUN = f"""```sh
pip install -r requirements.txt
python {SCRIPT} "an input"       # or one input on each line of stdin, as JSON
runner verify .                  # with evenbench: check the files, and replay {EXAMPLES}
```"""


def card(report: Report, assembled: Assembled, objection: str | None) -> str:
    rows, model = rows_of(report), short_name(report.model or "")
    made = ", ".join(filter(None, [report.backend, rows[0]["dtype"], rows[0]["quantization"]]))
    commit = f" at commit {report.environment.model_revision}" if report.environment.model_revision else ""
    parts = [
        f"# {escape(model)}: {escape(report.experiment)}",
        escape(f"{model}{commit}, for {report.task}, on {made}."),
    ]
    if objection:
        parts.append(f"**Not recommended:** it {escape(without_paths(objection))}.")
    parts += ["## Use", *([_RUN] if assembled.examples else []), *assembled.usage]
    if assembled.no_script:
        parts.append(escape(f"There is no script: {without_paths(assembled.no_script)}."))
    parts += [
        "## Measured",
        escape(f"On {report.environment.hardware}, {report.started_at:%Y-%m-%d}. Intervals are 95%."),
    ]
    if timed := [row for row in rows if row["latency_p50_ms"]]:
        headings = ["Shape", "Median (ms)", "Interval", f"Against {report.baseline}", "Interval", "Peak RAM (MB)"]
        parts.append(table(headings, map(_cells, timed)))
    parts.append(escape(_quality(report, rows[0])))
    if "dynamic" in (rows[0]["quantization"] or ""):
        parts.append(
            "Dynamic quantization scales each batch as a whole, so a few answers depend on how rows are batched."
        )
    if report.warnings:
        parts += ["## Warnings", "\n".join(f"- {escape(without_paths(each.message))}" for each in report.warnings)]
    return "\n\n".join(parts) + "\n"


def _cells(row: Row) -> list[str]:
    ends = [wording.figure(row[end]) for end in ("latency_p50_low_ms", "latency_p50_high_ms") if row[end]]
    speedup = wording.speedup_and_interval(row) if row["speedup"] else (no_speedup(row), "")
    ram = wording.figure(row["peak_ram_mb"]) if row["peak_ram_mb"] else ""
    return [wording.shape_name(row), wording.figure(row["latency_p50_ms"]), " to ".join(ends), *speedup, ram]


def _quality(report: Report, row: Row) -> str:
    if not report.quality:
        return "Its quality was not measured."
    score = f": {row['metric']} {wording.score(row)}" if row["score"] is not None else ""
    sentences = [f"On {report.quality.examples:,} examples of {short_name(report.dataset or '')}{score}."]
    if row["score_delta"] is not None:
        sentences.append(f"Against {report.baseline}: {Evidence.of(report).quality_phrase}.")
    if row["agreement"] is not None and row["agreement_low"] is not None:
        ends = f"{row['agreement_low']:.1%} to {row['agreement_high']:.1%}"
        sentences.append(f"{row['agreement']:.1%} of its answers equal those of {report.baseline} ({ends}).")
    return " ".join(sentences)
