"""`runner tune`, from Python."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.api.results import Comparison
from runner.api.running import provenance_for, specs_of
from runner.core.errors import UserError
from runner.core.progress import Progress
from runner.results.leaderboard import update_leaderboard
from runner.results.render.layout import as_text
from runner.results.report import Report
from runner.spec.model import Spec


@dataclass(frozen=True, repr=False)
class Tuned:
    """`winner` and its `folder` are None if nothing qualified. `comparison` has the figures of the held-out rows."""

    winner: Report | None
    folder: Path | None
    comparison: Comparison
    summary: str

    def __repr__(self) -> str:
        return self.summary


def tune(
    spec: Spec | Mapping[str, Any] | str | Path,
    *,
    max_score_drop: float | None = None,
    min_agreement: float | None = None,
    strict: bool | None = None,
    time_budget: float = 600,
    only: Sequence[str] = (),
    output: str | Path | None = None,
    sets: Sequence[str] = (),
    results: str | Path = "results",
) -> Tuned:
    """Find the fastest way to run a spec's model within a quality budget, and write its folder, as `runner tune` does.

    `time_budget` is in seconds. Raises UserError for a fault in the spec, or if the baseline fails.
    """
    from runner.tuning.summary import print_outcome
    from runner.tuning.tune import Tuning, with_budget

    first, *others = specs_of(spec, sets)
    if others:
        raise UserError(f"the `sweep` makes {len(others) + 1} specs, and tune takes one; choose with `sets`")
    if not 0 < time_budget < math.inf:
        raise UserError(f"time_budget is {time_budget}; give a positive number of seconds")
    if (max_score_drop or 0) >= 1:
        raise UserError(f"max_score_drop is {max_score_drop}; give a share, such as 0.01 for one point")
    first = with_budget(first, max_score_drop=max_score_drop, min_agreement=min_agreement, strict=strict)
    folder, patterns = Path(results), [only] if isinstance(only, str) else only
    target = None if output is None else Path(output)
    outcome = Tuning(first, folder, Progress(), target, patterns, time_budget, provenance_for(spec, None)).conduct()
    update_leaderboard(folder)
    if outcome.failure:
        raise UserError(f"the baseline failed, so nothing was tuned ({outcome.failure}); see {outcome.folder}")
    summary = as_text(lambda console: print_outcome(console, outcome, folder))
    return Tuned(outcome.verdict.winner, outcome.shipped, Comparison(tuple(outcome.reports), folder), summary)
