"""Says how a graph was opened: to an exported script, and to Triton Inference Server."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from runner.backends.onnx.cpu_session import OPTIMIZATION_LEVELS, lean_session
from runner.backends.onnx.feeds import DECODER, numpy_type
from runner.backends.onnx.parts import part_artifact
from runner.backends.onnx.shipping import graph_runtime
from runner.backends.onnxruntime.options import OnnxRuntime
from runner.backends.onnxruntime.providers import providers_for
from runner.contracts.backend import Backend
from runner.contracts.context import Context, versions
from runner.contracts.shipped import Shipped
from runner.contracts.signature import Signature
from runner.core.errors import UserError
from runner.core.records import Artifact

# A CUDA graph needs buffers that stay in place, and the others name folders of our cache.
_NOT_SHIPPED = ("enable_cuda_graph", "trt_engine_cache", "trt_timing_cache")
_TRITON_LEVELS = {"basic": -1, "extended": 1, "none": 2}  # Its default is all.


def shipped(backend: Backend, artifact: Artifact, signature: Signature) -> Shipped:
    context = backend.context
    options = cast(OnnxRuntime, context.job.experiment)
    providers = [
        (name, {key: value for key, value in own.items() if not key.startswith(_NOT_SHIPPED)})
        for name, own in providers_for(context, part_artifact(artifact, DECODER) if signature.decoding else artifact)
    ]
    settings = {"providers": providers, "optimization": OPTIMIZATION_LEVELS[options.optimization].name}
    library = "onnxruntime-gpu" if versions("onnxruntime-gpu") else "onnxruntime"
    found = graph_runtime(backend, artifact, signature, Path(__file__).with_name("shipped.py"), settings, library)
    extras = "[cuda,cudnn]" if context.device == "cuda" else ""
    left_out = " and ".join(f"`{key}`" for key in ("cuda_graph", "shared_cache") if getattr(options, key))
    usage = f"The script does not keep buffers in place, as {left_out} did, so it is slower." if left_out else ""
    return replace(
        found, requirements=(library + extras, *(["tensorrt-cu13-libs"] if options.addon() else [])), usage=usage
    )


def triton_config(context: Context, artifact: Artifact, signature: Signature) -> str:
    options = cast(OnnxRuntime, context.job.experiment)
    if signature.stateful or Path(artifact.path).is_dir():
        raise UserError("Triton's ONNX backend does not generate text; leave out --triton")
    if options.provider == "tensorrt":
        raise UserError('a Triton repository is not written for TensorRT; leave out --triton, or use provider = "cuda"')
    session = lean_session(Path(artifact.path), 1)
    lines = ['backend: "onnxruntime"', f"default_model_filename: {json.dumps(Path(artifact.path).name)}"]
    lines.append("max_batch_size: 0  # Requests are not joined, as that would change what was measured.")
    lines += [f"input {_tensor(each)}" for each in session.get_inputs()]
    lines += [f"output {_tensor(each)}" for each in session.get_outputs()]
    lines.append(f"instance_group {{ count: 1 kind: KIND_{'GPU' if context.device == 'cuda' else 'CPU'} }}")
    lines.append(f'parameters {{ key: "intra_op_thread_count" value {{ string_value: "{context.threads}" }} }}')
    if level := _TRITON_LEVELS.get(options.optimization):
        lines.append(f"optimization {{ graph {{ level: {level} }} }}")
    return "\n".join(lines) + "\n"


def _tensor(declared: Any) -> str:
    kind, dims = (
        numpy_type(declared).replace("float", "fp").upper(),
        [size if isinstance(size, int) else -1 for size in declared.shape],
    )
    shape = f"dims: {dims}" if dims else "dims: [1] reshape { shape: [] }"
    return f"{{ name: {json.dumps(declared.name)} data_type: TYPE_{kind} {shape} }}"
