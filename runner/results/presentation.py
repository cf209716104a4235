"""What a scenario may change in how its results are judged and shown."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from runner.spec.features import SCENARIOS
from runner.spec.model import Spec

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

    from runner.results.advice import Advice, Candidate
    from runner.results.checks import Check, Finding
    from runner.results.evidence import Evidence
    from runner.results.report import Report, ShapeResult
    from runner.results.rows import Row

log = logging.getLogger(__name__)


class LatencyLabel(NamedTuple):
    """What the median time of a phase is called."""

    terminal: str = "latency"
    markdown: str = "Latency"
    flat_key: str | None = None  # A further key for it in `Report.flat()`.


class Presentation:
    """The defaults suit any scenario. One that needs more names a subclass in `ScenarioTraits.presentation`."""

    # Where a step is cut into phases: the one that covers it all, and the rest, which gates and advice leave aside.
    whole_step: ClassVar[str | None] = None
    sub_phases: ClassVar[tuple[str, ...]] = ()
    unnamed_phase: ClassVar[str | None] = None  # It goes without saying, so a shape's name leaves it out.
    latency_labels: ClassVar[Mapping[str, LatencyLabel]] = {}  # By phase.
    ships_model: ClassVar[bool] = False  # Whether the advice is to ship a model, whose answers must then be checked.
    # If not, a score says how many of the timed cases are right: none may be lost, and no class can collapse.
    scores_examples: ClassVar[bool] = True
    quality_phrase: ClassVar[str | None] = None  # For the advice's headline, in place of the change of score.

    def latency_label(self, phase: str) -> LatencyLabel:
        return self.latency_labels.get(phase, LatencyLabel())

    def workload(self, report: Report) -> str | None:
        """Where its cases come from, if not from a model and a dataset."""
        return None

    def cells(self, report: Report) -> Row:
        """Its values for those columns of the leaderboard that only this scenario fills."""
        return {}

    def shape_cells(self, shape: ShapeResult) -> Row:
        """As `cells`, for the rows of one shape."""
        return {}

    def rank_by(self, row: Row) -> float | None:
        """What timed rows are ranked by. Lower is better."""
        latency_ms: float | None = row["latency_p50_ms"]
        return latency_ms

    def row_objection(self, row: Row) -> str | None:
        """Why this one row is not ranked, though the experiment's others may be."""
        return None

    def print_table(self, console: Console, groups: Sequence[Sequence[Row]], name: Callable[[Row], Text]) -> bool:
        """Print a table of its own for these groups of comparable rows. False leaves them to the usual one."""
        return False

    def chart_data(self, shape: ShapeResult) -> dict[str, Any]:
        """What the page draws of a shape besides the usual."""
        return {}

    def choose(self, baseline: Candidate, candidates: Sequence[Candidate]) -> Advice | None:
        """Its own advice, where the fastest is not what is wanted."""
        return None

    def checks(self, evidence: Evidence) -> Iterator[Check]:
        """What it adds to every gate."""
        yield from ()

    def data_title(self, row: Row) -> str | None:
        """What the leaderboard calls the data, if not by the dataset's name."""
        return None

    def row_note(self, row: Row) -> str | None:
        """What the leaderboard adds under an experiment's name."""
        return None

    def print_details(self, console: Console, run: Sequence[Report]) -> None:
        """Print what follows the table of a run."""

    def fault(self, evidence: Evidence) -> str | None:
        """Why a finished experiment is not good enough, whatever its gate. The text follows the experiment's name."""
        return None

    def speedup_gap(self, report: Report) -> str | None:
        """What its speedup leaves out, so that it cannot meet `min_speedup`."""
        return None

    def no_gain(self, report: Report, evidence: Evidence) -> str | None:
        """Why the advice passes over a candidate in spite of its speedup. The text follows the experiment's name."""
        return None

    def caveats(self, report: Report) -> Iterator[str]:
        """Sentences to add to the advice for this experiment."""
        yield from ()

    def findings(self, old: Report, new: Report) -> Iterator[Finding]:
        """Further checks for `runner compare`."""
        yield from ()

    def unlike_timings(self, old: Report, new: Report) -> Finding | None:
        """The check that `runner compare` reports in place of those on speed, if the two timed different things."""
        return None


def presentation_of(report: Report) -> Presentation:
    """That of the report's scenario. The default stands in for a plugin that is missing, so that reports outlive it."""
    return _load(str(report.config.get("scenario") or Spec.model_fields["scenario"].default))


@cache
def _load(scenario: str) -> Presentation:
    try:
        path = SCENARIOS[scenario].presentation
        found: Presentation = resolve_name(path)() if path else Presentation()
    except (ValueError, ImportError, AttributeError) as error:
        if scenario in SCENARIOS.names():
            log.warning("results of the scenario `%s` are shown in the general way: %s", scenario, error)
        return Presentation()
    return found
