"""`runner compare`, from Python."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from runner.api.results import Comparison
from runner.api.running import results_folder
from runner.core.errors import UserError
from runner.core.progress import Progress
from runner.regression.against import Against, Pair
from runner.results.checks import Check, holds
from runner.results.compare import Limits, compare_runs
from runner.results.render.checks import conclusion, print_checks
from runner.results.render.layout import as_text
from runner.results.render.notebook import checks_html
from runner.results.rows import group_by
from runner.results.store import StoredRun, latest_runs

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ["spec", "experiment", "name", "outcome", "detail"]


@dataclass(frozen=True, repr=False)
class Regressions:
    """The `checks` of a comparison. With `against`, also what differs between the sides, and their `reports`."""

    checks: tuple[Check, ...]
    differences: tuple[str, ...] = ()
    reports: Comparison | None = None

    def holds(self, *, strict: bool = False) -> bool:
        """Whether no check failed. With `strict`, an unclear one fails too."""
        return holds(self.checks, strict=strict)

    def __bool__(self) -> bool:
        """`assert compare(...)` would else always pass."""
        raise TypeError("this is neither true nor false; ask `.holds()`")

    def to_dataframe(self) -> "pd.DataFrame":
        """A row for each check: its `outcome` is `pass`, `fail` or `unclear`."""
        import pandas as pd

        return pd.DataFrame(list(map(asdict, self.checks)), columns=_COLUMNS)

    def __repr__(self) -> str:
        return "\n".join([*self.differences, as_text(lambda console: print_checks(console, self.checks, strict=False))])

    def _repr_html_(self) -> str:
        return checks_html(self.checks, [conclusion(self.checks, strict=False), *self.differences])


def compare(
    new: Comparison | str | Path,
    *,
    old: Comparison | str | Path | None = None,
    against: str | None = None,
    max_slowdown: float = Limits.max_slowdown,
    max_drift: float = Limits.max_drift,
    max_score_drop: float = Limits.max_score_drop,
    sets: Sequence[str] = (),
    requirements: str | Path | None = None,
    tags: Mapping[str, str] | None = None,
    results: str | Path | None = None,
) -> Regressions:
    """Check for regressions, as `runner compare` does. The limits are shares, such as 0.05.

    With `against`, a git ref, `new` is a spec's name or path, and both sides are measured now. With `old`, both are
    runs or their folders, and the arguments from `sets` on have no use.
    """
    limits = Limits(max_slowdown, max_drift, max_score_drop)
    if not all(0 <= limit < math.inf for limit in asdict(limits).values()):
        raise UserError("a limit is negative or not finite; give shares, such as 0.05 for 5%")
    if old is not None and against is None:
        return Regressions(tuple(compare_runs(_runs(old), _runs(new), limits, Progress().note)))
    if against is None or old is not None or isinstance(new, Comparison):
        raise UserError("give two runs, as in compare(new, old=old); or a spec, as in compare(spec, against='main')")
    pairs: list[Pair] = []
    with results_folder(results) as folder:
        sets, pinned = [sets] if isinstance(sets, str) else sets, None if requirements is None else Path(requirements)
        own = dict(tags or {})
        Against(str(new), against, folder, Progress(), limits, sets, requirements=pinned, tags=own).conduct(
            pairs.append
        )
    return Regressions(
        tuple(check for pair in pairs for check in pair.checks),
        tuple(note for pair in pairs for note in pair.notes),
        Comparison(tuple(report for pair in pairs for report in pair.reports), None if results is None else folder),
    )


def _runs(given: Comparison | str | Path) -> dict[str, StoredRun]:
    if not isinstance(given, Comparison):
        return latest_runs(Path(given))
    return {spec: StoredRun(Path(), own) for spec, own in group_by(given, lambda report: report.spec).items()}
