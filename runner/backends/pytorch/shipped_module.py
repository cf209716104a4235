"""Builds the module from its code, gives it the weights that were measured, and runs it."""

import json
import sys
from collections.abc import Mapping
from contextlib import chdir
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

HERE = Path(__file__).resolve().parent
SETTINGS = json.loads((HERE / "settings.json").read_text(encoding="utf-8"))
DTYPE, DEVICE = getattr(torch, SETTINGS["load_with"]["dtype"]), SETTINGS["load_with"]["device_map"]


def load() -> Any:
    if "program" in SETTINGS:
        return torch.export.load(HERE / SETTINGS["program"]).module()
    sys.path.insert(0, str(HERE / "code"))
    with chdir(HERE / "code"):
        found = getattr(import_module(SETTINGS["module"]), SETTINGS["name"])
        built = found if isinstance(found, torch.nn.Module) else found()
    module = (built[0] if isinstance(built, tuple) else built).cpu()
    for name, tensor in torch.load(HERE / "weights.pt", weights_only=True).items():
        reduce(getattr, name.split("."), module).data.copy_(tensor)
    return module.eval()


def part_of(whole: Any, key: str) -> Any:
    if isinstance(whole, Mapping):
        return {str(name): inner for name, inner in whole.items()}[key]
    return whole[int(key)] if key.isdecimal() else getattr(whole, key)


torch.set_num_threads(SETTINGS["threads"])
torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = SETTINGS["tf32"]
MODULE = load().to(device=DEVICE, dtype=DTYPE)
CALL = torch.compile(MODULE) if SETTINGS["compile"] else MODULE


@torch.inference_mode()  # type: ignore[untyped-decorator]
def run(batch: dict[str, Any]) -> dict[str, Any]:
    tensors = {name: torch.tensor(array, device=DEVICE) for name, array in batch.items()}
    tensors = {name: each.to(DTYPE) if each.is_floating_point() else each for name, each in tensors.items()}
    positional = list(map(tensors.pop, SETTINGS["by_position"]))
    found = CALL(*positional, **tensors)
    outputs = {name: reduce(part_of, name.split(".")[1:], found) for name in SETTINGS["outputs"]}
    return {name: (each.float() if each.is_floating_point() else each).cpu().numpy() for name, each in outputs.items()}
