"""What a run ends with: the comparison, what to ship, and the warnings."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rich.console import Console

from runner.core.errors import UserError
from runner.results import wording
from runner.results.advice import advise
from runner.results.presentation import presentation_of
from runner.results.render.data_summary import describe_data
from runner.results.render.layout import as_text, line, say, say_path
from runner.results.render.sections import short_name
from runner.results.render.table import print_measurements
from runner.results.report import Report
from runner.results.rows import CASE, SHAPE, Row, group_by, grouped, rows_of
from runner.results.store import load_report, report_path

MAX_WARNINGS_ALIKE = 2
_ASKED_FOR = "random_weights"  # The spec chose this, so it is told with the model, and has no remedy.
# These differ only in their figure, so the worst speaks for all. The factor puts it first.
_WORST_FIRST = {"few_samples": 1, "busy_machine": -1, "gpu_shared": -1, "waiting_for_cpu": -1}


def comparison_text(reports: Sequence[Report], results: Path | None) -> str:
    """What `print_comparison` prints, without colour and 80 columns wide."""
    return as_text(lambda console: print_comparison(console, reports, results))


def print_comparison(console: Console, reports: Sequence[Report], results: Path | None, *, advice: bool = True) -> None:
    """Without `results` no file was kept, so none is named."""
    in_order = sorted(reports, key=lambda report: report.position)
    for run in group_by(in_order, lambda report: (report.spec, report.run)).values():
        rows = [row for report in run for row in rows_of(report)]
        console.print()
        _print_subject(console, run, rows)
        _print_table(console, rows)
        console.print()
        _print_remarks(console, run, results)
        presentation_of(run[0]).print_details(console, run)
        for report in run:
            _print_failures(console, report, results)
        if advice:
            _print_advice(console, run, results)
        _print_warnings(console, run)


def _print_subject(console: Console, run: list[Report], rows: list[Row]) -> None:
    """The model, the data and the hardware."""
    presentation = presentation_of(run[0])
    subject = run[0].model or presentation.workload(run[0]) or ""
    say(console, ": ".join(filter(None, [run[0].spec, short_name(str(subject))])), "bold")
    if presentation.scores_examples and (scored := next((row for row in rows if row["examples"]), None)):
        say(console, f"Scored on {scored['examples']:,} examples of {short_name(scored['dataset'] or 'the dataset')}")
    readings = group_by(run, lambda report: tuple(describe_data(report.quality.method) if report.quality else ()))
    readings.pop((), None)
    for reading, readers in readings.items():
        if len(readings) > 1:  # The experiments did not all read the data alike.
            say(console, f"For {', '.join(report.experiment for report in readers)}:")
        for text in reading:
            say(console, f"  {text}")
    if machines := " and ".join(dict.fromkeys(row["hardware"] for row in rows if row["hardware"])):
        say(console, f"Measured on {machines}")
    if any(notice.code == _ASKED_FOR for report in run for notice in report.warnings):
        say(console, "The weights are random (no_weights = true): this measures speed and memory only")


def _print_table(console: Console, rows: list[Row]) -> None:
    groups = [list(_rows_at(case[0], rows)) for case in grouped((row for row in rows if row["phase"]), *CASE)]
    if not groups and any(row["examples"] for row in rows):
        groups = [[own[0] for own in grouped(rows, "experiment")]]
    if not groups:
        return
    console.print()
    print_measurements(console, groups, lambda row: line(row["experiment"]))
    if any(row["speedup"] is not None or row["score_delta"] is not None for row in rows):
        if any(row["latency_p50_ms"] and not row["load"] for row in rows):
            say(console, "Latency is the median, and rates follow the mean.", "dim")
        say(console, "Under a speedup or a change of score: its 95% interval.", "dim")


def _rows_at(case: Row, rows: list[Row]) -> Iterator[Row]:
    """The rows of one shape and phase. An experiment that has no timings there still has its line."""
    for row in rows:
        same_shape = all(row[key] == case[key] for key in SHAPE)
        if (same_shape and row["phase"] in (case["phase"], None)) or not (
            row["phase"] or row["batch_size"] or row["load"]
        ):
            yield row | {key: case[key] for key in CASE}


def _print_remarks(console: Console, run: list[Report], results: Path | None) -> None:
    """What the table leaves out: the time to tokenize, how much was quantized, and the changed answers."""
    tokenizing: dict[tuple[str, int | None], float] = {}  # Experiments of one model share its tokenizer.
    for report in run:
        for shape in report.shapes:
            if shape.tokenization_ms is not None:
                tokenizing.setdefault((short_name(report.model or ""), shape.batch_size), shape.tokenization_ms)
    for (model, batch_size), ms in tokenizing.items():
        say(console, f"Tokenizing a batch of {batch_size} for {model} takes a further {wording.figure(ms)} ms.")
    heard = (row for report in run for row in rows_of(report) if row["real_time_factor"] and not row["disturbance"])
    for rows in grouped(heard, *SHAPE):
        factors = ", ".join(f"{row['experiment']} {wording.figure(row['real_time_factor'])}" for row in rows)
        say(console, f"Real-time factor at {wording.size_name(rows[0])}: {factors}.")
    for report in run:
        if report.artifact and (share := report.artifact.details.get("quantized_share")) is not None:
            # Rounding must not turn a little into none, or most into all.
            figure = "under 1%" if 0 < share < 0.01 else "over 99%" if 0.99 < share < 1 else f"{share:.0%}"
            say(console, f"{report.experiment}: {figure} of the model's multiply-adds are quantized.")
    for report in run:
        if (quality := report.quality) and quality.changed and quality.changed_file:
            outcomes = "" if quality.lost is None else f" ({quality.gained:,} gained, {quality.lost:,} lost)"
            label = f"{report.experiment} changed {quality.changed:,} of the answers{outcomes}"
            if results:
                say_path(console, label, report_path(results, report).parent / quality.changed_file)
            else:
                say(console, f"{label}.")
        if quality and (mixed := quality.against_baseline.get("score_on_baseline_index")) is not None:
            scores = f"{mixed:.1%}, and on its own {quality.score or 0:.1%}"
            say(console, f"{report.experiment}: on the index of {report.baseline}, its {quality.metric} is {scores}.")
        if quality and (place := quality.against_baseline.get("characters_until_departure")) is not None:
            share = wording.figure(100 * quality.against_baseline["departed"])
            words = f"{share}% of its outputs depart from the baseline's, on average after {place:,.0f} characters."
            say(console, f"{report.experiment}: {words}")


def _print_failures(console: Console, report: Report, results: Path | None) -> None:
    failed = grouped((row for row in rows_of(report) if row["status"] != "ok"), "status", "reason")
    for rows in failed:
        shapes = dict.fromkeys(wording.size_name(row) for row in rows)
        where = f" at {', '.join(shapes)}" if len(shapes) < len(report.shapes) else ""
        reason = f": {rows[0]['reason']}" if rows[0]["reason"] else ""
        first, *log_lines = reason.splitlines() or [""]
        say(console, f"{report.experiment}: {rows[0]['status']}{where}{first}", "red")
        for text in log_lines:
            say(console, f"  {text}", "red")
    if failed:
        if results and (log := report_path(results, report).with_suffix(".log")).exists():
            say_path(console, "  log", log)
        console.print()


def _print_advice(console: Console, run: list[Report], results: Path | None) -> None:
    advice = advise(run, list(_left_out(run, results)) if results else [])
    say(console, advice.headline, "bold green" if advice.choice else "bold")
    if (shipped := advice.choice or (run[0] if len(run) == 1 else None)) and shipped.artifact:
        say_path(console, "Artifact", shipped.artifact.path)
        for name in shipped.artifact.details.get("external_data", ()):
            say_path(console, "  with its weights", Path(shipped.artifact.path).parent / name)
    for note in advice.notes:
        say(console, note)


def _left_out(run: list[Report], results: Path) -> Iterator[Report]:
    """The run's other candidates, as after `--resume --only`."""
    shown = {report_path(results, report) for report in run}
    for path in sorted(set(report_path(results, run[0]).parent.glob("*.json")) - shown):
        with suppress(UserError):
            if (report := load_report(path, samples=False)).experiment != report.baseline:
                yield report


def _print_warnings(console: Console, run: list[Report]) -> None:
    """A warning that several experiments share is printed once, and a sweep's many alike are cut short."""
    warnings = [
        (notice, report.experiment) for report in run for notice in report.warnings if notice.code != _ASKED_FOR
    ]
    for code, alike in group_by(warnings, lambda each: each[0].code).items():
        alike.sort(key=lambda each: _WORST_FIRST.get(code, 0) * (each[0].figure or 0))
        by_text = list(group_by(alike, lambda each: (each[0].message, each[0].remedy)).items())
        most = 1 if code in _WORST_FIRST else MAX_WARNINGS_ALIKE
        for (message, remedy), same in by_text[:most]:
            names = ", ".join(dict.fromkeys(name for _, name in same))
            say(console, f"Warning ({names}): {message.rstrip('.')}.", "yellow")
            say(console, f"  Remedy: {remedy.rstrip('.')}.")
        if rest := by_text[most:]:
            names = ", ".join(dict.fromkeys(name for _, same in rest for _, name in same))
            say(console, f"  {len(rest)} more of this kind in the reports of {names}.", "dim")
