"""Quantizes embeddings and matrix products, one matrix at a time.

ONNX Runtime's quantizers make the same nodes for a product, but hold several copies of the whole model meanwhile.
"""

from typing import Any

import numpy as np
import onnx_ir as ir

from runner.backends.onnx.graphs import add_weight, constant, insert_before, replace, tidy
from runner.backends.onnx.weights import read, row_blocks
from runner.backends.onnxruntime.options import DEFAULT_BLOCK_SIZE, Quantization
from runner.contracts.signature import Array

# MatMulNBits may then multiply each block in int8. At other levels a CPU is slower with it than with fp32 weights.
_INT8_BLOCKS = 4
_LEVELS, _REDUCED_LEVELS = 127, 64  # On each side of zero.
_FIRST_DYNAMIC_OPSET = 11  # With DynamicQuantizeLinear.
_MICROSOFT = "com.microsoft"


def quantize_embedding(node: Any, *, per_row: bool) -> None:
    """Look up int8 rows, and scale them. The library has one scale for a table, so its largest row coarsens all."""
    graph, (table, indices) = node.graph, node.inputs
    integers, scales = _to_int8(table, axis=1 if per_row else None, levels=_LEVELS)
    whole = add_weight(graph, f"{table.name}.int8", integers)
    scale = add_weight(graph, f"{table.name}.scale", scales if per_row else scales.reshape(()))
    rows = insert_before(node, "Gather", [whole, indices], f"{node.name}/rows")
    rows = insert_before(node, "Cast", [rows], f"{node.name}/Cast", to=int(constant(table).dtype))
    if per_row:
        scale = insert_before(node, "Gather", [scale, indices], f"{node.name}/scales")
    replace(node, insert_before(node, "Mul", [rows, scale], f"{node.name}/Mul"))


def quantize_dynamically(model: Any, nodes: list[Any], settings: Quantization) -> list[Any]:
    """Returns the nodes that are left for the library, such as convolutions."""
    if model.opset_imports[""] < _FIRST_DYNAMIC_OPSET:
        return nodes
    rounded: dict[Any, Any] = {}  # Products that read one tensor, such as attention's three, round it once.
    for node in _products(nodes, ir.DataType.FLOAT):
        if (data := node.inputs[0]) not in rounded:
            rounded[data] = _round_on_the_fly(node)
        _multiply_in_int8(node, rounded[data], settings)
    tidy(model)
    return [node for node in nodes if node.graph is not None]


def quantize_in_blocks(model: Any, nodes: list[Any], settings: Quantization) -> None:
    """Weight-only quantization, which the library does for each matrix."""
    from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig, DefaultWeightOnlyQuantizer

    grid = {"bits": settings.bits, "block_size": settings.block_size or DEFAULT_BLOCK_SIZE}
    symmetric = settings.symmetric or settings.bits == 8  # With only 16 levels, a zero point is worth its cost.
    quantizer = DefaultWeightOnlyQuantizer(DefaultWeightOnlyQuantConfig(is_symmetric=symmetric, **grid))
    model.opset_imports.setdefault(_MICROSOFT, 1)
    for node in _products(nodes, ir.DataType.FLOAT, ir.DataType.FLOAT16):
        data, weight = node.inputs
        arrays = quantizer.qbits_block_quant(read(constant(weight)))
        names = (f"Q{settings.bits}", "scales", *(() if symmetric else ("zero_points",)))
        stored = [
            add_weight(node.graph, f"{weight.name}_{name}", each) for name, each in zip(names, arrays, strict=False)
        ]
        rows, columns = constant(weight).shape
        attributes = {"K": rows, "N": columns, "accuracy_level": _INT8_BLOCKS, **grid}
        product = insert_before(node, "MatMulNBits", [data, *stored], f"{node.name}_{names[0]}", **attributes)
        product.producer().domain = _MICROSOFT
        replace(node, product)
    tidy(model)


def _products(nodes: list[Any], *types: Any) -> list[Any]:
    return [node for node in nodes if node.op_type == "MatMul" and constant(node.inputs[1]).dtype in types]


def _round_on_the_fly(node: Any) -> Any:
    """The node's first input in uint8, its scale, and its zero point."""
    name = f"{node.name}/rounded"
    outputs = [ir.val(f"{name}_{part}") for part in ("data", "scale", "zero_point")]
    node.graph.insert_before(node, ir.node("DynamicQuantizeLinear", node.inputs[:1], outputs=outputs, name=name))
    return outputs


def _multiply_in_int8(node: Any, rounded: Any, settings: Quantization) -> None:
    """ONNX Runtime fuses just this pattern into one kernel. Unsigned weights would miss the quick ones."""
    data, data_scale, data_zero = rounded
    graph, weight, name = node.graph, node.inputs[1], f"{node.name}_quant"
    levels = _REDUCED_LEVELS if settings.reduce_range else _LEVELS
    integers, scales = _to_int8(weight, axis=0 if settings.per_channel else None, levels=levels)
    scales = scales.reshape(-1 if settings.per_channel else ())
    whole = add_weight(graph, f"{weight.name}_quantized", integers)
    scale = add_weight(graph, f"{weight.name}_scale", scales)
    zero = add_weight(graph, f"{weight.name}_zero_point", np.zeros_like(scales, np.int8))
    sums = insert_before(node, "MatMulInteger", [data, whole, data_zero, zero], name)
    sums = insert_before(node, "Cast", [sums], f"{name}/Cast", to=int(ir.DataType.FLOAT))
    both = insert_before(node, "Mul", [data_scale, scale], f"{name}/scales")
    replace(node, insert_before(node, "Mul", [sums, both], f"{name}/Mul"))


def _to_int8(weight: Any, *, axis: int | None, levels: int) -> tuple[Array, Array]:
    """The integers, and their scales as a matrix. One scale serves all the numbers along `axis`."""
    matrix = read(constant(weight))
    largest = np.maximum(matrix.max(axis, keepdims=True), -matrix.min(axis, keepdims=True))
    scales = np.maximum(largest / levels, np.finfo(matrix.dtype).tiny).astype(matrix.dtype)
    integers, spread = np.empty(matrix.shape, np.int8), np.broadcast_to(scales, matrix.shape)
    for rows in row_blocks(matrix):
        integers[rows] = np.rint(matrix[rows] / spread[rows]).clip(-levels, levels)
    return integers, scales
