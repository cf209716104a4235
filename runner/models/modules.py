"""Builds a user's own `torch.nn.Module`, and lets backends call it as they call a transformers model."""

import hashlib
import inspect
import random
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir
from dataclasses import is_dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import torch

from runner.contracts.context import Context, versions
from runner.core.errors import UserError
from runner.core.user_code import blaming, import_name, split_function, top_of
from runner.models.prepared import CODE, MODEL, PROGRAM, STATE, mark
from runner.spec.input_files import function_files
from runner.spec.model import Job

_WRAPPING_KEYS = ("state_dict", "model_state_dict", "model")  # Under which trainers keep the weights.


class Wrapped(torch.nn.Module):  # type: ignore[misc]
    """Takes its inputs by name, and gives its outputs flat, by name."""

    def __init__(self, module: Any, by_position: Sequence[str]) -> None:
        super().__init__()
        self.module, self._by_position = module, by_position
        self.config = SimpleNamespace(_attn_implementation=None)
        # It follows the module's type and device, even if that has no weights.
        self.marker = torch.nn.Parameter(torch.zeros(1), requires_grad=False)

    @property
    def dtype(self) -> Any:
        return self.marker.dtype

    def train(self, mode: bool = True) -> Self:
        """An exported program refuses to change its mode."""
        if not isinstance(self.module, torch.fx.GraphModule):
            self.module.train(mode)
        self.training = mode
        return self

    def forward(self, **tensors: Any) -> dict[str, Any]:
        positional = [tensors.pop(name) for name in self._by_position]
        return dict(flattened(self.module(*positional, **tensors)))


def flattened(value: Any, name: str = "output") -> Iterator[tuple[str, Any]]:
    """The tensors in nested tuples, lists, dicts and dataclasses, with names such as `output.1.0` or `output.boxes`."""
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, Mapping) or is_dataclass(value):
        for key, inner in (value if isinstance(value, Mapping) else vars(value)).items():
            yield from flattened(inner, f"{name}.{key}")
    elif isinstance(value, list | tuple):
        for key, inner in zip(getattr(value, "_fields", range(len(value))), value, strict=True):
            yield from flattened(inner, f"{name}.{key}")


def build(job: Job) -> tuple[Any, Any]:
    """The module on the CPU, with the spec's `weights`, and the example inputs that came with it, if any did."""
    if not (function := split_function(str(job.model))):
        with blaming(f"{job.model} cannot be loaded", f"save it again with torch {torch.__version__}"):
            program = torch.export.load(job.model)
            return program.module(), program
    file, name = function
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(job.seed)
    with blaming(f"{file.name}:{name} does not build a module", "correct it"), chdir(file.parent):
        found = import_name(file, name)
        built = found if isinstance(found, torch.nn.Module) else found()
    module, example = built if isinstance(built, tuple) and len(built) == 2 else (built, None)
    if not isinstance(module, torch.nn.Module):
        raise UserError(f"{file.name}:{name} gives {type(built).__name__}; make it return a torch.nn.Module")
    if job.weights:
        _load_weights(module, Path(job.weights))
    return module.cpu(), getattr(module, "example_input_array", None) if example is None else example


def save_once(context: Context, module: Any) -> Path:
    """The folder of the weights that every experiment loads. `module` has just been built, and has not run.

    The code may read weights from anywhere, so they are known by their content. Those that differ in a second build are
    random whatever the seed, and keep the values that the cache has.
    """

    def make(folder: Path) -> dict[str, Any]:
        (folder := folder / MODEL).mkdir()
        if not function:
            shutil.copyfile(str(job.model), folder / PROGRAM)
            mark(folder, program=PROGRAM)
            return {}
        torch.save(_state(module), folder / STATE)
        root = top_of(function[0]).parent
        for file in function_files(str(job.model)):
            if file.is_relative_to(root):
                (copy := folder / CODE / file.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
        mark(folder, module=".".join(function[0].relative_to(root).with_suffix("").parts), name=function[1])
        return {}

    job, function = context.job, split_function(str(context.job.model))
    steady = sorted(_digests(module).items() & _digests(build(job)[0]).items()) if function else []
    key = {"model": context.model.digest, "weights": hashlib.sha256(repr(steady).encode()).hexdigest()}
    return context.cache.get("built", key | {"seed": job.seed, **versions("torch")}, make).folder / MODEL


def load_module(context: Context, dtype: Any, device: str) -> Wrapped:
    module, saved = build(context.job)[0], Path(context.model.folder, STATE)
    if saved.is_file():
        state = torch.load(saved, weights_only=True, mmap=True)
        with torch.no_grad():
            for name, tensor in _state(module).items():
                tensor.copy_(state[name])
    model: Wrapped = Wrapped(module, context.model.config["by_position"]).to(device=device, dtype=dtype)
    return model.eval()  # type: ignore[no-any-return]


def arguments_of(module: Any) -> tuple[list[str], list[str]] | None:
    """The names that its `forward` takes, and those of them that it needs. None if it takes any."""
    parameters = inspect.signature(module.forward).parameters.values()
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return (
        ([each.name for each in named], [each.name for each in named if each.default is each.empty]) if named else None
    )


def _state(module: Any) -> dict[str, Any]:
    """Also the buffers that a state dict leaves out, and tensors that are plain attributes: either may be random."""
    plain = {
        f"{place}.{name}".lstrip("."): value
        for place, layer in module.named_modules()
        for name, value in vars(layer).items()
        if isinstance(value, torch.Tensor) and name != "example_input_array"
    }
    return {
        name: tensor.detach() for name, tensor in (*module.named_parameters(), *module.named_buffers(), *plain.items())
    }


def _digests(module: Any) -> dict[str, str]:
    with blaming("the module's weights cannot be read", "if it has lazy layers, call it once where you build it"):
        return {
            name: hashlib.sha256(tensor.contiguous().reshape(-1).view(torch.uint8).numpy()).hexdigest()
            for name, tensor in _state(module).items()
        }


def _load_weights(module: Any, file: Path) -> None:
    from safetensors.torch import load_file

    with blaming(f"{file.name} cannot be loaded as weights only", "save `module.state_dict()` in it"):
        state = load_file(file) if file.suffix == ".safetensors" else torch.load(file, "cpu", weights_only=True)
        state = next((state[key] for key in _WRAPPING_KEYS if isinstance(state.get(key), Mapping)), state)
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        cause = " ".join(str(error).split()).partition(": ")[2][:400]
        raise UserError(f"{file.name} does not fit the module ({cause}); name the weights of this one") from error
