"""What a backend from another package is made of. Its options import `runner.plugin`."""

from typing import Any

from runner.errors import UserError
from runner.records import Artifact, Notice, Runtime
from runner.worker.backends.base import Backend, Examples, Session
from runner.worker.backends.exported import onnx_graph
from runner.worker.context import Context, versions
from runner.worker.signature import Batch, Signature

__all__ = [
    "Artifact",
    "Backend",
    "Batch",
    "Context",
    "Examples",
    "Notice",
    "Runtime",
    "Session",
    "Signature",
    "UserError",
    "onnx_graph",
    "transformers_model",
    "versions",
]


def transformers_model(context: Context, signature: Signature) -> Any:
    """The model in fp32 on the CPU, in evaluation mode; with `no_weights`, random. This imports torch."""
    from runner.worker.modeling import load_model

    return load_model(context, signature, attention="eager")
