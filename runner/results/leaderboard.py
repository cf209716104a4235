"""Merges reports into the leaderboard. Reports are the only store, so it can always be rebuilt."""

from __future__ import annotations

import fcntl
import logging
import os
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from runner.core.errors import UserError, explain_os_error
from runner.core.files import write_atomically
from runner.results import disturbed
from runner.results.columns import COLUMNS
from runner.results.decision import decide
from runner.results.evidence import Evidence
from runner.results.ranking import mark_standings
from runner.results.render.csv import to_csv
from runner.results.report import Report
from runner.results.rows import Row, rows_of
from runner.results.store import find_reports, load_report

if TYPE_CHECKING:
    import pandas as pd

FILE_NAME = "leaderboard.csv"
_DTYPES = {"text": "object", "integer": "Int64", "number": "float64", "flag": "boolean", "length": "object"}
Key = tuple[str, str, str]  # Spec, run and experiment.

log = logging.getLogger(__name__)


@dataclass
class _Entry:
    position: int
    rows: list[Row]
    evidence: Evidence
    path: Path | None
    judged_beside: Evidence | None = None  # The baseline's, once its rows hold a decision.

    def judge(self, baseline: Evidence | None) -> None:
        if baseline and baseline is self.judged_beside:  # Rows are asked for twice: to be saved, and to be shown.
            return
        self.judged_beside, decision = baseline, decide(self.evidence, baseline)
        for row in self.rows:
            if row["status"] == "ok":
                row["decision"], row["objection"] = decision.verdict, decision.objection
                if not decision.objection and (own := row["presentation"].row_objection(row)):
                    row["decision"], row["objection"] = "not good", own
            if row["disturbance"] and not decision.objection:
                row["decision"], row["objection"] = "undecided", f"was {disturbed.phrase(row)}"


class Merged:
    """The rows of many reports, without their samples, which would not fit in memory."""

    def __init__(self, reports: Iterable[Report] = ()) -> None:
        self.reports: dict[Key, _Entry] = {}
        for report in reports:
            self.add(report)

    @property
    def paths(self) -> dict[Key, Path]:
        return {key: entry.path for key, entry in self.reports.items() if entry.path}

    def add(self, report: Report, path: Path | None = None) -> None:
        rows = rows_of(report)
        entry = _Entry(report.position, rows, Evidence.of(report, rows), path)
        self._put((report.spec, report.run, report.experiment), entry)

    def update(self, other: Merged) -> None:
        for key, entry in other.reports.items():
            self._put(key, entry)

    def _put(self, key: Key, entry: _Entry) -> None:
        """Of two copies of a report, one taken while it ran, the finished one counts."""
        if entry.evidence.status != "interrupted" or key not in self.reports:
            self.reports[key] = entry

    def read(self, location: Path) -> Merged:
        """Add the reports under a folder. One that is damaged or too new is named and skipped."""
        for path in find_reports(location):
            try:
                self.add(load_report(path, samples=False), path)
            except UserError as error:
                log.warning("skipped: %s", error)
        return self

    def rows(self) -> list[Row]:
        """By spec and run, then in the spec's order. Each is judged, and the latest are ranked."""
        for (spec, run, _), entry in self.reports.items():
            baseline = self.reports.get((spec, run, entry.rows[0]["baseline"]))
            entry.judge(baseline.evidence if baseline else None)
        order = sorted(self.reports, key=lambda key: (key[0], key[1], self.reports[key].position, key[2]))
        rows = [row for key in order for row in self.reports[key].rows]
        mark_standings(rows)
        return rows


def to_dataframe(reports: Iterable[Report]) -> pd.DataFrame:
    """A row per experiment, shape and phase. What was not measured is missing."""
    return rows_to_dataframe(Merged(reports).rows())


def rows_to_dataframe(rows: list[Row]) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(
        {name: pd.Series([row[name] for row in rows], dtype=_DTYPES[column.kind]) for name, column in COLUMNS.items()}
    )


def update_leaderboard(results: Path) -> Path:
    """Rebuild `results/leaderboard.csv` from all reports in the folder."""
    results.mkdir(parents=True, exist_ok=True)
    rebuild(results)
    return results / FILE_NAME


def rebuild(results: Path, *, must_save: bool = True) -> Merged:
    """Read a folder's reports and save its leaderboard. Without `must_save`, a read-only folder can still be shown."""
    # Locked from reading to writing, so that the last writer has seen every report. A lock file would stay behind.
    with ExitStack() as lock:
        folder = os.open(results, os.O_RDONLY)
        lock.callback(os.close, folder)
        with suppress(OSError):  # NFS cannot lock a folder. The file is still replaced whole.
            fcntl.flock(folder, fcntl.LOCK_EX)
        merged = Merged().read(results)
        try:
            write_atomically(results / FILE_NAME, to_csv(merged.rows()))
        except OSError as error:
            if must_save:
                raise
            log.warning("%s was not updated: %s", FILE_NAME, explain_os_error(error))
    return merged
