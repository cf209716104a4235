"""Decides which results of an earlier attempt still stand."""

import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from runner.errors import UserError
from runner.files import digest_of_path, digest_of_value
from runner.protocol import Assignment
from runner.results.report import Report
from runner.results.store import file_name, load_report


def fingerprint(report: Report, assignment: Assignment) -> str:
    """A hash of all that a result depends on. Limits and gates are left out: they do not change what is measured."""
    job, environment = assignment.job, report.environment
    config = job.model_dump(mode="json", exclude={"launcher": True, "gate": True, "experiment": {"gate", "timeout"}})
    files = job.experiment.local_paths()
    facts = environment.model_dump(
        include={"runner_version", "launcher", "hardware", "versions", "model_digest", "data_digest"}
    )
    contents = [digest_of_path(Path(file)) for file in files if file != job.model and Path(file).exists()]
    return digest_of_value([config, facts, contents, assignment.calibration and Path(assignment.calibration).name])


def latest_run(results: Path, spec: str) -> str | None:
    runs = (results / file_name(spec)).glob("*/")
    return max((run.name for run in runs if re.fullmatch(r"\d{8}-\d{6}-\w+", run.name)), default=None)


def finished_report(path: Path) -> Report | None:
    """The report at `path`, if it is whole and `ok`."""
    with suppress(UserError):
        report = load_report(path)
        if report.status == "ok":
            return report
    return None


def set_aside(path: Path) -> None:
    """A finished report that is not known to fit the spec leaves the leaderboard, but is not destroyed."""
    path.rename(path.with_name(f"{path.name}.replaced-{secrets.token_hex(3)}"))


def restore(path: Path, fits: Callable[[Report], bool]) -> bool:
    """Bring back a report that was set aside and fits again, as after a resume that could not even start."""
    for aside in path.parent.glob(f"{path.name}.replaced-*"):
        if (report := finished_report(aside)) and fits(report):
            aside.replace(path)
            return True
    return False
