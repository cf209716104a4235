"""Exports a model to ONNX, and proves the graph against PyTorch on inputs that it was not traced with."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from runner.errors import UserError
from runner.worker.backends.base import Examples
from runner.worker.backends.onnxruntime import graphs
from runner.worker.backends.onnxruntime.artifacts import options_of
from runner.worker.backends.onnxruntime.feeds import feed_for
from runner.worker.backends.onnxruntime.providers import plain_session
from runner.worker.backends.onnxruntime.prune import prune_unused_tokens
from runner.worker.context import Context
from runner.worker.modeling import load_model
from runner.worker.signature import Batch, Signature

# Tracing keeps only the branches that it takes, so its batch has several rows and padding.
_TRACED_SHAPE = (2, 8)
_CHECKED_SHAPES = ((3, 21), (1, 5))
# As a share of the largest output. Rounding stays some ten times below these, and a wrong graph goes far above.
_TOLERANCE = {"fp32": 1e-3, "fp16": 5e-2}
_OWN_GRAPH = 'export it yourself and give the .onnx file as this experiment\'s `model`, or use backend = "pytorch"'


class _Positional(torch.nn.Module):  # type: ignore[misc]
    """The exporter wants tensors in and out, by position."""

    def __init__(self, model: Any, signature: Signature) -> None:
        super().__init__()
        self.model, self.signature = model, signature

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        tensors = tuple(tensor.to(self.model.dtype) if tensor.is_floating_point() else tensor for tensor in tensors)
        returned = self.model(
            **{each.name: tensor for each, tensor in zip(self.signature.inputs, tensors, strict=True)}
        )
        return tuple(returned[each.name] for each in self.signature.outputs)


def export(context: Context, signature: Signature, examples: Examples, path: Path) -> dict[str, Any]:
    """Write the graph to `path`, and return what the report says of it."""
    options = options_of(context)
    context.progress("exporting to ONNX")
    torch.set_num_threads(context.threads)
    # An fp16 graph is traced, not converted, so that it keeps in fp32 what the model's authors do.
    model = load_model(context, signature, dtype=options.dtype, attention="eager")
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:  # Above 2 GB, each weight is written as a file.
        traced = Path(folder, path.name)
        _trace(context, signature, examples, model, traced)
        graph = graphs.load(traced)
        graphs.tidy(graph)
        prunes = options.prune and not signature.stateful  # A decoder's graph was checked as it is.
        details: dict[str, Any] = {"pruned_nodes": prune_unused_tokens(graph) if prunes else 0}
        graphs.save(graph, path)
    if not signature.stateful:
        context.progress("checking the export")
        details["export_error"] = _check(context, _Positional(model, signature), examples, path)
    return details | graphs.describe(graph) | {"external_data": graphs.data_beside(path)}


def _trace(context: Context, signature: Signature, examples: Examples, model: Any, path: Path) -> None:
    opset = options_of(context).opset
    if signature.stateful:
        from runner.worker.backends.onnxruntime.decoder_export import export_decoder

        export_decoder(context, signature, model, path, opset)
        return
    tensors = (*signature.inputs, *signature.outputs)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():  # The check says more than they do.
            torch.onnx.export(
                _Positional(model, signature).eval(),
                _tensors(signature, examples.synthetic(*_fitting(context, _TRACED_SHAPE))),
                str(path),
                input_names=[tensor.name for tensor in signature.inputs],
                output_names=[tensor.name for tensor in signature.outputs],
                dynamic_axes={tensor.name: dict(enumerate(tensor.dynamic_axes)) for tensor in tensors},
                opset_version=opset,
                dynamo=False,  # Several times quicker, and it names nodes after their modules, which `exclude` needs.
            )
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"{context.model.name} cannot be exported at opset {opset} ({cause}); {_OWN_GRAPH}") from error


def _check(context: Context, model: _Positional, examples: Examples, path: Path) -> float:
    """The largest difference from PyTorch, as a share of the largest output."""
    session = plain_session(path, context.threads)
    errors = []
    for shape in _CHECKED_SHAPES:
        batch = examples.synthetic(*_fitting(context, shape))
        with torch.no_grad():
            expected = [tensor.float().numpy() for tensor in model(*_tensors(model.signature, batch))]
        try:
            found = session.run(None, feed_for(session.get_inputs(), batch))
        except Exception as error:  # Its errors share no narrower base.
            raise UserError(f"the export of {context.model.name} fails at {shape} ({error}); {_OWN_GRAPH}") from error
        errors += [_difference(*pair) for pair in zip(found, expected, strict=True)]
    worst = float(np.max(errors))
    if not worst <= _TOLERANCE[options_of(context).dtype]:  # NaN fails too.
        raise UserError(f"the export of {context.model.name} differs from PyTorch by {worst:.2%}; {_OWN_GRAPH}")
    return worst


def _difference(found: Any, expected: Any) -> float:
    if found.shape != expected.shape:
        return float("inf")
    return float(np.abs(found - expected).max() / max(np.abs(expected).max(), 1e-6))


def _fitting(context: Context, shape: tuple[int, int]) -> tuple[int, int]:
    return shape[0], min(shape[1], context.model.max_length or shape[1])


def _tensors(signature: Signature, batch: Batch) -> tuple[Any, ...]:
    return tuple(torch.tensor(batch[tensor.name]) for tensor in signature.inputs)
