"""Chooses the nodes to quantize, from operator types and exclusions."""

from pathlib import Path
from typing import Any

from runner.backends.onnx import graphs
from runner.backends.onnx.exclusions import is_embedding, is_float_matrix, matching_nodes
from runner.backends.onnx.weights import fold_transposes
from runner.backends.onnxruntime.options import Quantization
from runner.core.errors import UserError
from runner.core.records import Notice


def load_and_select(source: Path, settings: Quantization, device: str) -> tuple[Any, list[Any], list[Notice]]:
    """The model, its nodes to quantize, and a warning for each exclusion that changes nothing."""
    model = graphs.load(source)
    graphs.tidy(model)
    fold_transposes(graph := model.graph, tied_too=True)
    default_operators = ["MatMul", "Gemm", "Gather"]
    if settings.mode == "dynamic":
        default_operators.append("LSTM")
    if settings.mode == "static":
        default_operators.append("Conv")  # Convolutions have fast int8 kernels only with static scales.
        if device == "cuda":  # Only TensorRT runs static int8 there, and it cannot look up rows of an int8 table.
            default_operators.remove("Gather")
    operators = {name.lower() for name in settings.operators or default_operators}
    candidates = [node for node in graph if node.op_type.lower() in operators and _can_quantize(node)]
    for name in settings.operators or ():
        if not any(node.op_type.lower() == name.lower() for node in candidates):
            present = sorted({node.op_type for node in graph if _can_quantize(node)})
            raise UserError(f"the graph has no {name} to quantize; `operators` can name: {', '.join(present)}")
    excluded = {rule: matching_nodes(graph, rule) for rule in settings.exclude}
    chosen = [node for node in candidates if not any(node in nodes for nodes in excluded.values())]
    if not chosen:
        cause = "`exclude` covers them all; narrow it" if candidates else "has the graph been quantized already?"
        raise UserError(f"no node would be quantized: {cause}")
    return model, chosen, [_idle(rule) for rule, nodes in excluded.items() if nodes.isdisjoint(candidates)]


def _can_quantize(node: Any) -> bool:
    if node.op_type == "Gather":
        return is_embedding(node)
    if node.op_type == "Gemm":
        plain = node.attributes.get_float("alpha", 1) == node.attributes.get_float("beta", 1) == 1
        return plain and not node.attributes.get_int("transA", 0) and is_float_matrix(node.inputs[1])
    # Attention's products of two activations lose much and gain little.
    return node.op_type != "MatMul" or is_float_matrix(node.inputs[1])


def _idle(rule: str) -> Notice:
    return Notice(
        code="idle_exclusion",
        message=f"exclude = `{rule}` changes nothing: what it matches would stay in floating point anyway",
        remedy="remove it, or add those nodes' types to `operators`",
    )
