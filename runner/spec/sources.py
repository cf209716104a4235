"""Tells from a model's name which kind it is, and which local files belong to it."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Literal

from runner.core.user_code import split_function, top_of
from runner.spec.fields import is_local

# A transformers model, a function that builds a module, a `.pt2` file, or an ONNX file with no config.
Source = Literal["transformers", "function", "program", "graph"]

CUSTOM_TASK = "custom"
ADAPTER_CONFIG = "adapter_config.json"


def source_of(model: str | None) -> Source:
    if not (model and is_local(model)):
        return "transformers"
    if split_function(model):
        return "function"
    return "program" if model.lower().endswith(".pt2") else "graph" if is_graph(model) else "transformers"


def is_graph(name: str | None) -> bool:
    return (name or "").lower().endswith(".onnx")


def config_folder(graph: str) -> str | None:
    """Where an ONNX file has the config of a transformers model: beside it, or above its folder `onnx`."""
    folder = Path(graph).parent
    near = [folder, folder.parent] if folder.name == "onnx" else [folder]
    return next((str(each) for each in near if (each / "config.json").is_file()), None)


def readable_for(location: str) -> str:
    """What a container must see of a model or a function. More of a graph's weights may lie beside it."""
    if function := split_function(location):
        return str(top_of(function[0]).parent)
    return str(Path(location).parent) if is_graph(location) else location


def base_of(adapter: Path) -> str | None:
    """The model that a PEFT adapter names as its base. None if the folder holds no adapter, or it names none."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        if name := json.loads((adapter / ADAPTER_CONFIG).read_bytes())["base_model_name_or_path"]:
            near = (start / name for start in (adapter.parent, adapter))
            return next((str(each.resolve()) for each in near if (each / "config.json").is_file()), str(name))
    return None
