"""Gathers the recipes of the spec and of our backends, and chooses those that fit a device."""

import glob
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from runner.core.errors import UserError
from runner.machine import cpus, gpus
from runner.spec.experiment import CalibrationRows, Experiment
from runner.spec.features import BACKENDS, options_of
from runner.spec.sources import is_graph

Tables = dict[str, Any]

_INHERITED = ("model", "file", "revision", "device", "threads", "timeout", "align_weights", "prefixes")
_NOT_OF_THE_RECIPE = {"name", "only_on", "gate", "timeout"}
_BF16_FLAGS = {"avx512_bf16", "amx_bf16", "bf16"}
_AMPERE = 8


@dataclass(frozen=True)
class Device:
    kind: str  # `cpu` or `cuda`.
    has_bf16: bool  # On CUDA, TF32 came with it.

    @classmethod
    def of(cls, gpu: gpus.Gpu | None) -> "Device":
        if gpu:
            return cls("cuda", float(gpu.compute_capability or _AMPERE) >= _AMPERE)
        return cls("cpu", not _BF16_FLAGS.isdisjoint(cpus.cpu_flags()))


@dataclass(frozen=True)
class Recipe:
    name: str
    table: Tables  # As in an `[[experiment]]`.
    excluded: tuple[str, ...] = ()  # The layers that the search keeps in floating point.
    last_resort: bool = False  # Takes minutes to build, and seldom beats another backend.
    only_task: str | None = None
    except_tasks: tuple[str, ...] = ()

    @classmethod
    def of(cls, experiment: Experiment) -> "Recipe":
        table = experiment.model_dump(mode="json", exclude_unset=True, exclude_none=True, exclude={"name", "only_on"})
        return cls(experiment.label, {"backend": experiment.backend} | table)

    @property
    def backend(self) -> str:
        return str(self.table["backend"])

    @property
    def label(self) -> str:
        return f"{self.name}-except-{len(self.excluded)}" if self.excluded else self.name

    @property
    def can_exclude(self) -> bool:
        quantization = getattr(self.experiment(), "quantization", None)
        return bool(BACKENDS[self.backend].layers_ranked_by) and hasattr(quantization, "exclude")

    @property
    def family(self) -> tuple[str, ...] | None:
        """Equal for the recipes that round the same model in the same way. None for one that does not quantize."""
        quantization = self.table.get("quantization")
        return quantization and (
            self.backend,
            *(repr(self.table.get(key)) for key in ("model", "file", "quantization")),
        )

    def suits(self, task: str | None) -> bool:
        """Whether it is worth trying for `task` without being asked for."""
        return self.only_task in (None, task) and task not in self.except_tasks

    def excluding(self, layers: Sequence[str]) -> "Recipe":
        return replace(self, excluded=tuple(layers))

    def calibrated_on(self, rows: Tables) -> "Recipe":
        """With these keys of its calibration changed. None removes one."""
        table = deepcopy(self.table)
        merged = table["quantization"].get("calibration", {}) | rows
        table["quantization"]["calibration"] = {key: value for key, value in merged.items() if value is not None}
        return replace(self, table=table)

    def experiment(self) -> Experiment:
        table: dict[str, Any] = {"name": self.label} | deepcopy(self.table)
        if self.excluded:
            quantization = table["quantization"]
            quantization["exclude"] = [*quantization.get("exclude", ()), *map(glob.escape, self.excluded)]
        return options_of(table).model_validate(table, context="resolved")

    def for_ranking(self) -> "Recipe":
        """The recipe whose worker ranks this one's layers: itself, or its counterpart in another backend."""
        ranker = BACKENDS[self.backend].layers_ranked_by
        assert ranker, "only a recipe that can exclude layers is ranked"
        if ranker["backend"] == self.backend:
            return replace(self, excluded=())
        return Recipe(self.name, {**ranker, **_inherited(self.table, ranker["backend"])}).calibrated_on(
            _rows_of(self.experiment())
        )


def choose_recipes(
    experiments: Sequence[Experiment], device: Device, only: Sequence[str] = ()
) -> tuple[list[Recipe], dict[str, str]]:
    """Those to try against the first experiment, the spec's own before ours, and why the rest were left out."""
    baseline, *own = experiments
    taken = {experiment.label.casefold() for experiment in experiments}
    offered: list[tuple[Recipe, str | None]] = [(Recipe.of(experiment), None) for experiment in own]
    for recipe, misfit in _built_in(experiments, device):
        offered.append((replace(recipe, name=f"{recipe.name}-tune") if recipe.name in taken else recipe, misfit))
    for pattern in only:
        if not any(_matches(recipe, pattern) for recipe, _ in offered):
            names = ", ".join(recipe.name for recipe, _ in offered)
            raise UserError(f"--only {pattern} matches no recipe on {device.kind}; there are: {names}")
    left_out: dict[str, str] = {}
    recipes, seen = [], [_settings(baseline)]
    for recipe, misfit in offered:
        if only and not any(_matches(recipe, pattern) for pattern in only):
            continue
        if misfit:
            left_out[recipe.name] = misfit
        elif (settings := _settings(recipe.experiment())) not in seen:
            seen.append(settings)
            recipes.append(replace(recipe, last_resort=False) if recipe.name in only else recipe)
    return recipes, left_out


def _built_in(experiments: Sequence[Experiment], device: Device) -> Iterator[tuple[Recipe, str | None]]:
    """Our backends' recipes in their order, each with the reason why it cannot run here, if there is one."""
    for own in experiments:
        for change in own.variations():
            table = {
                key: value for key, value in (Recipe.of(own).table | dict(change.options)).items() if value is not None
            }
            yield Recipe(f"{own.label}-{change.name}", table), None
    baseline = Recipe.of(experiments[0]).table
    if (file := experiments[0].weights_file()) and not is_graph(file):  # Its `model` only holds that file.
        baseline = {key: value for key, value in baseline.items() if key not in ("model", "file", "revision")}
    rows = next(filter(None, map(_rows_of, experiments)), None)
    backends = BACKENDS.ours().items()
    offers = [(name, offer) for name, backend in backends for offer in backend.tuning_recipes.get(device.kind, ())]
    for backend, offer in sorted(offers, key=lambda pair: pair[1].order):
        table = {"backend": backend, **_inherited(baseline, backend), **offer.options}
        recipe = Recipe(f"{backend}-{offer.name}", table, (), offer.last_resort, offer.only_task, offer.except_tasks)
        misfit = _misfit(recipe, device, is_graph(baseline.get("file") or baseline.get("model")))
        calibrates = rows and not misfit and recipe.experiment().calibration_rows()
        yield recipe.calibrated_on(rows) if rows and calibrates else recipe, misfit


def _inherited(table: Tables, backend: str) -> Tables:
    return {key: table[key] for key in _INHERITED if key in table and key in BACKENDS[backend].model_fields}


def _misfit(recipe: Recipe, device: Device, starts_from_graph: bool) -> str | None:
    if not device.has_bf16 and (recipe.table.get("dtype") == "bf16" or recipe.table.get("tf32")):
        return "this CPU has no bf16 instructions" if device.kind == "cpu" else "this GPU is older than Ampere"
    backend = BACKENDS[recipe.backend]
    if not backend.reads_onnx and starts_from_graph:
        return f"the baseline is an .onnx file, which {backend.__name__} cannot run"
    return recipe.experiment().refusal(device.kind)


def _rows_of(experiment: Experiment) -> Tables:
    """The keys that choose its calibration rows."""
    rows, keys = experiment.calibration_rows(), set(CalibrationRows.model_fields)
    return rows.model_dump(mode="json", include=keys, exclude_defaults=True) if rows else {}


def _settings(experiment: Experiment) -> Tables:
    return experiment.model_dump(mode="json", exclude=_NOT_OF_THE_RECIPE)


def _matches(recipe: Recipe, pattern: str) -> bool:
    name, pattern = recipe.name.casefold(), pattern.strip().casefold()
    return pattern in (name, name.partition("@")[0], recipe.backend) or fnmatchcase(name, pattern)
