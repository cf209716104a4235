"""The model as an ONNX file, for backends that read one. It is the very file that `onnxruntime` runs in fp32."""

from dataclasses import replace

from runner.records import Artifact
from runner.spec.onnxruntime import OnnxRuntime
from runner.worker.backends.base import Examples
from runner.worker.backends.onnxruntime.artifacts import build_artifact
from runner.worker.context import Context
from runner.worker.signature import Signature


def onnx_graph(context: Context, signature: Signature, examples: Examples, *, prune: bool = True) -> Artifact:
    """The cached export, or the user's own graph. Its `details["digest"]` changes whenever the content does."""
    options = OnnxRuntime.model_validate({"threads": context.threads, "prune": prune})
    job = context.job.model_copy(update={"experiment": options})
    assignment = context.assignment.model_copy(update={"job": job})
    return build_artifact(replace(context, assignment=assignment), signature, examples)
