"""The `onnxruntime` backend. Only making a graph imports torch or onnx; loading one needs onnxruntime alone."""

from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, cast

from runner.backends.compilers import compile_ahead
from runner.backends.onnx.artifacts import FILE, RECIPE, SourceGraph, as_artifact, onnx_layers
from runner.backends.onnx.options import ExportSettings
from runner.backends.onnx.parts import build_parts
from runner.backends.onnx.parts_session import PartsSession
from runner.backends.onnx.quantization import quantization_key, with_defaults
from runner.backends.onnx.quantized_share import add_quantized_share
from runner.backends.onnxruntime.fused_graph import fused_graph
from runner.backends.onnxruntime.options import OnnxRuntime, Quantization
from runner.contracts.backend import Backend, Examples, Session
from runner.contracts.context import versions
from runner.contracts.shipped import Shipped
from runner.contracts.signature import Signature
from runner.core.errors import UserError
from runner.core.records import Artifact

_NEEDED = ("onnx", "onnx-ir", "torch", "transformers")
_GROUPED_DECODER = "runner.backends.onnxruntime.grouped_attention:GroupedDecoder"


class OnnxRuntimeBackend(Backend):
    @property
    def options(self) -> OnnxRuntime:
        return cast(OnnxRuntime, self.context.job.experiment)

    def preload(self) -> None:
        import_module(f"{__package__}.shared_cache")  # With the session that it extends.

    def versions(self) -> dict[str, str]:
        runtimes, tools = versions("onnxruntime", "onnxruntime-gpu"), versions(*_NEEDED)
        if missing := [name for name in _NEEDED if name not in tools] if runtimes else ["onnxruntime"]:
            extra = "onnxruntime-gpu" if self.context.device == "cuda" else "onnxruntime"
            raise UserError(f"{missing[0]} is not installed; install evenbench with its `{extra}` extra")
        return runtimes | tools | (versions("tensorrt-cu13-libs") if self.options.addon() else {})

    def build(self, signature: Signature, examples: Examples) -> Artifact:
        context, settings = self.context, self.options.quantization
        if signature.decoding and not signature.part:
            if key := next((key for key in ("fuse", "shared_cache", "cuda_graph") if getattr(self.options, key)), None):
                raise UserError(f"`{key}` is not for a model with an encoder and a decoder; remove it")
            return build_parts(self, signature, examples)
        if self.options.fuse:
            return fused_graph(context, signature, examples, partial(self.load, signature=signature))
        source = self.source_graph(signature, examples)
        artifact = self._quantized(source, settings, examples) if settings else source.checked()
        if self.options.provider == "tensorrt":  # It builds an engine whenever it meets a shape out of its range.
            shapes = context.shapes
            compile_ahead(context, self.load(artifact, signature), shapes, examples, "building TensorRT engines")
        if self.options.shared_cache:
            from runner.backends.onnxruntime.shared_cache_proof import prove_shared_cache

            prove_shared_cache(context, artifact, signature, examples)
        return artifact

    def load(self, artifact: Artifact, signature: Signature) -> Session:
        from runner.backends.onnxruntime.session import OnnxRuntimeSession
        from runner.backends.onnxruntime.shared_cache import SharedCacheSession

        if signature.decoding and not signature.part:
            return PartsSession(self, artifact, signature)
        kind = SharedCacheSession if self.options.shared_cache else OnnxRuntimeSession
        return kind(self.context, artifact, signature)

    def shipped(self, artifact: Artifact, signature: Signature) -> Shipped:
        from runner.backends.onnxruntime.shipping import shipped

        return shipped(self, artifact, signature)

    def triton_config(self, artifact: Artifact, signature: Signature) -> str:
        from runner.backends.onnxruntime.shipping import triton_config

        return triton_config(self.context, artifact, signature)

    def source_graph(self, signature: Signature, examples: Examples) -> SourceGraph:
        options = self.options
        decoder = _GROUPED_DECODER if options.shared_cache else None
        settings = ExportSettings(options.dtype, options.opset, options.prune, decoder)
        return SourceGraph(self.context, signature, examples, settings)

    def _quantized(self, source: SourceGraph, asked: Quantization, examples: Examples) -> Artifact:
        context, errors = self.context, source.check()
        on_cpu = context.device == "cpu" and asked.mode != "weight-only"
        settings = with_defaults(context, asked, multiplies_int8_on_cpu=on_cpu)

        def make(folder: Path) -> dict[str, Any]:
            from runner.backends.onnxruntime.quantize import quantize

            graph = source.unchecked
            return graph.details | quantize(context, settings, Path(graph.path), folder / FILE, examples)

        key = {
            "graph": source.identity,
            **quantization_key(context, settings),
            "for_tensorrt": self.options.provider == "tensorrt",
            "recipe": RECIPE,
            **versions("onnxruntime", "onnxruntime-gpu", "onnx", "onnx-ir"),
        }
        artifact = as_artifact(context, context.cache.get("quantized", key, make), FILE, **errors)
        remedy = "ONNX Runtime cannot quantize those; try another backend."
        if settings.exclude or settings.operators:
            remedy = "Narrow `exclude`, or widen `operators`."
        use_static = 'Set quantization.mode = "static", which has quick int8 convolutions.'
        conv_remedy = remedy if settings.mode == "static" else use_static
        add_quantized_share(context, artifact, examples, onnx_layers, remedy, conv_remedy)
        return artifact
