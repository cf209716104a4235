"""Conducts `runner explain`. It loads what a run measured once more, so nothing here touches that run's figures."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runner.core.errors import UserError
from runner.core.progress import Progress
from runner.engine.reopen import claimed_for, reopened
from runner.engine.trial import Trial
from runner.engine.worker import StageError
from runner.explaining.account import Account
from runner.explaining.requests import Profile
from runner.results.identity import hardware_id
from runner.results.report import Report, ShapeResult
from runner.results.store import file_name, latest_runs
from runner.spec.load import matches
from runner.spec.timing import Shape


@dataclass
class Explanation:
    spec: str
    run: str
    folder: Path
    accounts: list[Account] = field(default_factory=list)  # In the spec's order.
    failures: list[str] = field(default_factory=list)


def explain(
    location: Path, only: Sequence[str], output: Path | None, launcher: str | None, progress: Progress
) -> Explanation:
    reports = _chosen(location, only)
    spec, run = reports[0].spec, reports[0].run
    found = Explanation(spec, run, output or Path("explained", file_name(spec), file_name(run)))
    for report in reports:
        try:
            with claimed_for(report, launcher, progress) as claim, reopened(report, *claim) as trial:
                found.accounts += _accounts(report, trial, found.folder)
        except (StageError, UserError) as error:
            found.failures.append(f"{report.experiment}: {error}")
    return found


def _chosen(location: Path, only: Sequence[str]) -> list[Report]:
    if len(runs := latest_runs(location)) > 1:
        raise UserError(f"{location} holds runs of {', '.join(runs)}; name the folder of one spec, or of one run")
    [run] = runs.values()
    names = [report.experiment for report in run.reports]
    for pattern in only:
        if not any(matches(name, pattern) for name in names):
            raise UserError(f"--only {pattern} matches no experiment; there are: {', '.join(names[:30])}")
    named = (each for each in run.reports if not only or any(matches(each.experiment, one) for one in only))
    if not (timed := [report for report in named if report.artifact and _timed(report)]):
        raise UserError(f"{run.folder} holds no timed calls of a model; explain a run of inference that was timed")
    return timed


def _timed(report: Report) -> list[ShapeResult]:
    return [shape for shape in report.shapes if shape.status == "ok" and shape.batch_size and not shape.load]


def _accounts(report: Report, trial: Trial, folder: Path) -> Iterator[Account]:
    then, now, remarks = report.environment, trial.report.environment, []
    if (hardware_id(then), then.versions) != (hardware_id(now), now.versions):
        remarks.append("The hardware or the libraries are not those of the run.")
    if trial.placed.gpu:
        remarks.append("On a GPU, ONNX Runtime's profiler times the launch of each kernel, and PyTorch's the kernel.")
    trial.assignment.is_profiled = True
    for result in _timed(report):
        shape = Shape.model_validate(result.model_dump(include=set(Shape.model_fields)))
        trial.show(f"profiling at {shape}")
        profile = trial.worker.call(Profile(shape.model_dump()), trial.assignment)
        folder.mkdir(parents=True, exist_ok=True)
        # Not `.json`, which would be taken for a report if the folder lies among results.
        trace = folder / f"{file_name(report.experiment)}.{str(shape).replace(' ', '')}.trace"
        shutil.copyfile(profile.trace, trace)
        whole = list(result.phases.values())[-1].latency if result.phases and not result.is_disturbed else None
        yield Account(report.experiment, str(shape), profile, trace, whole.mean_ms if whole else None, remarks)
