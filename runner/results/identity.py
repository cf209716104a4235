"""What an experiment is. The cache, `--resume`, ranking and `compare` all go by the hashes that are defined here.

| Hash | Covers | Used by |
|---|---|---|
| `model_digest` | The Hub commit or the folder's files, a user's graph and its data, random weights' seed | Cache |
| `data_digest` | The content of the scored data, or the selected calls of a trace | Cache |
| `calibration_digest` | The content of the calibration data | Cache |
| `files_digest` | The experiment's own files: kernels, metrics, a plugin's code | A plugin's cache entries |
| `hardware_id` | The hardware's name, and a CPU's instructions | Ranking, `compare` |
| `machine_id` | That, the GPU's driver and the image | Cache entries that were calibrated or compiled |
| `data_id` | `data_digest`, and how rows are chosen and read | Ranking, `compare` |
| `fingerprint` | All of these, the settings, and our and the libraries' versions | `--resume` |

The digests are taken of the files that `runner.spec.input_files` lists, and stored in the report. The others follow
from a report, so those of earlier releases have them too. Each leaves out what is known not to matter and covers the
rest, so that a key which is added later counts without a change here.
"""

import json
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from runner.core.files import digest_of_value
from runner.results.presentation import presentation_of
from runner.results.report import Environment, Report, config_table
from runner.spec.dataset import IMPLIED, Dataset

# Limits and gates do not change what is measured. What a launcher's settings do change is in the environment.
_NOT_MEASURED = ("launcher", "gate", "timeout")
# `machine_id` has what counts of the first four. The others differ between equal machines, or are outcomes.
_NOT_THE_EXPERIMENT = {"cpu_flags", "gpus", "image_id", "hardware"} | {
    "cpus", "platform", "launcher_reason", "isolation", "runtime", "base_image",
}  # fmt: skip
# Where the data lies, what is reported beside the score, and how the model is run on it.
_NOT_THE_DATA = ("path", "revision", "metrics", "metric_options", "batch_size", "score", "prefixes", "image_size")
# Keys of a job that an experiment may override, or that are its own.
_OWN_KEYS = (
    "experiment",
    "device",
    "model",
    "revision",
    "onnx_file",
    "price_per_hour",
    "weights",
    "base_model",
    "task",
)


def fingerprint(report: Report) -> str:
    """A hash of all that a result depends on."""
    environment = report.environment
    config = _without(report.config, *_NOT_MEASURED)
    config["experiment"] = _without(config["experiment"], *_NOT_MEASURED)
    return digest_of_value([config, environment.model_dump(exclude=_NOT_THE_EXPERIMENT), machine_id(environment)])


def hardware_id(environment: Environment) -> str | None:
    """Equal where timings may be ranked together. Virtual machines give one name to CPUs with unlike instructions."""
    if not environment.hardware:
        return None
    return _hardware_id(environment.hardware, () if environment.gpus else tuple(environment.cpu_flags))


@lru_cache
def _hardware_id(name: str, flags: tuple[str, ...]) -> str:
    return digest_of_value([name, sorted(flags)])[:12]


def machine_id(environment: Environment) -> str:
    """Equal where the same code takes the same kernels, and so gives the same numbers."""
    drivers = [gpu.get("driver") for gpu in environment.gpus]
    return digest_of_value([environment.hardware, sorted(environment.cpu_flags), drivers, environment.image_id])


def data_id(report: Report) -> str | None:
    """Equal for the same content, selection and reading, whatever the name. None where no data was used."""
    dataset = config_table(report, "dataset")
    content = report.environment.data_digest or dataset.get("path") or presentation_of(report).workload(report)
    return _data_id(json.dumps([content, dataset, report.config.get("seed", 0)])) if content else None


@lru_cache
def _data_id(facts: str) -> str:
    """Cached, as thousands of reports share a few datasets."""
    content, dataset, seed = json.loads(facts)
    if shots := dataset.get("shots"):
        dataset["shots"] = _without(shots, *_NOT_THE_DATA)
    reading = _stated(_without(dataset, *_NOT_THE_DATA), _dataset_defaults())
    if dataset.get("shuffle") or dataset.get("part"):
        reading["seed"] = seed
    return digest_of_value([content, reading])[:12]


def same_subject(one: Report, other: Report) -> bool:
    """Whether two experiments of a spec met the same release, settings, data and model, where they share those."""

    def shared(report: Report) -> tuple[object, ...]:
        config = _without(report.config, *_NOT_MEASURED, *_OWN_KEYS)
        return config, report.environment.runner_version, report.environment.data_digest

    def named(report: Report) -> tuple[object, ...]:
        experiment = config_table(report, "experiment")
        return experiment.get("model"), experiment.get("revision"), experiment.get("file")

    same_model = named(one) != named(other) or one.environment.model_digest == other.environment.model_digest
    return same_model and shared(one) == shared(other)


def _without(table: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key not in keys}


def _stated(table: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Without what is at its default, so that a key which a later release adds does not part old reports from new."""
    stated = {}
    for key, value in table.items():
        if isinstance(value, dict):
            if inner := _stated(value, defaults.get(key) or {}):
                stated[key] = inner
        elif value not in (None, defaults.get(key)):
            stated[key] = value
    return stated


@cache
def _dataset_defaults() -> dict[str, Any]:
    return Dataset.model_construct(path="").model_dump(mode="json") | IMPLIED
