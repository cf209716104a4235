"""Finds the matrix products and convolutions of an OpenVINO graph, and which of them are in int8."""

from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

import openvino as ov
from openvino import opset13

from runner.backends.onnx.feeds import feed_any_graph
from runner.backends.onnx.quantized_share import Layer, recurrent_layer
from runner.backends.openvino.session import inputs_of, shared_core
from runner.contracts.backend import Examples
from runner.contracts.context import Context

_LAYERS = ("MatMul", "Einsum", "Convolution", "GroupConvolution", "ConvolutionBackpropData")
_RECURRENT = {
    "LSTMSequence": 4,
    "GRUSequence": 3,
    "RNNSequence": 3,
}  # With the place of the first of their two weights.
_WEIGHTED = ("MatMul", "Convolution", "GroupConvolution", "ConvolutionBackpropData", "Gather", *_RECURRENT)
# What lies between a layer and its int8 weights.
_DEQUANTIZING = ("Convert", "Multiply", "Subtract", "Reshape", "Transpose")


def layers_of(context: Context, path: Path, examples: Examples, length: int) -> list[Layer]:
    """Their shapes come from running a graph that returns them."""
    core = shared_core()
    model = core.read_model(path)
    ops = [op for op in model.get_ordered_ops() if op.get_type_name() in _LAYERS and op.get_input_size() == 2]
    places = [(op, place) for op in model.get_ordered_ops() if (place := _RECURRENT.get(op.get_type_name()))]
    values = [value for op in ops for value in (*op.input_values(), op.output(0))]
    values += [op.input_value(index) for op, place in places for index in (0, place, place + 1)]
    shape_outputs = [opset13.shape_of(value).output(0) for value in values]
    # Fusing kernels ("snippets") crashes OpenVINO on such a copy of an int8 decoder, and changes no shape.
    settings = {"INFERENCE_NUM_THREADS": context.threads, "SNIPPETS_MODE": "DISABLE"}
    compiled = core.compile_model(ov.Model(shape_outputs, model.get_parameters()), "CPU", settings)
    found = compiled(feed_any_graph(inputs_of(model), examples.synthetic(1, length)))
    shapes = (found[index].tolist() for index in range(len(values)))
    layers = [_layer(op, *islice(shapes, 3)) for op in ops]
    in_int8 = (_is_int8_weight(op.input_value(place)) for op, place in places)
    return layers + [recurrent_layer(*islice(shapes, 3), quantized=quantized) for quantized in in_int8]


def _layer(op: Any, first: list[int], weights: list[int], output: list[int]) -> Layer:
    sources, attributes = [_source(value).get_type_name() for value in op.input_values()], op.get_attributes()
    quantized = _is_int8_weight(op.input_value(1)) or sources == ["FakeQuantize"] * 2
    transposed, equation = attributes.get("transpose_a", False), attributes.get("equation", "")
    return Layer(op.get_type_name(), first, weights, output, quantized, sources[1] == "Constant", transposed, equation)


def int8_layers(model: Any) -> Counter[str]:
    """How many layers of each type have int8 weights."""
    layers = (op for op in model.get_ops() if op.get_type_name() in _WEIGHTED)
    return Counter(op.get_type_name() for op in layers if any(map(_is_int8_weight, op.input_values())))


def _is_int8_weight(value: Any) -> bool:
    op = _source(value)
    return bool(op.get_type_name() == "Constant" and op.get_element_type().get_type_name() in ("i8", "u8"))


def _source(value: Any) -> Any:
    """The operation that makes `value`, but for what only converts, scales or rearranges it."""
    op = value.get_node()
    while op.get_type_name() in _DEQUANTIZING:
        op = op.input_value(0).get_node()
    return op
