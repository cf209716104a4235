"""GitHub's job summary."""

from collections.abc import Sequence

from runner.results.advice import advise
from runner.results.checks import Check
from runner.results.leaderboard import Merged
from runner.results.render import markdown
from runner.results.render.checks import conclusion
from runner.results.report import Report
from runner.results.rows import group_by

_WORST_FIRST = ("fail", "unclear", "pass")


def job_summary(checks: Sequence[Check], reports: Sequence[Report], *, strict: bool, notes: Sequence[str] = ()) -> str:
    """The checks, the advice and the leaderboard, in Markdown."""
    parts = ["## evenbench"]
    if checks:
        worst_first = sorted(checks, key=lambda check: _WORST_FIRST.index(check.outcome))
        cells = ([check.outcome, check.spec, check.experiment, check.name, check.detail] for check in worst_first)
        parts.append(conclusion(checks, strict=strict))
        parts.append(markdown.table(["Outcome", "Spec", "Experiment", "Check", "Figures"], cells))
    if notes:
        parts.append("\n".join(f"- {markdown.escape(note)}" for note in notes))
    for (spec, _), run in group_by(reports, lambda report: (report.spec, report.run)).items():
        advice = advise(run)
        parts.append(f"**{markdown.escape(spec)}**: {markdown.escape(' '.join([advice.headline, *advice.notes]))}")
    return "\n\n".join(parts + markdown.blocks(Merged(reports).rows())) + "\n\n"
