"""A graph loaded in ONNX Runtime. On a GPU its inputs wait there, and its outputs and a decoder's cache stay there."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
from onnxruntime import OrtValue

from runner.backends.onnx.cpu_session import CPU, OPTIMIZATION_LEVELS
from runner.backends.onnx.feeds import prefill_feed
from runner.backends.onnx.session import GraphSession
from runner.backends.onnxruntime.cuda_graphs import CudaGraphs
from runner.backends.onnxruntime.profiling import profiled
from runner.backends.onnxruntime.providers import nodes_by_provider, open_session, records_graphs
from runner.contracts.context import Context
from runner.contracts.profile import Span
from runner.contracts.signature import Array, Batch, Signature
from runner.core.records import Artifact, Runtime


class OnnxRuntimeSession(GraphSession):
    def __init__(self, context: Context, artifact: Artifact, signature: Signature) -> None:
        self._session = session = open_session(context, artifact)
        self._device, self._artifact = context.device, artifact
        self._latest: Any = None  # The binding that was run last.
        super().__init__(session.get_inputs(), [output.name for output in session.get_outputs()], signature)
        self._graphs: CudaGraphs | None = None
        if records_graphs(session) and not self.is_decoder:  # A decoder records only its decode step.
            self._graphs = CudaGraphs(session, list(self.outputs.values()), self._device, artifact.details["dtype"])

    def runtime(self) -> Runtime:
        settings, provider = self._session.get_session_options(), self._session.get_providers()[0]
        names = {level: name for name, level in OPTIMIZATION_LEVELS.items()}
        details = {
            "optimization": names[settings.graph_optimization_level],
            "nodes_by_provider": nodes_by_provider(self._session),
            "provider_options": self._session.get_provider_options().get(provider, {}),
            "cuda_graph": records_graphs(self._session),
        }
        device, threads = "cpu" if provider == CPU else "cuda", settings.intra_op_num_threads
        dtype = self._artifact.details["dtype"]  # Read from the graph's weights when it was built.
        return Runtime(device=device, dtype=dtype, threads=threads, provider=provider, details=details)

    def bind(self, batch: Batch) -> Callable[[], Any]:
        if self._graphs:
            return self._graphs.bind(self.feed(batch))
        if self._device == "cpu" and not self.is_decoder:
            return partial(self._session.run, list(self.outputs.values()), self.feed(batch))
        return partial(self._run_bound, self._binding(self.tensors(self.feed(batch), on_device=True)))

    def to_numpy(self, returned: Any) -> Batch:
        if self._graphs:
            arrays = self._graphs.read(returned)
        else:
            arrays = returned if isinstance(returned, list) else returned.copy_outputs_to_cpu()
        return {
            name: array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
            for name, array in zip(self.outputs, arrays, strict=True)
        }

    def last_logits(self, batch: Batch, count: int) -> Array:
        return self.to_numpy(self._session.run(["logits"], prefill_feed(self.inputs, batch, count)))["logits"]

    def profile(self) -> AbstractContextManager[list[Span]]:
        return profiled(self._session)

    def tensors(self, feed: Batch, *, on_device: bool = False) -> dict[str, Any]:
        device = self._device if on_device else "cpu"
        return {
            name: OrtValue.ortvalue_from_numpy(np.ascontiguousarray(array), device if array.size else "cpu")
            for name, array in feed.items()
        }

    def run_step(self, tensors: dict[str, Any], step: int) -> tuple[Array, Iterable[tuple[str, Any]]]:
        binding = self._binding(tensors)  # It keeps its outputs' shapes, and the cache grows, so each step has its own.
        binding.bind_output("next_token", "cpu")
        for name in self.cache.values():
            binding.bind_output(name, self._device)
        self._session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        binding.clear_binding_inputs()  # Its outputs keep it alive, and it would keep the old cache.
        token, *cache = binding.get_outputs()
        return token.numpy(), zip(self.cache, cache, strict=True)

    def _binding(self, tensors: dict[str, Any]) -> Any:
        binding = self._session.io_binding()
        for name, value in tensors.items():
            binding.bind_ortvalue_input(name, value)
        binding.synchronize_inputs()
        # A value made from an array borrows its memory, and the binding does not hold on to it.
        binding.values = tensors
        return binding

    def _run_bound(self, binding: Any) -> Any:
        """Only the latest binding keeps its outputs. Else each of hundreds of batches would be timed on new memory."""
        if binding is not self._latest:
            if self._latest:
                self._latest.clear_binding_outputs()
            for name in self.outputs.values():
                binding.bind_output(name, self._device)
            self._latest = binding
        self._session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        return binding
