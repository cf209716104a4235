"""Asks a built module what it takes, and finds out what it gives by running it."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from runner.core.errors import UserError
from runner.core.user_code import blaming
from runner.models.loading import as_tensors
from runner.models.modules import Wrapped, arguments_of
from runner.spec.inputs import BATCH, SEQUENCE, Input
from runner.tasks.custom.inputs import Axes, Settled, Told

_ROWS, _LENGTH = 2, 32  # Long enough for a few strided convolutions.
_SHORTEST = 5  # That an export is checked at.


class Calls(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """A hash of the calls to torch within. A module may read its layout from any file, so this stands for it."""

    def __init__(self) -> None:
        super().__init__()
        self.digest = hashlib.sha256()

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        self.digest.update(repr([getattr(function, "__name__", ""), _plain(arguments), _plain(keywords)]).encode())
        return function(*arguments, **keywords or {})


def _plain(value: Any) -> Any:
    """Without the values of tensors, and the addresses of objects."""
    if isinstance(value, list | tuple | dict):
        return list(map(_plain, value.items() if isinstance(value, dict) else value))
    if isinstance(value, slice):
        return _plain([value.start, value.stop, value.step])
    if isinstance(value, torch.Tensor):
        return value.shape, value.dtype
    return value if isinstance(value, int | float | str | torch.dtype) else type(value).__name__


def told_by(module: Any, example: Any, stated: Mapping[str, Input]) -> tuple[dict[str, Told] | None, bool]:
    """Its inputs, and whether all are passed by position. None where it names none, and has no example."""
    if isinstance(example, torch.export.ExportedProgram):
        return _of_program(example), not example.call_spec.in_spec.child(1).num_children
    names, needed = arguments_of(module) or ([], [])
    if len(needed) == len(stated) == 1 and not stated.keys() & set(names):  # Such as `input` of a Sequential.
        names = needed = []
    is_positional = not (names or isinstance(example, Mapping))
    if example is not None and not isinstance(example, Mapping):
        tensors = example if isinstance(example, list | tuple) else [example]
        example = dict(zip(names or stated or (f"x{place or ''}" for place in range(64)), tensors, strict=False))
    told = {name: Told(is_optional=name not in needed) for name in names}
    for name, tensor in (example or {}).items():
        if not (isinstance(tensor, torch.Tensor) and tensor.dim()):
            raise UserError(
                f"the example of `{name}` is no tensor with a batch axis; fix such arguments inside the module"
            )
        told[name] = Told([BATCH, *tensor.shape[1:]], _numpy_name(tensor.dtype))
    return told or None, is_positional


def own_lengths(model: Wrapped, inputs: Mapping[str, Settled], usual: int) -> list[int]:
    """Empty if it takes short rows and longer ones. Else `usual`, and the lengths that it takes of some near that."""

    def takes(length: int) -> bool:
        with suppress(UserError):
            return bool(_run(model, inputs, _ROWS, length))
        return False

    if all(SEQUENCE not in each.shape for each in inputs.values()) or (takes(_SHORTEST) and takes(2 * _LENGTH)):
        return []
    return [usual, *filter(takes, [3 * usual // 4, 2 * usual, usual + 1, usual - 1])]


def outputs_of(model: Wrapped, inputs: Mapping[str, Settled], lengths: Sequence[int]) -> dict[str, Any]:
    """Each output's type and axes. An axis varies if another batch size or length changes it."""
    first, second = [*lengths, *lengths][:2] if lengths else (_LENGTH, 2 * _LENGTH)
    sizes_tried = ((_ROWS, first), (_ROWS + 1, first), (_ROWS, second))
    usual, more_rows, longer = (_run(model, inputs, *size) for size in sizes_tried)
    if not usual:
        raise UserError("the module returns no tensor; return some, alone or in tuples, lists, dicts or dataclasses")
    if not usual.keys() == more_rows.keys() == longer.keys():
        raise UserError("the number of the module's outputs follows the size of its input; stack them into tensors")
    fixed_rows, outputs = next((each.shape[0] for each in inputs.values() if each.shape[0] != BATCH), None), {}
    for name, tensor in usual.items():
        shape: Axes = []
        for place, sizes in enumerate(zip(tensor.shape, more_rows[name].shape, longer[name].shape, strict=True)):
            is_batch = BATCH not in shape and sizes[:2] in ((_ROWS, _ROWS + 1), (fixed_rows, fixed_rows))
            shape.append(BATCH if is_batch else sizes[0] if len(set(sizes)) == 1 else f"{name}_{place}")
        outputs[name] = {"dtype": _numpy_name(tensor.dtype), "shape": shape}
    return outputs


def _run(model: Wrapped, inputs: Mapping[str, Settled], rows: int, length: int) -> dict[str, Any]:
    batch = {name: each.random(np.random.default_rng(0), rows, length) for name, each in inputs.items()}
    given = ", ".join(f"`{name}` of {list(array.shape)} in {array.dtype}" for name, array in batch.items())
    with blaming(f"the module does not take {given}", "correct `inputs`, or the module"), torch.no_grad():
        return dict(model(**as_tensors(batch, "cpu", torch.float32)))


def _of_program(program: Any) -> dict[str, Told]:
    values = {node.name: node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"}
    arguments, keywords = program.call_spec.in_spec.children()
    is_flat = all(each.is_leaf() for each in (*arguments.children(), *keywords.children()))
    tensors: list[Any] = [values.get(name) for name in program.graph_signature.user_inputs]
    if not is_flat or (arguments.num_children and keywords.num_children) or not all(map(torch.is_tensor, tensors)):
        raise UserError("the program's inputs must be tensors, all by position or all by keyword; export it so")
    names = keywords.context or program.graph_signature.user_inputs
    return {
        name: Told(
            [size if isinstance(size, int) else SEQUENCE for size in tensor.shape], _numpy_name(tensor.dtype), True
        )
        for name, tensor in zip(names, tensors, strict=True)
    }


def _numpy_name(dtype: Any) -> str:
    if dtype.is_complex:
        raise UserError("complex tensors cannot be passed in or out; use `torch.view_as_real`")
    return "float32" if dtype.is_floating_point else str(dtype).removeprefix("torch.")
