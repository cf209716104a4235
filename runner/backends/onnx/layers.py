"""Lists the matrix products and convolutions of an ONNX graph."""

from itertools import islice
from pathlib import Path
from typing import Any

import onnx_ir as ir

from runner.backends.onnx import graphs
from runner.backends.onnx.feeds import feed_any_graph
from runner.backends.onnx.quantized_share import Layer, recurrent_layer
from runner.contracts.backend import Examples
from runner.contracts.context import Context

# For each operator: which input holds its weights, or whatever else it multiplies by.
_WEIGHTS_INPUT = {
    **dict.fromkeys(("MatMul", "FusedMatMul", "Gemm", "Einsum", "Conv", "FusedConv", "Attention", "QAttention"), 1),
    **dict.fromkeys(("MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "ConvInteger"), 1),
    **dict.fromkeys(("MatMulNBits", "MatMulBnb4", "ConvTranspose"), 1),
    **dict.fromkeys(("QLinearMatMul", "QGemm", "QLinearConv"), 3),
}
# Each of ONNX Runtime's fused attentions hides two products, of queries with keys and of the result with values.
_FUSED_ATTENTIONS = ("Attention", "QAttention", "MultiHeadAttention", "GroupQueryAttention")
_OF_TOKENS = ("input_ids", "attention_mask", "token_type_ids")
_PASSING_ON = ("Transpose", "Reshape", "Identity", "Cast", "DequantizeLinear")


def layers_of(context: Context, path: Path, examples: Examples, length: int) -> list[Layer]:
    """Shapes cannot be inferred past ONNX Runtime's own operators, so a copy of the graph is run that returns them."""
    model = graphs.load(path)
    graphs.tidy(model)
    nodes = [node for node in model.graph if node.op_type in _WEIGHTS_INPUT and len(node.inputs) > 1]
    fused = [node for node in model.graph if node.domain == "com.microsoft" and node.op_type in _FUSED_ATTENTIONS]
    values = [value for node in nodes for value in _operands(node)] + [node.outputs[0] for node in fused]
    recurrent = [node for node in model.graph if node.op_type.endswith(("LSTM", "GRU", "RNN"))]
    values += [value for node in recurrent for value in node.inputs[:3]]
    shape_outputs = [_shape_of(value, model.graph) for value in values]
    session = graphs.session_returning(model, shape_outputs, context.scratch, context.threads)
    # A user's own graph may fix its batch size or its length.
    fixed = [size if isinstance(size, int) and size > 0 else None for size in model.graph.inputs[0].shape or ()]
    rows, tokens, *_ = *fixed, None, None
    one = examples.synthetic(1, tokens if tokens and model.graph.inputs[0].name in _OF_TOKENS else length)
    batch = {name: array.repeat(max(1, (rows or 1) // len(array)), axis=0) for name, array in one.items()}
    found = session.run([output.name for output in shape_outputs], feed_any_graph(session.get_inputs(), batch))
    shapes = (shape.tolist() for shape in found)
    layers = [_layer(node, *(next(shapes) for _ in _operands(node))) for node in nodes]
    layers += [product for _ in fused for product in _self_attention(*next(shapes))]
    return layers + [recurrent_layer(*islice(shapes, 3), quantized="Quantize" in node.op_type) for node in recurrent]


def _self_attention(rows: int, tokens: int, width: int) -> list[Layer]:
    states, scores = [rows, tokens, width], [rows, tokens, tokens]
    return [
        Layer("MatMul", states, [rows, width, tokens], scores, quantized=False, has_weights=False),
        Layer("MatMul", scores, states, states, quantized=False, has_weights=False),
    ]


def _operands(node: Any) -> tuple[Any, Any, Any]:
    return node.inputs[0], node.inputs[_WEIGHTS_INPUT[node.op_type]], node.outputs[0]


def _shape_of(value: Any, graph: Any) -> Any:
    graph.append(node := ir.node("Shape", [value]))
    node.outputs[0].name = f"counted_shape_{len(graph)}"
    return node.outputs[0]


def _layer(node: Any, first: list[int], weights: list[int], output: list[int]) -> Layer:
    source = _operands(node)[1]
    while (maker := source.producer()) is not None and maker.op_type in _PASSING_ON:
        source = maker.inputs[0]
    if (weight := graphs.constant(source)) is not None:
        quantized = weight.dtype.is_integer()
    else:
        quantized = maker is not None and maker.op_type in ("QuantizeLinear", "DynamicQuantizeLinear")
    transposed, equation = bool(node.attributes.get_int("transA", 0)), node.attributes.get_string("equation", "")
    return Layer(node.op_type, first, weights, output, quantized, weight is not None, transposed, equation)
