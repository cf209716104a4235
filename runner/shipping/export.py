"""Conducts `runner export`: from a report to a folder that holds what it measured."""

import tempfile
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import ValidationError

from runner import __version__
from runner.core.cache import is_intact
from runner.core.errors import UserError
from runner.core.paths import cache_root
from runner.core.progress import Progress
from runner.engine.bench import Bench
from runner.engine.identify import identify
from runner.engine.placement import Placed
from runner.engine.run import LocalRun
from runner.engine.trial import ComparisonContext, Trial
from runner.results.advice import advise
from runner.results.decision import decide
from runner.results.evidence import Evidence
from runner.results.presentation import presentation_of
from runner.results.report import Report
from runner.results.store import find_reports, latest_runs, load_report
from runner.shipping.card import card
from runner.shipping.folder import check_folder, write_folder
from runner.shipping.replay import EXACT, ROUNDED
from runner.shipping.requests import Assemble
from runner.spec.load import with_launcher
from runner.spec.model import Common, Spec

DEFAULT_EXAMPLES = 8
_AGAIN = "run the spec again, and export that report"
_SEARCHED_BYTES = 10**8


@dataclass(frozen=True)
class Exported:
    folder: Path
    report: Report
    examples: int  # On so many, its script gave the answers that are scored.
    no_script: str | None
    objection: str | None  # Why the experiment is not good enough, if it is not.


def export(
    location: Path, folder: Path, progress: Progress, *, request: Assemble, launcher: str | None = None
) -> Exported:
    """`location` is a report, or a run's folder, which stands for the experiment that is advised. Raises StageError."""
    report, baseline = _chosen(location)
    spec = _spec_of(report)
    check_folder(folder, location if location.is_dir() else location.parent, "DIR")
    spec = with_launcher(spec, launcher or report.environment.launcher or "auto")
    with (
        tempfile.TemporaryDirectory() as results,
        LocalRun([spec], Path(results), progress).claim(spec) as (placed, context),
    ):
        return write_export(report, baseline, placed[0], context, folder, request)


def write_export(
    report: Report,
    baseline: Report | None,
    placed: Placed,
    context: ComparisonContext,
    folder: Path,
    request: Assemble,
    more: Mapping[str, str] | None = None,
) -> Exported:
    """On a machine that is claimed already. `more` are the texts of further files."""
    (scratch := context.scratch / "export").mkdir()
    with closing(Bench(replace(context, results=scratch / "reports", scratch=scratch), placed)) as bench:
        identify(trial := bench.baseline)
        _require_what_was_measured(report, trial)
        trial.assignment.artifact = report.artifact
        trial.show("assembling the folder")
        assembled = trial.worker.call(request, trial.assignment)
        objection = decide(Evidence.of(report), Evidence.of(baseline) if baseline else None).objection
        assert report.artifact
        is_exact = trial.job.experiment.dtype == "fp32" and "quantized_share" not in str(report.artifact.details)
        facts = {"evenbench": __version__, "examples": assembled.examples, "tolerance": EXACT if is_exact else ROUNDED}
        texts = {"README.md": card(report, assembled, objection), **(more or {})}
        written = write_folder(folder, Path(assembled.folder), texts, facts)
    for file in _naming_this_machine(written):
        context.progress.note(f"warning: {file} holds a path of this machine, which came with the model")
    return Exported(written, report, assembled.examples, assembled.no_script, objection)


def _chosen(location: Path) -> tuple[Report, Report | None]:
    """The report, and that of its baseline if it lies beside it."""
    if location.is_file():
        report = load_report(location, samples=False)
        others = (each for run in latest_runs(location.parent).values() for each in run.reports)
    else:
        if len(runs := latest_runs(location)) > 1:
            raise UserError(f"{location} holds runs of {', '.join(runs)}; name one run's folder, or a report")
        [run] = runs.values()
        advice, others = advise(run.reports), (each for each in run.reports)
        if not (choice := advice.choice or (run.reports[0] if len(run.reports) == 1 else None)):
            names = ", ".join(path.name for path in find_reports(run.folder))
            raise UserError(f"{advice.headline} Name one of the reports in {run.folder}: {names}")
        report = choice
    return report, next((each for each in others if (each.run, each.experiment) == (report.run, report.baseline)), None)


def _spec_of(report: Report) -> Spec:
    if report.status != "ok":
        raise UserError(f"{report.experiment} ended as {report.status}; export a report that is `ok`")
    if not (report.artifact and presentation_of(report).ships_model) or report.environment.device == "remote":
        raise UserError(f"{report.experiment} measured no model file of ours to ship; name another report")
    if report.config.get("no_weights"):
        raise UserError(f"{report.experiment} ran on random weights; remove no_weights, and {_AGAIN}")
    tables = {key: value for key, value in report.config.items() if key in Common.model_fields}
    experiment = report.config["experiment"] | {"only_on": None}
    if tables["device"] == "auto":
        tables["device"] = report.environment.device
    try:
        spec = Spec.model_validate(tables | {"name": report.spec, "experiment": [experiment]}, context="resolved")
    except ValidationError as error:
        raise UserError(f"the report's spec cannot be run here ({error.errors()[0]['msg']}); {_AGAIN}") from None
    if spec.traits.capability != "forward":
        raise UserError(f'scenario = "{spec.scenario}" makes no model to ship; export a report of inference')
    return spec


def _require_what_was_measured(report: Report, trial: Trial) -> None:
    then, now = report.environment, trial.report.environment
    if then.model_digest != now.model_digest:
        raise UserError(f"the model {report.model} has changed since it was measured; {_AGAIN}")
    if then.data_digest != now.data_digest:
        raise UserError(f"the data {report.dataset}, which names the answers, has changed since then; {_AGAIN}")
    assert report.artifact
    path = Path(report.artifact.path)
    entry = next((each for each in path.parents if each.parent.parent == cache_root()), None)
    is_command = report.artifact.size_mb is None and trial.job.experiment.service()  # Its files are not known.
    if not (is_command or (is_intact(entry) if entry else path.exists())):
        raise UserError(f"the file that was measured is gone or changed ({path}); {_AGAIN}")


def _naming_this_machine(folder: Path) -> list[str]:
    """The files in which the model's own code, or a pickled object, names the home or the working folder."""
    places = [f"{place}/".encode() for place in (Path.home(), Path.cwd(), cache_root()) if len(place.parts) > 1]
    files = (file for file in sorted(folder.rglob("*")) if file.is_file() and file.stat().st_size < _SEARCHED_BYTES)
    return [str(file.relative_to(folder)) for file in files if any(map(file.read_bytes().__contains__, places))]
