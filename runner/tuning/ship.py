"""What `tune` adds to the folder that it exports: the spec that reproduces the winner, and its figures."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tomli_w

from runner.results.report import Report
from runner.results.rows import cells_of, rows_of
from runner.shipping.paths import without_paths
from runner.spec.fields import is_local
from runner.spec.model import Spec
from runner.spec.sources import readable_for
from runner.tuning.goal import Loss
from runner.tuning.verdict import Outcome

SPEC, FIGURES = "spec.toml", "figures.json"
_NO_PATHS = ("exclude", "env", "prompt", "system", "stop", "extract", "label_map", "labels", "prefixes")


def spec_text(spec: Spec, winner: Report, baseline: Report, folder: Path) -> str:
    """A spec of the baseline and the winner, on the held-out rows and at the commits that were measured.

    Its paths start at `folder`, where it will lie.
    """
    tables = spec.model_dump(mode="json", exclude_unset=True, exclude_none=True, exclude={"experiment"})
    tables |= {"task": winner.task, "seed": spec.seed, "experiment": []}
    for report in (baseline, winner):
        experiment = next(each for each in spec.experiment if each.label == report.experiment)
        table = {"name": experiment.label, "backend": experiment.backend}
        table |= experiment.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        if revision := report.environment.model_revision:
            (table if experiment.model and not is_local(experiment.model) else tables)["revision"] = revision
        tables["experiment"].append(table)
    if winner.environment.device == baseline.environment.device and spec.device == "auto":
        tables["device"] = winner.environment.device
    return "# Written by `runner tune`. `runner run` measures the winner again.\n" + tomli_w.dumps(
        _relative(tables, folder.resolve())
    )


def _relative(value: Any, folder: Path) -> Any:
    if isinstance(value, dict):
        return {key: each if key in _NO_PATHS else _relative(each, folder) for key, each in value.items()}
    if isinstance(value, list):
        return [_relative(each, folder) for each in value]
    if not (isinstance(value, str) and is_local(value) and os.path.exists(readable_for(value))):  # noqa: PTH110
        return value
    return os.path.relpath(value, folder)


def figures_text(winner: Report, outcome: Outcome) -> str:
    assert winner.artifact
    path, loss = Path(winner.artifact.path), Loss.of(winner)
    figures = {
        "format_version": 1,
        "experiment": winner.config["experiment"],
        "artifact": {"path": path.name if path.is_file() else ".", **winner.artifact.details},
        "environment": winner.environment.model_dump(mode="json", exclude_none=True),
        "scoring": winner.quality and winner.quality.method,
        "search": {
            **asdict(outcome.goal),
            "candidates_measured": len(outcome.measured),
            "candidates_on_held_out": len(outcome.reports) - 1,
            "within_budget_for_sure": outcome.goal.is_sure(loss),
            "examples_to_be_sure": outcome.goal.examples_to_be_sure(loss),
            "out_of_time": outcome.out_of_time,
        },
        "measured": list(map(cells_of, rows_of(winner))),
        "baseline": list(map(cells_of, rows_of(outcome.reports[0]))),
        "warnings": [notice.model_dump() for notice in winner.warnings],
    }
    return json.dumps(without_paths(figures), indent=2, ensure_ascii=False, default=str) + "\n"
