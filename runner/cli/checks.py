"""Ends a gated run or a comparison: prints the checks, and tells CI about them."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from runner.cli.output import write_output
from runner.results.checks import Check, holds
from runner.results.render.checks import print_checks
from runner.results.render.job_summary import job_summary
from runner.results.render.junit import to_junit
from runner.results.report import Report

MAX_SUMMARY_BYTES = 2**20  # GitHub drops a step's summary that is any larger.
_CUT = b"\n\nThe rest was cut, to fit the limit of a job summary.\n"

log = logging.getLogger(__name__)


def finish_checks(
    console: Console,
    checks: Sequence[Check],
    *,
    strict: bool,
    junit: Path | None,
    reports: Sequence[Report] = (),
    notes: Sequence[str] = (),
) -> bool:
    """Whether the gate holds. GitHub's job summary also gets the `notes`, and the table and advice of `reports`."""
    if checks:
        print_checks(console, checks, strict=strict)
    if junit:
        write_output(junit, to_junit(checks, strict=strict))
    if (summary := os.environ.get("GITHUB_STEP_SUMMARY")) and (checks or reports):
        _append(Path(summary), job_summary(checks, reports, strict=strict, notes=notes))
    return holds(checks, strict=strict)


def _append(path: Path, text: str) -> None:
    """A summary that cannot be written must not hide the gate's exit code."""
    try:
        with path.open("ab") as file:
            content, room = text.encode(), MAX_SUMMARY_BYTES - file.tell()
            if len(content) > room:
                content = content[: room - len(_CUT)].rpartition(b"\n")[0] + _CUT if room >= len(_CUT) else b""
            file.write(content)
    except OSError as error:
        log.warning("$GITHUB_STEP_SUMMARY (%s) cannot be written: %s", path, error.strerror)
