"""Exports a model to ONNX. A causal language model becomes the one graph that `feeds` describes."""

import inspect
import tempfile
import warnings
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache
from transformers.pytorch_utils import Conv1D

from runner.backends.onnx import experts, graphs, held_matrices
from runner.backends.onnx.feeds import PAST, PRESENT
from runner.backends.onnx.operator_lines import line_of_operator
from runner.backends.onnx.options import ExportSettings
from runner.backends.onnx.part_modules import part_module
from runner.backends.onnx.prune import prune_unused_tokens
from runner.contracts.backend import Examples
from runner.contracts.context import Context
from runner.contracts.signature import Signature
from runner.core.errors import UserError
from runner.core.user_code import blaming
from runner.models.loading import load_model

# Tracing keeps only the branches that it takes, so its batch has several rows and padding.
_TRACED_ROWS, _TRACED_LENGTH = 2, 8
_OWN_GRAPH = 'export it yourself and give the .onnx file as this experiment\'s `model`, or use backend = "pytorch"'
_USE_PYTORCH = 'use backend = "pytorch" for this model'
Axes = dict[str, dict[int, str]]  # For each input or output, in order: the names of its axes that may vary.


def load_for_export(context: Context, signature: Signature, dtype: str) -> Any:
    """Refuses a decoder whose cache no graph of ours can hold."""
    context.progress("loading the model")
    torch.set_num_threads(context.threads)
    # An fp16 graph is traced, not converted, so that it keeps in fp32 what the model's authors do.
    model = load_model(context, signature, dtype=dtype, attention="eager")
    if signature.stateful:
        FlatDecoder(model).example_inputs(context)
    return part_module(model, signature) if signature.part else model


def export(
    context: Context, signature: Signature, examples: Examples, settings: ExportSettings, model: Any, path: Path
) -> dict[str, Any]:
    """Write the graph of `model` to `path`, and return what the report says of it. This changes the model for good."""
    context.progress("exporting to ONNX")
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:  # Above 2 GB, each weight is written as a file.
        graph = _trace(context, signature, examples, model, settings, Path(folder, path.name))
        graphs.tidy(graph)
        prunes = (
            settings.prune and signature.auto_class and not (signature.stateful or signature.part)
        )  # A decoder is told its logits.
        details: dict[str, Any] = {"pruned_nodes": prune_unused_tokens(graph) if prunes else 0}
        graphs.save(graph, path)
    return details | graphs.describe(graph) | {"external_data": graphs.data_beside(path)}


def way_around(signature: Signature) -> str:
    """What the user can do about a model that does not export faithfully."""
    return _USE_PYTORCH if signature.stateful or signature.part else _OWN_GRAPH


def _trace(
    context: Context, signature: Signature, examples: Examples, model: Any, settings: ExportSettings, path: Path
) -> Any:
    _make_traceable(model, signature, opset := settings.opset)
    decoder = resolve_name(settings.decoder) if settings.decoder else FlatDecoder
    # The tracer warns of every branch on a shape. `export_check` tells whether one mattered.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        module = (decoder(model) if signature.stateful else _Positional(model, signature)).eval()
        inputs, input_axes, output_axes = module.prepare_trace(context, examples)
        matrices = held_matrices.hold_back(module, len(inputs))
        failure = f"{context.model.name} cannot be exported at opset {opset}"
        with blaming(
            failure, way_around(signature), where=partial(line_of_operator, module, (*inputs, *matrices.values()))
        ):
            torch.onnx.export(
                module,
                (*inputs, *matrices.values()),
                str(path),
                input_names=[*input_axes, *matrices],
                output_names=list(output_axes),
                dynamic_axes=input_axes | output_axes,
                opset_version=opset,
                dynamo=False,  # Several times quicker, and it names nodes after their modules, which `exclude` needs.
            )
    traced = graphs.load(path)
    held_matrices.put_back(traced.graph, matrices)
    return traced


def _make_traceable(model: Any, signature: Signature, opset: int) -> None:
    experts.make_traceable(model)
    torch.onnx.register_custom_op_symbolic("aten::copy", _copy_in_onnx, opset)
    for layer in model.modules() if signature.stateful else ():
        if isinstance(layer, Conv1D):  # GPT-2's would become Gemm nodes, which weight-only quantization skips.
            layer.forward = partial(lambda layer, hidden: hidden @ layer.weight + layer.bias, layer)


def _copy_in_onnx(graph: Any, target: Any, source: Any, _non_blocking: Any = None) -> Any:
    """`longrope` chooses its frequencies by the text's length, and copies them into a buffer."""
    return graph.op("Expand", source, graph.op("Shape", target))


class _Positional(torch.nn.Module):  # type: ignore[misc]
    """The exporter wants tensors in and out, by position."""

    def __init__(self, model: Any, signature: Signature) -> None:
        super().__init__()
        self.model, self.signature = model, signature

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        tensors = tuple(tensor.to(self.model.dtype) if tensor.is_floating_point() else tensor for tensor in tensors)
        names = (each.name for each in self.signature.inputs)
        returned = self.model(**dict(zip(names, tensors, strict=True)))
        return tuple(returned[each.name] for each in self.signature.outputs)

    def prepare_trace(self, context: Context, examples: Examples) -> tuple[tuple[Any, ...], Axes, Axes]:
        """The tensors to trace with, and the axes of the inputs and of the outputs."""
        batch = examples.synthetic(_TRACED_ROWS, min(_TRACED_LENGTH, context.model.max_length or _TRACED_LENGTH))
        input_axes = {tensor.name: tensor.axes for tensor in self.signature.inputs}
        output_axes = {tensor.name: tensor.axes for tensor in self.signature.outputs}
        return tuple(torch.tensor(batch[name]) for name in input_axes), input_axes, output_axes


class FlatDecoder(torch.nn.Module):  # type: ignore[misc]
    """A causal language model, with its cache as plain tensors."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.keywords = set(inspect.signature(model.forward).parameters)

    def forward(self, input_ids: Any, attention_mask: Any, position_ids: Any, kept: Any, *past: Any) -> tuple[Any, ...]:
        # Without a config every layer keeps all its past, and the mask alone applies a sliding window.
        cache = DynamicCache()
        for index, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, index)
            cache.layers[index].keys, cache.layers[index].values = keys, values  # Not the copies that `update` made.
        # transformers has called the cache by both names.
        offered = {"cache": cache, "past_key_values": cache, "position_ids": position_ids, "logits_to_keep": kept}
        accepted = {name: value for name, value in offered.items() if name in self.keywords}
        logits = self.model(input_ids=input_ids, attention_mask=attention_mask, use_cache=True, **accepted).logits
        logits = logits if "logits_to_keep" in accepted else logits[:, kept]
        present = (tensor for layer in cache.layers for tensor in (layer.keys, layer.values))
        return logits, logits[:, -1].argmax(-1), *present

    def prepare_trace(self, context: Context, _: Examples) -> tuple[tuple[Any, ...], Axes, Axes]:
        """As for `_Positional`."""
        inputs = self.example_inputs(context)
        parts = [f"{layer}.{part}" for layer in range(len(inputs[4:]) // 2) for part in ("key", "value")]
        input_axes = {
            "input_ids": {0: "batch", 1: "sequence"},
            "attention_mask": {0: "batch", 1: "total_sequence"},
            "position_ids": {0: "batch", 1: "sequence"},
            "logit_positions": {0: "kept"},
            **{PAST + part: {0: "batch", 2: "past_sequence"} for part in parts},
        }
        output_axes = {"logits": {0: "batch", 1: "kept"}, "next_token": {0: "batch"}}
        output_axes |= {PRESENT + part: {0: "batch", 2: "total_sequence"} for part in parts}
        return inputs, input_axes, output_axes

    def example_inputs(self, context: Context) -> tuple[Any, ...]:
        """Padding, a past and several new tokens, so that a trace takes no shortcut that only one case allows."""
        vocabulary = context.model.vocab_size
        tokens = torch.tensor(np.random.default_rng(0).integers(vocabulary // 4, vocabulary * 3 // 4, (2, 5)))
        mask = torch.ones_like(tokens).triu()  # The second row is padded on the left.
        positions = (mask.cumsum(1) - 1).clamp(min=0)
        with torch.no_grad():
            past = self._cache_after(context.model.name, tokens[:, :2], mask[:, :2], positions[:, :2])
        return tokens[:, 2:], mask, positions[:, 2:], torch.tensor([1, 2]), *past

    def _cache_after(self, name: str, *prompt: Any) -> list[Any]:
        refusal = UserError(
            f"{name} keeps a state other than keys and values, so it cannot be exported; {_USE_PYTORCH}"
        )
        if getattr(self.model, "_is_stateful", False):
            raise refusal
        try:
            _, _, *past = self(*prompt, torch.tensor([0]))
        except (AttributeError, ValueError, IndexError) as error:
            raise refusal from error
        if not past or any(tensor is None or tensor.dim() != 4 for tensor in past):
            raise refusal
        return [tensor.contiguous() for tensor in past]
