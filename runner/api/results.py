"""What the API gives back of runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from runner.core.errors import UserError
from runner.results.advice import Advice, advise
from runner.results.checks import holds
from runner.results.decision import check_gates
from runner.results.leaderboard import Merged, rows_to_dataframe, to_dataframe
from runner.results.remote import is_url, pull
from runner.results.report import Report
from runner.results.rows import group_by
from runner.results.store import latest_runs

if TYPE_CHECKING:
    import pandas as pd

_LOG_LINES_SHOWN = 20


@dataclass(frozen=True, repr=False)
class Comparison:
    """The reports of a run, baseline first. `comparison["ort-int8"]` gives one. Printing it gives the table."""

    reports: tuple[Report, ...]
    results: Path | None = None

    def __getitem__(self, experiment: str) -> Report:
        found = [report for report in self.reports if report.experiment == experiment]
        if len(found) != 1:
            names = ", ".join(f"{report.spec}/{report.experiment}" for report in self.reports)
            raise KeyError(f"{len(found)} experiments are named {experiment!r}; pick from `reports`: {names}")
        return found[0]

    def __iter__(self) -> Iterator[Report]:
        return iter(self.reports)

    def __len__(self) -> int:
        return len(self.reports)

    @property
    def advice(self) -> Advice:
        """What to ship: `choice` is its report, or None; `headline` and `notes` say why."""
        if len(specs := dict.fromkeys(report.spec for report in self.reports)) != 1:
            raise UserError(f"advice is for one spec, and a sweep made {len(specs)}; take that of each in `by_spec()`")
        return advise(self.reports)

    def by_spec(self) -> dict[str, "Comparison"]:
        """The comparisons of a top-level sweep, by name."""
        groups = group_by(self.reports, lambda report: report.spec)
        return {name: Comparison(tuple(reports), self.results) for name, reports in groups.items()}

    @staticmethod
    def load(folder: str | Path) -> "Comparison":
        """A stored run. A results folder stands for the latest run of each of its specs."""
        runs = list(latest_runs(Path(folder)).values())
        return Comparison(tuple(report for run in runs for report in run.reports), runs[0].folder.absolute().parents[1])

    def to_dataframe(self) -> "pd.DataFrame":
        """The leaderboard's rows: one per experiment, shape and phase."""
        return to_dataframe(self.reports)

    def passes_gates(self, *, strict: bool = False) -> bool:
        """Whether no check of `[gate]` failed. With `strict`, here or in the gate, an unclear one fails too.

        A disturbed timing leaves a check unclear.
        """
        return holds(check_gates(self.reports), strict=strict)

    def __repr__(self) -> str:
        from runner.results.render.summary import comparison_text

        return comparison_text(self.reports, self.results)

    def _repr_html_(self) -> str:
        from runner.results.render.notebook import comparison_html

        return comparison_html(self.reports)


class ExperimentError(Exception):
    """An experiment did not end `ok`. `report` is its report, `log` its worker's output, `comparison` the whole run."""

    def __init__(self, report: Report, log: str, comparison: Comparison) -> None:
        super().__init__(report, log, comparison)
        self.report, self.log, self.comparison = report, log, comparison

    def __str__(self) -> str:
        tail = "\n".join(self.log.splitlines()[-_LOG_LINES_SHOWN:])
        summary = f"{self.report.experiment}: {self.report.status}: {self.report.reason}"
        return f"{summary}\n\nThe worker's log ends:\n{tail}" if tail else summary


def leaderboard(*locations: str | Path) -> "pd.DataFrame":
    """The rows of every run in these results folders, or at these URLs; by default, in `results`."""
    merged = Merged()
    for location in map(str, locations or ["results"]):
        if is_url(location):
            with TemporaryDirectory() as folder:
                merged.read(pull(location, Path(folder)))
        elif Path(location).exists():
            merged.read(Path(location))
        else:
            raise UserError(f"there is no folder {location}; name a results folder, or a URL")
    return rows_to_dataframe(merged.rows())
