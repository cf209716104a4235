"""What `runner tune` ends with: the search, the confirmed figures, and what to ship."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.text import Text

from runner.results import wording
from runner.results.disturbed import STOP_OTHER_WORK
from runner.results.evidence import Evidence
from runner.results.limits import describe
from runner.results.render.layout import line, print_table, say, say_path
from runner.results.render.summary import print_comparison
from runner.results.report import Report
from runner.tuning import ship
from runner.tuning.goal import Goal, Loss
from runner.tuning.search import Attempt
from runner.tuning.verdict import Outcome


def print_outcome(console: Console, outcome: Outcome, results: Path) -> None:
    if outcome.measured:
        console.print()
        say(console, "The search: rough figures from its half of the rows, not results", "bold")
        print_table(console, _search_table(outcome.measured), ends_in_words=True)
    for text in _not_measured(outcome.attempts):
        say(console, text)
    if any(attempt.fate == "failed" for attempt in outcome.attempts) or (outcome.failure and not outcome.reports):
        say_path(console, "Logs", outcome.folder / "search")
    if outcome.reports:
        print_comparison(console, outcome.reports, results, advice=False)
    console.print()
    winner = outcome.verdict.winner
    say(console, _headline(winner) if winner else _nothing(outcome), "bold green" if winner else "bold")
    for text in _details(outcome):
        say(console, text)
    if outcome.shipped:
        say_path(console, "Folder to ship", outcome.shipped)
        say_path(console, "Spec that reproduces it", outcome.shipped / ship.SPEC)


def _search_table(attempts: list[Attempt]) -> list[list[Text]]:
    table = [[line(heading, "bold") for heading in ("Candidate", "Speed", "Drop", "Agree", "On", "Outcome")]]
    for attempt in attempts:
        loss = attempt.loss or Loss(0)
        drop = f"{loss.drop.value + 0.0:.4f}" if loss.drop else ""
        agreement = f"{loss.agreement.value:.1%}" if loss.agreement else ""
        cells = (f"~{attempt.speedup:.1f}x", drop, agreement, f"{loss.examples:,}" if loss.examples else "")
        table.append([line(cell) for cell in (attempt.recipe.label, *cells, attempt.fate)])
    return table


def _not_measured(attempts: list[Attempt]) -> Iterator[str]:
    alike = defaultdict(list)
    for attempt in attempts:
        if attempt.reason or attempt.fate == "out of time":
            alike[attempt.fate, attempt.reason].append(attempt.recipe.label)
    for (fate, reason), labels in alike.items():
        yield f"{'Not tried' if fate == 'left out' else fate.capitalize()}: {', '.join(labels)}" + (
            f" ({reason})" if reason else ""
        )


def _headline(winner: Report) -> str:
    rows = Evidence.of(winner).rows
    speeds = [wording.speedup_phrase(row, f" at {wording.size_name(row)}") for row in rows]
    quality = wording.quality_phrase(rows[0]) or "quality not compared"
    return f"Ship {winner.experiment}: {'; '.join([*speeds, quality])}."


def _nothing(outcome: Outcome) -> str:
    if outcome.failure:
        return f"Nothing was tuned, as the baseline did not run. {outcome.failure}"
    if cause := outcome.verdict.disturbance or _gap(outcome):
        return f"Nothing is shipped: {cause}. {STOP_OTHER_WORK}, and tune again."
    if outcome.out_of_time and not (outcome.reports and all(each.status == "ok" for each in outcome.reports)):
        return "Nothing qualifies: the time ran out before a candidate was confirmed."
    if outcome.reports:
        return "Nothing qualifies on the held-out rows, so keep the baseline."
    if not outcome.measured:
        return "Nothing qualifies: no candidate could be run."
    return "Nothing qualifies: no candidate that ran is both faster than the baseline and within the budget."


def _gap(outcome: Outcome) -> str | None:
    labels = [attempt.recipe.label for attempt in outcome.attempts if attempt.fate == "disturbed"]
    return f"the search could not time {', '.join(labels)}" if labels else None


def _details(outcome: Outcome) -> Iterator[str]:
    winner, finalists = outcome.verdict.winner, outcome.reports[1:]
    if winner:
        yield from filter(None, [outcome.verdict.close_call])
        if gap := _gap(outcome):
            yield f"Another may be faster still: {gap}."
        yield from _certainty(outcome.goal, winner)
    elif not finalists:  # The table's figures may look harmless, as where one class collapses.
        yield from (f"{each.recipe.label} {each.objection}." for each in outcome.attempts if each.objection)
    for report in finalists:
        if objection := outcome.verdict.objections.get(report.experiment):
            yield f"{report.experiment} {objection}."
            loss = Loss.of(report, Evidence.of(outcome.reports[0]))
            if not winner and outcome.goal.is_likely(loss) and not outcome.goal.is_sure(loss):
                yield _to_be_sure(outcome.goal, report)
    if outcome.measured:
        minutes, seconds = divmod(round(outcome.seconds), 60)
        tried = f"{len(outcome.measured)} in the search, and {len(finalists)} on the held-out rows"
        yield f"Candidates tried: {tried}. It took {minutes} min {seconds} s."
    if outcome.out_of_time:
        yield "--time-budget cut it short. What was built is cached, so a second run gets further."


def _certainty(goal: Goal, winner: Report) -> Iterator[str]:
    loss = Loss.of(winner)
    limits = (("score drop", loss.drop, goal.max_score_drop), ("agreement", loss.agreement, goal.min_agreement))
    for what, estimate, limit in limits:
        if estimate and limit is not None:
            in_words = what == "score drop" and wording.change_is_too_wide(Evidence.of(winner).rows[0])
            figures = describe(estimate, lambda value: f"{value + 0.0:.4f}", limit if in_words else None)
            yield f"Held-out {what}: {figures}; the limit is {limit:g}."
    yield "The whole 95% interval is within the budget." if goal.is_sure(loss) else _to_be_sure(goal, winner)


def _to_be_sure(goal: Goal, report: Report) -> str:
    loss, unit = Loss.of(report), "tokens" if report.quality and "tokens" in report.quality.counts else "rows"
    start = f"{loss.examples:,} held-out {unit} cannot rule out a loss beyond the budget"
    if (needed := goal.examples_to_be_sure(loss)) is None:
        return f"{start}, and no number would: the estimate lies on the limit."
    step = 10 ** max(0, len(str(needed)) - 2)
    needed = math.ceil(needed / step) * step
    return f"{start}; about {needed:,} would ({2 * needed:,} in the dataset), if the estimate holds."
