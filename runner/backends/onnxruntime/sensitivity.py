"""Measures the error in a graph's outputs that quantizing each node alone would cause.

Building a quantized graph for each node would take seconds apiece. So one graph gets a switch before every node, which
sends its data either through the node as it is or through a copy whose weights and activations are rounded.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from runner.backends.onnx import graphs
from runner.backends.onnx.cpu_session import plain_session
from runner.backends.onnx.feeds import DECODER, feed_any_graph
from runner.backends.onnx.parts import parts_of
from runner.backends.onnxruntime.backend import OnnxRuntimeBackend
from runner.backends.onnxruntime.calibration import Range, calibrate
from runner.backends.onnxruntime.options import DEFAULT_BLOCK_SIZE, Quantization
from runner.backends.onnxruntime.requests import RankLayers
from runner.backends.onnxruntime.selection import load_and_select
from runner.contracts.backend import Examples
from runner.contracts.context import Context
from runner.contracts.signature import Array, Batch, Signature
from runner.worker.implementations import task_for
from runner.worker.stages.backend import examples_for

_ROWS = 16
_SWITCH = "rounded_node"
# The worst layers stand out on any row, so a large model is given fewer rows rather than more time.
_ENOUGH_S = 20


@RankLayers.handler
def rank_layers(context: Context, request: RankLayers) -> list[tuple[str, float]]:
    task, encoded = task_for(context), context.assignment.encoded
    assert encoded, "the data is encoded first"
    signature, examples, errors = task.signature(), examples_for(context, task), dict[str, float]()
    scored = replace(examples, calibration=lambda: islice(task.rows(Path(encoded), 1), _ROWS))
    parts = (
        parts_of(context, signature, each).values() if signature.decoding else [(signature, each)]
        for each in (examples, scored)
    )
    for (part, own), (_, with_rows) in zip(*parts, strict=True):
        assert with_rows.calibration
        source = Path(OnnxRuntimeBackend(context).source_graph(part, own).checked().path)
        errors |= layer_errors(context, source, part, own, list(with_rows.calibration()))
    return sorted(errors.items(), key=lambda pair: -pair[1])


def layer_errors(
    context: Context, source: Path, signature: Signature, examples: Examples, rows: Sequence[Batch]
) -> dict[str, float]:
    """For each node that would be quantized: the outputs' squared error, over their square."""
    settings = OnnxRuntimeBackend(context).options.quantization
    assert settings
    model, nodes, _ = load_and_select(source, settings, context.device)
    names, ranges = [node.name for node in nodes], {}
    if settings.mode == "static":
        ranges = calibrate(context, model, [n for n in nodes if n.op_type != "Gather"], examples, context.scratch)
    add_switches(model, nodes, settings, ranges)
    graphs.save(model, path := context.scratch / "switched.onnx")
    del model, nodes
    errors = _measure(context, plain_session(path, context.threads), signature, rows, len(names))
    return dict(zip(names, errors.tolist(), strict=True))


def add_switches(model: Any, nodes: Sequence[Any], settings: Quantization, ranges: dict[str, Range]) -> None:
    """The graph gains an input: the place in `nodes` of the one to round, or -1 for none."""
    graph = model.graph
    graph.inputs.append(switch := ir.val(_SWITCH, ir.DataType.INT64, ir.Shape([])))
    for index, node in enumerate(nodes):
        place = graphs.add_weight(graph, f"{_SWITCH}.{index}", np.array(index, np.int64))
        chosen = graphs.insert_before(node, "Equal", [switch, place], f"{node.name}/chosen")
        tape = ir.tape.Tape()
        inputs = [_rounded_input(node, position, settings, ranges, tape) for position in range(len(node.inputs))]
        rounded, exact = _branch(node, "rounded", inputs, tape.nodes), _branch(node, "exact", node.inputs, [])
        branches = {"then_branch": rounded, "else_branch": exact}
        either = ir.node("If", [chosen], branches, num_outputs=len(exact.outputs), name=f"{node.name}/If")
        graph.insert_before(node, either)
        graphs.replace(node, *either.outputs)


def _measure(context: Context, session: Any, signature: Signature, rows: Sequence[Batch], count: int) -> Array:
    declared = [output.name for output in session.get_outputs()]
    outputs = [tensor.name for tensor in signature.outputs if tensor.name in declared] or declared[:1]
    outputs = outputs[:1] if signature.part == DECODER else outputs  # The rest is its cache.
    inputs = [each for each in session.get_inputs() if each.name != _SWITCH]
    errors, size, start = np.zeros(count), 0.0, time.monotonic()

    def run(feed: Batch, rounded: int) -> Array:
        found = session.run(outputs, feed | {_SWITCH: np.array(rounded, np.int64)})
        return np.concatenate([tensor.ravel() for tensor in found]).astype(np.float32)

    for done, row in enumerate(rows):
        context.progress("ranking layers", done, len(rows))
        exact = run(feed := feed_any_graph(inputs, row), -1)
        errors += [np.square(run(feed, index) - exact).sum() for index in range(count)]
        size += float(np.square(exact).sum())
        if time.monotonic() - start > _ENOUGH_S:
            break
    worst = float(np.finfo(np.float32).max)
    return np.nan_to_num(errors / (size or 1), nan=worst, posinf=worst)


def _branch(node: Any, kind: str, inputs: Sequence[Any], steps: Sequence[Any]) -> Any:
    name = f"{node.name}/{kind}"
    outputs = [ir.Value(name=output.name and f"{name}_{output.name}", type=output.type) for output in node.outputs]
    copy = ir.Node(node.domain, node.op_type, inputs, list(node.attributes.values()), outputs=outputs, name=name)
    return ir.Graph([], graphs.named_outputs(copy), nodes=[*steps, copy], name=copy.name)


def _rounded_input(node: Any, position: int, settings: Quantization, ranges: dict[str, Range], tape: Any) -> Any:
    """What the node would see in place of this input. The nodes that work that out are recorded on `tape`."""
    value, name = node.inputs[position], f"{node.name}/rounded_{position}"
    if value is None:
        return None
    if (weight := graphs.constant(value)) is not None:
        if len(weight.shape) < 2 or not weight.dtype.is_floating_point():
            return value
        by_column = node.op_type == "MatMul" or (node.op_type == "Gemm" and not node.attributes.get_int("transB", 0))
        array = weight.numpy().T if by_column else weight.numpy()
        rounded = round_weights(array, settings, is_table=node.op_type == "Gather")
        return graphs.add_weight(node.graph, name, np.ascontiguousarray(rounded.T if by_column else rounded))
    if node.op_type == "Gather" or (settings.mode != "dynamic" and value.name not in ranges):
        return value
    if settings.mode == "dynamic":
        whole = tape.op_multi_out("DynamicQuantizeLinear", [value], outputs=[ir.val(f"{name}/{n}") for n in range(3)])
    else:
        low, high = ranges[value.name]
        scale = max((high - low) / 255, 1e-12)
        grid = [
            graphs.add_weight(node.graph, f"{name}.scale", np.array(scale, np.float32)),
            graphs.add_weight(node.graph, f"{name}.zero", np.array(round(-low / scale), np.uint8)),
        ]
        whole = [tape.op("QuantizeLinear", [value, *grid], output=ir.val(f"{name}/whole")), *grid]
    return tape.op("DequantizeLinear", whole, output=ir.val(name))


def round_weights(weights: Array, settings: Quantization, *, is_table: bool = False) -> Array:
    """To the nearest levels of a symmetric grid. The first axis is that of the channels."""
    rows = weights.reshape(len(weights) if settings.per_channel else 1, -1).astype(np.float32)
    blocks = settings.mode == "weight-only" and not is_table
    width = (settings.block_size or DEFAULT_BLOCK_SIZE) if blocks else rows.shape[1]
    levels = 2 ** ((8 if is_table else settings.bits - bool(settings.reduce_range)) - 1) - 1
    groups = np.pad(rows, ((0, 0), (0, -rows.shape[1] % width))).reshape(len(rows), -1, width)
    scales = np.maximum(np.abs(groups).max(axis=2, keepdims=True) / levels, np.finfo(np.float32).tiny)
    rounded = (np.rint(groups / scales) * scales).reshape(len(rows), -1)[:, : rows.shape[1]]
    return np.asarray(rounded.reshape(weights.shape), weights.dtype)
