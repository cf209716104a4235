"""A graph loaded in OpenVINO."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any

import numpy as np
import openvino as ov

from runner.backends.onnx.feeds import Input, prefill_feed
from runner.backends.onnx.session import GraphSession
from runner.backends.openvino.options import PRECISIONS
from runner.backends.openvino.profiling import Counted, profiled
from runner.contracts.context import Context
from runner.contracts.profile import Span
from runner.contracts.signature import Array, Batch, Signature
from runner.core.errors import UserError
from runner.core.records import Artifact, Runtime
from runner.machine.pinning import usable_cores

_HEAVY = ("FullyConnected", "Convolution", "MatMul")
_ONNX_TYPES = {"f16": "float16", "f32": "float", "f64": "double", "i32": "int32", "i64": "int64", "u8": "uint8"}


class OpenVinoSession(GraphSession):
    def __init__(self, context: Context, artifact: Artifact, signature: Signature) -> None:
        self._compiled, self._artifact = _compile(context, artifact), artifact
        names = [port.get_node().get_friendly_name().partition("/sink_port")[0] for port in self._compiled.outputs]
        super().__init__(inputs_of(self._compiled), names, signature)
        self._index = {name: index for index, name in enumerate(names)}
        # A decoder's step reads the cache where the last one wrote it. With two requests in turn, nothing is copied.
        self._requests = [self._compiled.create_infer_request() for _ in range(2 if self.cache else 1)]
        if context.assignment.is_profiled:
            self._requests = list(map(Counted, self._requests))

    def runtime(self) -> Runtime:
        facts = (op.get_rt_info() for op in self._compiled.get_runtime_model().get_ops())
        heavy = (layer for layer in facts if layer["layerType"].astype(str) in _HEAVY)
        read, layers = self._compiled.get_property, Counter(layer["runtimePrecision"].astype(str) for layer in heavy)
        if self._artifact.details.get("quantization") and not layers.keys() & {"i8", "u8"}:
            raise UserError("OpenVINO computes no layer of the quantized graph in int8 here; remove `quantization`")
        precision = read("INFERENCE_PRECISION_HINT").get_type_name()
        return Runtime(
            device="".join(read("EXECUTION_DEVICES")).lower(),
            dtype=next((ours for ours, its in PRECISIONS.items() if its == precision), precision),
            threads=read("INFERENCE_NUM_THREADS"),
            details={"layers_by_precision": dict(layers)},
        )

    def bind(self, batch: Batch) -> Callable[[], Any]:
        return partial(self._requests[0].infer, self.tensors(self.feed(batch)), share_outputs=True)

    def to_numpy(self, returned: Any) -> Batch:
        """Copies, as the next call writes over what this one returned."""
        arrays = {ours: returned[self._index[its]] for ours, its in self.outputs.items()}
        return {
            name: each.astype(np.float32 if each.dtype.kind == "f" else each.dtype) for name, each in arrays.items()
        }

    def last_logits(self, batch: Batch, count: int) -> Array:
        tensors = self.tensors(prefill_feed(self.inputs, batch, count))
        return self.to_numpy(self._requests[0].infer(tensors, share_outputs=True))["logits"]

    def profile(self) -> AbstractContextManager[list[Span]]:
        return profiled(self._requests)

    def tensors(self, feed: Batch, *, on_device: bool = False) -> dict[str, Any]:
        return {name: ov.Tensor(np.ascontiguousarray(array)) for name, array in feed.items()}

    def run_step(self, tensors: dict[str, Any], step: int) -> tuple[Array, Iterable[tuple[str, Any]]]:
        request = self._requests[step % 2]
        request.set_tensors(tensors)
        request.infer(share_outputs=True)
        cache = ((past, request.get_output_tensor(self._index[present])) for past, present in self.cache.items())
        return request.get_output_tensor(self._index["next_token"]).data, cache


@cache
def shared_core() -> Any:
    """A Core that uses the CPU replaces the stack for signal handlers, and puts the old one back when it is freed. If
    that was another Core's and is gone, the next signal crashes the process. So there is one, and it is never freed."""
    return ov.Core()


def _compile(context: Context, artifact: Artifact) -> Any:
    core, settings = shared_core(), artifact.details["compile_with"]
    # Without the instructions, OpenVINO may emulate bf16, or use fp32 instead.
    if context.job.experiment.dtype == "bf16" and "BF16" not in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        raise UserError('this CPU has no bf16 instructions that OpenVINO can use; remove dtype = "bf16"')
    threading = {
        "INFERENCE_NUM_THREADS": context.threads,
        "NUM_STREAMS": 1,
        "ENABLE_HYPER_THREADING": context.threads > len(usable_cores()),
        "ENABLE_CPU_PINNING": False,  # A launch pins the threads of every backend alike.
        "PERF_COUNT": context.assignment.is_profiled,
    }
    try:
        return core.compile_model(artifact.path, "CPU", settings | threading)
    except RuntimeError as error:
        cause = cause_of(error)
        raise UserError(f'OpenVINO cannot compile the graph ({cause}); use backend = "onnxruntime"') from error


def inputs_of(model: Any) -> list[Input]:
    """As the ONNX graph that it came from declares them. `model` may be compiled or not."""
    inputs = []
    for port in model.inputs:
        kind, shape = port.get_element_type().get_type_name(), port.get_partial_shape()
        sizes = [size.get_length() if size.is_static else None for size in shape] if shape.rank.is_static else []
        # A tensor also takes the names of the nodes that only passed it on. Its node has the one that the file gave.
        name = port.get_node().get_friendly_name()
        inputs.append(Input(name, f"tensor({_ONNX_TYPES.get(kind, 'bool' if kind == 'boolean' else kind)})", sizes))
    return inputs


def cause_of(error: Exception) -> str:
    """OpenVINO starts a message with each source file that the error passed through."""
    lines = [line.strip() for line in str(error).splitlines()]
    return " ".join(line for line in lines if line and not line.startswith(("Exception from", "Check '")))[:500]
