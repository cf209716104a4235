"""Reads the inputs and outputs that an ONNX file declares."""

from pathlib import Path
from typing import Any

from runner.core.errors import UserError
from runner.spec.inputs import BATCH
from runner.tasks.custom.inputs import Axes, Told


def declared(path: Path) -> tuple[dict[str, Told], dict[str, Any]]:
    """Its inputs, and each output's type and axes."""
    import onnx_ir as ir
    from google.protobuf.message import DecodeError

    try:
        graph = ir.load(path, format="protobuf").graph
    except DecodeError:
        graph = None
    if not graph:
        raise UserError(f"{path} is not an ONNX graph, or is cut short; export or copy it again (`git lfs pull`?)")
    inputs = [value for value in graph.inputs if not value.is_initializer()]
    for value in (*inputs, *graph.outputs):
        if value.type is not None and (not isinstance(value.type, ir.TensorType) or value.dtype == ir.DataType.STRING):
            raise UserError(f"`{value.name}` of {path.name} is no tensor of numbers; export a graph that has only such")
    if scalar := next((value.name for value in inputs if _axes(value) == []), None):
        raise UserError(f"the input `{scalar}` of {path.name} has no axis for the batch; export it with one")
    told = {value.name: Told(_axes(value), value.dtype.numpy().name, is_binding=True) for value in inputs}
    batch = {each.shape[0] for each in told.values() if each.shape and isinstance(each.shape[0], str)}
    outputs = {}
    for value in graph.outputs:
        axes = _axes(value)
        place = next((place for place, axis in enumerate(axes or ()) if axis in batch), 0)
        shape = axes and [BATCH if index == place else axis for index, axis in enumerate(axes)]
        outputs[value.name] = {
            "dtype": value.dtype.numpy().name if value.dtype else "float32",
            "shape": [BATCH] if shape is None else shape,
        }
    return told, outputs


def _axes(value: Any) -> Axes | None:
    if value.shape is None:
        return None
    return [size if isinstance(size, int) and size > 0 else getattr(size, "value", None) or "?" for size in value.shape]
