"""Tables for a notebook, in plain HTML that takes the notebook's own style."""

from collections.abc import Iterable, Sequence
from html import escape

from runner.results import wording
from runner.results.advice import advise
from runner.results.checks import Check
from runner.results.leaderboard import Merged
from runner.results.render.markdown import filled_cells
from runner.results.render.sections import LEGEND, failure_lines, sections, warning_lines
from runner.results.report import Report
from runner.results.rows import group_by


def comparison_html(reports: Sequence[Report]) -> str:
    parts = []
    for run in group_by(reports, lambda report: (report.spec, report.run)).values():
        rows, advice = Merged(run).rows(), advise(run)
        parts.append(f"<p><b>{escape(advice.headline)}</b></p>")
        for title, groups in sections(rows):
            for group in groups:
                caption = ", ".join(filter(None, [title, wording.shape_name(group[0])]))
                parts += [_paragraph(caption), _table(*filled_cells(group))]
        parts += map(_paragraph, [*advice.notes, *failure_lines(rows), *warning_lines(rows)])
    return "".join([*parts, _paragraph(LEGEND)])


def checks_html(checks: Sequence[Check], notes: Sequence[str]) -> str:
    cells = ([check.outcome, check.spec, check.experiment, check.name, check.detail] for check in checks)
    return "".join([_table(["Outcome", "Spec", "Experiment", "Check", "Figures"], cells), *map(_paragraph, notes)])


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    return (
        f"<table><thead>{row('th', headings)}</thead><tbody>{''.join(row('td', each) for each in rows)}</tbody></table>"
    )
