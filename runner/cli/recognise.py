"""Tells `runner init` what kind of model it was given, without importing an ML library."""

import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from runner.core.errors import UserError
from runner.models.snapshots import is_adapter
from runner.spec.fields import is_local
from runner.spec.heads import MODULES, TASKS, kind_of, task_of
from runner.spec.input_files import function_files
from runner.spec.sources import ADAPTER_CONFIG, CUSTOM_TASK, base_of, config_folder, is_graph, source_of
from runner.spec.starter_own import Recognised

_MAX_CONFIG_MB = 20
_HUB_TIMEOUT_S = 5
_SEARCHED_BYTES = 10**7  # A graph lists its nodes before its weights.
_WEIGHTS = ("model.safetensors", "pytorch_model.bin", "adapter_model.")
_ADAPTER_TASKS = {
    "SEQ_CLS": "text-classification",
    "TOKEN_CLS": "token-classification",
    "QUESTION_ANS": "question-answering",
    "CAUSAL_LM": "text-generation",
    "FEATURE_EXTRACTION": "feature-extraction",
}


def recognise(model: str, task: str | None) -> Recognised:
    """`task` is the user's choice, if there is one. Where the Hub cannot be reached, nothing more is known."""
    if (source := source_of(model)) != "transformers":
        if source == "graph" and task != CUSTOM_TASK and (described := config_folder(model)):
            return replace(recognise(described, task), source=source, graphs=())
        return Recognised(source, CUSTOM_TASK, has_convolutions=any(map(_convolves, function_files(model))))
    folder, files = (Path(model), _listed(Path(model))) if is_local(model) else _from_hub(model)
    graphs = () if any(name.startswith(_WEIGHTS) for name in files) else tuple(sorted(filter(is_graph, files)))
    if folder and is_adapter(folder):
        task = task or _ADAPTER_TASKS.get(_read_config(folder / ADAPTER_CONFIG).get("task_type") or "")
        base = base_of(folder)
        with suppress(UserError):  # The base only tells which candidates suit it.
            return replace(recognise(base, task) if base and base != model else Recognised(task=task), is_adapter=True)
        return Recognised(task=task, is_adapter=True)
    if not folder:
        return Recognised(task=CUSTOM_TASK if graphs else task, graphs=graphs)
    if not ((folder / "config.json").is_file() or graphs):
        raise UserError(f"{model} has no config.json; name the folder that `save_pretrained` wrote")
    config = _read_config(folder / "config.json") if (folder / "config.json").is_file() else {}
    if task := task or task_of(config, folder) or (CUSTOM_TASK if graphs else None):
        return Recognised(task=task, config=config, graphs=graphs)
    raise UserError(
        f"{model} ({kind_of(config)}) is not for a task that can be measured; name a model for one of: {TASKS}"
    )


def _convolves(file: Path) -> bool:
    with file.open("rb") as content:
        return b"conv" in content.read(_SEARCHED_BYTES).lower().replace(b"conver", b"")


def _listed(folder: Path) -> list[str]:
    return [str(file.relative_to(folder)) for pattern in ("*", "onnx/*") for file in folder.glob(pattern)]


def _read_config(file: Path) -> dict[str, Any]:
    config = None
    with suppress(ValueError, RecursionError):
        config = json.loads(file.read_bytes()) if file.stat().st_size <= _MAX_CONFIG_MB * 10**6 else None
    if not isinstance(config, dict):
        raise UserError(f"{file} is not a model's config: a JSON object of at most {_MAX_CONFIG_MB} MB")
    return config


def _from_hub(model: str) -> tuple[Path | None, list[str]]:
    """The folder of the files that tell the task, and the names of all. No fault of the network is fatal."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import HfApi, hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    files = []
    with suppress(Exception):
        files = [each.rfilename for each in HfApi().model_info(model, timeout=_HUB_TIMEOUT_S).siblings or ()]
    name = ADAPTER_CONFIG if ADAPTER_CONFIG in files and "config.json" not in files else "config.json"
    try:
        if not isinstance(config := try_to_load_from_cache(model, name), str):
            config = hf_hub_download(model, name, etag_timeout=_HUB_TIMEOUT_S)
    except RemoteEntryNotFoundError:
        if any(map(is_graph, files)):
            return None, files
        raise UserError(f"{model} has no config.json, so it is not a transformers model; name one that is") from None
    except Exception as error:
        click.echo(
            f"warning: the config of {model} cannot be had from the Hub ({type(error).__name__}); "
            "check the name and the network. The task will be inferred when the spec runs.",
            err=True,
        )
        return None, []
    folder = Path(config).parent
    with suppress(Exception):  # Only sentence-transformers models have it. The folder's name is the commit.
        hf_hub_download(model, MODULES, revision=folder.name, etag_timeout=_HUB_TIMEOUT_S)
    return folder, files
