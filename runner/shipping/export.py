"""Conducts `runner export`: from a report to a folder that holds what it measured."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from runner import __version__
from runner.core.errors import UserError
from runner.core.paths import cache_root
from runner.core.progress import Progress
from runner.engine.placement import Placed
from runner.engine.reopen import AGAIN, claimed_for, reopened, spec_of
from runner.engine.trial import ComparisonContext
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

DEFAULT_EXAMPLES = 8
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
    _require_shippable(report)
    check_folder(folder, location if location.is_dir() else location.parent, "DIR")
    with claimed_for(report, launcher, progress) as (placed, context):
        return write_export(report, baseline, placed, context, folder, request)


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
    with reopened(report, placed, context) as trial:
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


def _require_shippable(report: Report) -> None:
    if report.status != "ok":
        raise UserError(f"{report.experiment} ended as {report.status}; export a report that is `ok`")
    if not (report.artifact and presentation_of(report).ships_model) or report.environment.device == "remote":
        raise UserError(f"{report.experiment} measured no model file of ours to ship; name another report")
    if report.config.get("no_weights"):
        raise UserError(f"{report.experiment} ran on random weights; remove no_weights, and {AGAIN}")
    if (spec := spec_of(report)).traits.capability != "forward":
        raise UserError(f'scenario = "{spec.scenario}" makes no model to ship; export a report of inference')


def _naming_this_machine(folder: Path) -> list[str]:
    """The files in which the model's own code, or a pickled object, names the home or the working folder."""
    places = [f"{place}/".encode() for place in (Path.home(), Path.cwd(), cache_root()) if len(place.parts) > 1]
    files = (file for file in sorted(folder.rglob("*")) if file.is_file() and file.stat().st_size < _SEARCHED_BYTES)
    return [str(file.relative_to(folder)) for file in files if any(map(file.read_bytes().__contains__, places))]
