"""Writes an ONNX graph in OpenVINO's format, quantized with NNCF if that is asked for."""

import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import openvino as ov

from runner.backends.onnx.feeds import feed_any_graph
from runner.backends.onnx.quantization import NO_ROWS, quantization_details
from runner.backends.openvino.layers import int8_layers
from runner.backends.openvino.options import NncfQuantization
from runner.backends.openvino.session import cause_of, inputs_of, shared_core
from runner.contracts.backend import Examples
from runner.contracts.context import Context
from runner.core.errors import UserError


def convert(
    context: Context, source: Path, path: Path, settings: NncfQuantization | None, examples: Examples
) -> dict[str, Any]:
    """Write the graph to `path`, and return what the report says of it."""
    context.progress("converting for OpenVINO")
    try:
        model = shared_core().read_model(source)
    except RuntimeError as error:
        raise UserError(f'OpenVINO cannot read {source} ({cause_of(error)}); use backend = "onnxruntime"') from error
    details: dict[str, Any] = {}
    if settings:
        context.progress("quantizing")
        model = _quantize(model, source, settings, examples)
        if not (counts := int8_layers(model)):
            raise UserError("no node would be quantized: `exclude` covers them all; narrow it")
        details = quantization_details(settings, counts)
    ov.save_model(model, path, compress_to_fp16=False)  # By default it would round every weight.
    return details | {"nodes": len(model.get_ops())}


def _quantize(model: Any, source: Path, settings: NncfQuantization, examples: Examples) -> Any:
    """`model` was read from the ONNX file `source`."""
    operators = {op.get_type_name() for op in model.get_ops()}
    if "FakeQuantize" in operators or int8_layers(model):
        raise UserError(f"{source} is quantized already; remove `quantization`")
    excluded = _excluded(model, source, settings.exclude) if settings.exclude else set()
    inputs, batches = inputs_of(model), examples.calibration() if examples.calibration else ()
    if not (rows := [feed_any_graph(inputs, batch) for batch in batches]):
        raise UserError(NO_ROWS)
    os.environ["NNCF_CI"] = "1"  # NNCF then makes no telemetry client at all.
    import nncf

    nncf.set_log_level(logging.WARNING)
    advanced = nncf.AdvancedQuantizationParameters(
        overflow_fix=nncf.OverflowFix.ENABLE if settings.reduce_range else nncf.OverflowFix.DISABLE
    )
    if not settings.smooth_quant:
        advanced.smooth_quant_alphas = nncf.AdvancedSmoothQuantParameters(matmul=-1)
    return nncf.quantize(
        model,
        nncf.Dataset(rows),
        subset_size=len(rows),
        target_device=nncf.TargetDevice.CPU,
        model_type=nncf.ModelType.TRANSFORMER if "Softmax" in operators else None,
        # NNCF's own graph leaves out nodes that only work out shapes, and would refuse their names.
        ignored_scope=nncf.IgnoredScope(names=sorted(excluded), validate=False),
        advanced_parameters=advanced,
    )


def _excluded(model: Any, source: Path, rules: tuple[str, ...]) -> set[str]:
    """Rules name ONNX nodes, as for ONNX Runtime. Conversion renames and splits those, but keeps tensors' names."""
    from runner.backends.onnx import exclusions, graphs

    graph = graphs.load(source).graph
    tensors = {value.name for node in graph for value in (*node.inputs, *node.outputs) if value}
    makers = {name: op for op in model.get_ops() for output in op.outputs() for name in output.get_names()}
    names = set[str]()
    for rule in rules:
        outputs = (value.name for node in exclusions.matching_nodes(graph, rule) for value in node.outputs)
        if not (ops := [makers[name] for name in outputs if name in makers]):
            raise UserError(f"exclude = `{rule}` matches only nodes that OpenVINO's graph does not have; remove it")
        names.update(_ops_of_onnx_node(ops, tensors))
    return names


def _ops_of_onnx_node(ops: Iterable[Any], tensors: set[str]) -> Iterator[str]:
    """Each operation, and those before it that stem from the same ONNX node, such as the product in a Gemm."""
    for op in ops:
        yield op.get_friendly_name()
        inner = (value.get_node() for value in op.input_values() if tensors.isdisjoint(value.get_names()))
        yield from _ops_of_onnx_node(
            (one for one in inner if one.get_type_name() not in ("Constant", "Convert")), tensors
        )
