"""Loads the harness's tasks, as its own command does, and chooses their examples."""

import os
import random
from pathlib import Path
from typing import Any

import numpy as np

from runner.contracts.context import Context, versions
from runner.core.errors import NeedsNetworkError, UserError
from runner.core.files import digest_of_path, digest_of_value
from runner.spec.dataset import Dataset
from runner.spec.fields import is_local

Loaded = dict[str, Any]  # Its `tasks` and `groups`, by name.

_PYTHON_SEED, _OTHER_SEED = 0, 1234  # The harness's defaults, which choose the shots.


def load(context: Context, dataset: Dataset) -> Loaded:
    # A container may write only there. `datasets` reads this as it is imported.
    os.environ.setdefault("HF_DATASETS_CACHE", str(context.cache.path("fetched", "lm-eval")))
    from lm_eval.tasks import TaskManager

    random.seed(_PYTHON_SEED)
    np.random.seed(_OTHER_SEED)
    if is_local(dataset.path) and not dataset.path.lower().endswith((".yaml", ".yml")):
        raise UserError(f"{dataset.path} is a file or folder, and no task; name a task of lm-eval, or its YAML file")
    own = is_local(dataset.path)
    is_group = own and "\ngroup:" in "\n" + Path(dataset.path).read_text(encoding="utf-8-sig")
    beside = str(Path(dataset.path).parent) if is_group else None  # Its tasks may lie there, or be the harness's.
    manager = TaskManager(include_path=beside, include_defaults=is_group or not own)
    if not own and dataset.path not in manager.all_tasks:
        raise UserError(f"lm-eval has no task `{dataset.path}`; `lm-eval ls tasks` lists them")
    loaded: Loaded = manager.load([dataset.path])
    for name, task in loaded["tasks"].items():
        if getattr(task, "UNSAFE_CODE", False) and not context.job.trust_remote_code:
            raise UserError(
                f"the task {name} runs the code that the model writes; to allow that, set trust_remote_code"
            )
        if (shots := task.get_config("num_fewshot")) == 0 and dataset.shots:
            raise UserError(f"the task {name} takes no shots; remove dataset.shots")
        task.set_config(key="num_fewshot", value=dataset.shots.count if dataset.shots else shots or 0)
        task.set_fewshot_seed(seed=_OTHER_SEED)
    return loaded


def digest(context: Context, dataset: Dataset, *, online: bool) -> str:
    """Of the tasks and all their rows. Offline, it asks for a network if their data is not cached."""
    try:
        tasks = load(context, dataset)["tasks"]
    except (UserError, ImportError):
        raise
    except Exception as error:
        if not online:
            raise NeedsNetworkError(f"the data of the task {dataset.path} is not cached") from error
        said = f"{type(error).__name__}: {str(error).strip()[:300]}"
        raise UserError(f"lm-eval cannot load the task {dataset.path} ({said}); try it with `lm-eval`") from error
    rows = {name: [digest_of_value(list(part)) for part in task.dataset.values()] for name, task in tasks.items()}
    own = [Path(dataset.path), *sorted(Path(dataset.path).parent.glob("*.py"))] if is_local(dataset.path) else []
    settings = {name: task.dump_config() for name, task in tasks.items()}
    plain = {
        name: [config.get(key) for key in _PROMPTING if _is_plain(config.get(key))] for name, config in settings.items()
    }
    return digest_of_value([rows, plain, list(map(digest_of_path, own)), versions("lm_eval")])


# What a YAML file may take from another by `include`. A function's text holds its address, so it cannot be hashed.
_PROMPTING = ("description", "doc_to_text", "doc_to_target", "doc_to_choice", "num_fewshot", "generation_kwargs")


def _is_plain(value: object) -> bool:
    return " at 0x" not in str(value)


def chosen(tasks: dict[str, Any], dataset: Dataset, seed: int) -> dict[str, list[int]]:
    """The places of each task's examples, by `part`, `limit` and `shuffle`."""
    places = {}
    for name, task in tasks.items():
        order = np.random.default_rng(seed).permutation(len(task.eval_docs)).tolist()
        start, end = (round(share * len(order)) for share in dataset.part or (0, 1))
        kept = order[start:end] if dataset.shuffle else sorted(order[start:end])
        if not kept:
            raise UserError(f"the task {name} has no example to score; widen dataset.part, or choose another task")
        places[name] = sorted(kept[: dataset.limit])
    return places
