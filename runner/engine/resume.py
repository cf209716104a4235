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
from runner.results.store import file_name, load_report, save_report


def fingerprint(report: Report, assignment: Assignment) -> str:
    """A hash of all that a result depends on. Limits and gates are left out: they do not change what is measured."""
    job, environment = assignment.job, report.environment
    config = job.model_dump(mode="json", exclude={"launcher": True, "gate": True, "experiment": {"gate", "timeout"}})
    files = job.experiment.local_paths()
    if job.onnx_file:  # Its weights may lie beside it.
        graph = Path(job.onnx_file)
        files += sorted(
            str(file)
            for file in graph.parent.iterdir()
            if file.name.endswith(("data", ".bin", ".pb")) and file.is_file()
        )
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


def adopt_gate(path: Path, current: Report) -> None:
    """A kept result is judged by today's limits."""
    kept = load_report(path)
    if kept.config != current.config:  # They differ only in what the fingerprint leaves out.
        kept.config["gate"] = current.config["gate"]
        kept.config["experiment"]["gate"] = current.config["experiment"]["gate"]
        save_report(kept, path)


def set_aside(path: Path) -> None:
    """Make way for a new attempt. A report with measurements leaves the leaderboard, but is not destroyed."""
    with suppress(UserError):
        report = load_report(path)
        if report.quality or any(shape.status == "ok" for shape in report.shapes):
            path.rename(path.with_name(f"{path.name}.replaced-{secrets.token_hex(3)}"))


def restore(path: Path, fits: Callable[[Report], bool]) -> bool:
    """Bring back a report that was set aside and fits again, as after a resume that could not even start."""
    for aside in path.parent.glob(f"{path.name}.replaced-*"):
        if (report := finished_report(aside)) and fits(report):
            aside.replace(path)
            return True
    return False
