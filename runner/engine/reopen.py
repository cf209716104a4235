"""From a stored report back to a worker that holds the very artifact that it measured."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from runner.core.cache import is_intact
from runner.core.errors import UserError
from runner.core.paths import cache_root
from runner.core.progress import Progress
from runner.engine.bench import Bench
from runner.engine.identify import identify
from runner.engine.placement import Placed
from runner.engine.run import LocalRun
from runner.engine.trial import ComparisonContext, Trial
from runner.results.report import Report
from runner.spec.load import with_launcher
from runner.spec.model import Common, Spec

AGAIN = "run the spec again, and name the new report"


def spec_of(report: Report) -> Spec:
    """A spec of its experiment alone."""
    tables = {key: value for key, value in report.config.items() if key in Common.model_fields}
    experiment = report.config["experiment"] | {"only_on": None}
    if tables["device"] == "auto":
        tables["device"] = report.environment.device
    try:
        return Spec.model_validate(tables | {"name": report.spec, "experiment": [experiment]}, context="resolved")
    except ValidationError as error:
        raise UserError(f"the report's spec cannot be run here ({error.errors()[0]['msg']}); {AGAIN}") from None


@contextmanager
def claimed_for(report: Report, launcher: str | None, progress: Progress) -> Iterator[tuple[Placed, ComparisonContext]]:
    """Holds the devices that its experiment needs. No result is kept."""
    spec = with_launcher(spec_of(report), launcher or report.environment.launcher or "auto")
    with (
        tempfile.TemporaryDirectory() as results,
        LocalRun([spec], Path(results), progress).claim(spec) as (placed, context),
    ):
        yield placed[0], context


@contextmanager
def reopened(report: Report, placed: Placed, context: ComparisonContext) -> Iterator[Trial]:
    """Raises UserError if the model, the data or the artifact is not what was measured."""
    (scratch := context.scratch / "reopened").mkdir()
    with closing(Bench(replace(context, results=scratch / "reports", scratch=scratch), placed)) as bench:
        identify(trial := bench.baseline)
        _require_what_was_measured(report, trial)
        trial.assignment.artifact = report.artifact
        yield trial


def _require_what_was_measured(report: Report, trial: Trial) -> None:
    then, now = report.environment, trial.report.environment
    if then.model_digest != now.model_digest:
        raise UserError(f"the model {report.model} has changed since it was measured; {AGAIN}")
    if then.data_digest != now.data_digest:
        raise UserError(f"the data {report.dataset}, which names the answers, has changed since then; {AGAIN}")
    assert report.artifact
    path = Path(report.artifact.path)
    entry = next((each for each in path.parents if each.parent.parent == cache_root()), None)
    is_command = report.artifact.size_mb is None and trial.job.experiment.service()  # Its files are not known.
    if not (is_command or (is_intact(entry) if entry else path.exists())):
        raise UserError(f"the file that was measured is gone or changed ({path}); {AGAIN}")
