"""Runs a spec, or one experiment."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from runner.api.config import Config
from runner.api.results import Comparison, ExperimentError
from runner.core.errors import UserError
from runner.engine.provenance import provenance_of
from runner.engine.run import LocalRun
from runner.results.leaderboard import update_leaderboard
from runner.results.report import Provenance, Report
from runner.results.store import load_report, report_path
from runner.spec.load import check_specs, find_spec, load_specs, specs_from_tables
from runner.spec.model import Spec
from runner.spec.rules import idle_limits

log = logging.getLogger("runner.api")


def launch(config: Config, *, results: str | Path | None = None) -> Report:
    """Run one experiment. Raises UserError for a fault in `config`, and ExperimentError if the experiment fails.

    With `results`, the report, the log and the leaderboard are also kept in that folder.
    """
    return run(config.to_spec(), results=results).reports[0]


def run(
    spec: Spec | Mapping[str, Any] | str | Path,
    *,
    sets: Sequence[str] = (),
    results: str | Path | None = None,
    resume: bool = False,
    check: bool = True,
    tags: Mapping[str, str] | None = None,
) -> Comparison:
    """Run a spec: a name or a path, the same tables as a dict, or a `Spec`. `sets` are as for `--set`.

    With `results`, reports, logs and the leaderboard are kept in that folder, and `resume` finishes its latest run.
    Once all have run, a failed experiment raises ExperimentError, unless `check` is false.
    """
    specs = specs_of(spec, sets)
    if resume and results is None:
        raise UserError("resume needs `results`, the folder of the run to finish")
    for warning in idle_limits(specs):
        log.warning("%s", warning)
    with results_folder(results) as folder:
        paths: list[Path] = []
        LocalRun(specs, folder, resume=resume, provenance=provenance_for(spec, tags)).conduct(paths.extend)
        comparison = Comparison(tuple(map(load_report, paths)), None if results is None else folder)
        failed = next((report for report in comparison if report.status != "ok"), None)
        path = report_path(folder, failed).with_suffix(".log") if failed else None
        text = path.read_text(errors="replace") if path and path.exists() else ""
    if check and failed:
        raise ExperimentError(failed, text, comparison)
    return comparison


@contextmanager
def results_folder(results: str | Path | None) -> Iterator[Path]:
    with TemporaryDirectory(prefix="evenbench-") if results is None else nullcontext(str(results)) as name:
        yield Path(name)
        if results is not None:
            update_leaderboard(Path(name))


def provenance_for(spec: object, tags: Mapping[str, str] | None) -> Provenance:
    return provenance_of([find_spec(str(spec))] if isinstance(spec, str | Path) else [], tags)


def specs_of(spec: Spec | Mapping[str, Any] | str | Path, sets: Sequence[str]) -> list[Spec]:
    sets = [sets] if isinstance(sets, str) else sets
    if isinstance(spec, str | Path):
        return load_specs(spec, sets)
    if isinstance(spec, Mapping):
        return specs_from_tables(dict(spec), "spec", sets)
    if sets:
        raise UserError("`sets` apply to a spec's name, path or dict; make the Spec with those values instead")
    check_specs([spec], spec.name)
    return [spec]
