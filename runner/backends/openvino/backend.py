"""The `openvino` backend. Only making a graph imports torch, onnx or NNCF; loading one needs openvino alone."""

from importlib import import_module
from pathlib import Path
from typing import Any, cast

from runner.backends.onnx.artifacts import as_artifact, onnx_graph
from runner.backends.onnx.feeds import DECODER
from runner.backends.onnx.parts import build_parts
from runner.backends.onnx.parts_session import PartsSession
from runner.backends.onnx.quantization import quantization_key, with_defaults
from runner.backends.onnx.quantized_share import Layer, add_quantized_share
from runner.backends.onnx.shipping import graph_runtime
from runner.backends.openvino.options import PRECISIONS, OpenVino
from runner.contracts.backend import Backend, Examples, Session
from runner.contracts.context import Context, versions
from runner.contracts.shipped import Shipped
from runner.contracts.signature import Signature
from runner.core.errors import UserError
from runner.core.records import Artifact

_NEEDED = ("openvino", "nncf", "onnx", "onnx-ir", "torch", "transformers")
FILE, WEIGHTS = "model.xml", "model.bin"
# Raise this whenever a change to our code changes the graphs that it makes.
_RECIPE = 1
_FROM_THE_SOURCE = ("pruned_nodes", "export_error", "quantized_share")


class OpenVinoBackend(Backend):
    def preload(self) -> None:
        import_module(f"{__package__}.session")  # Threads start with the first Core, which only a launch makes.

    def versions(self) -> dict[str, str]:
        found = versions(*_NEEDED)
        missing = [name for name in _NEEDED if name not in found]
        if not versions("onnxruntime", "onnxruntime-gpu"):  # It proves the export.
            missing.append("onnxruntime")
        if missing:
            raise UserError(f"{missing[0]} is not installed; install evenbench with its `openvino` extra")
        return found

    def build(self, signature: Signature, examples: Examples) -> Artifact:
        """Converts the ONNX graph. fp32 and bf16 share one file, as the type is chosen when it is loaded."""
        context, options = self.context, cast(OpenVino, self.context.job.experiment)
        if signature.decoding and not signature.part:
            return build_parts(self, signature, examples)
        source = onnx_graph(context, signature, examples, prune=options.prune)
        settings = with_defaults(context, options.quantization) if options.quantization else None

        def make(folder: Path) -> dict[str, Any]:
            from runner.backends.openvino.convert import convert

            return convert(context, Path(source.path), folder / FILE, settings, examples)

        key = {"graph": source.details["digest"], "recipe": _RECIPE, **versions("openvino")}
        if settings:
            key |= quantization_key(context, settings) | versions("nncf")
        details = {name: value for name, value in source.details.items() if name in _FROM_THE_SOURCE}
        details["external_data"] = [WEIGHTS]
        # Left to itself, OpenVINO computes in bf16 wherever the CPU has it.
        details["compile_with"] = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": PRECISIONS[options.dtype]}
        artifact = as_artifact(context, context.cache.get("converted", key, make), FILE, **details)
        if settings:
            remedy = "Narrow `exclude`." if settings.exclude else 'NNCF does not quantize those; try dtype = "bf16".'
            add_quantized_share(context, artifact, examples, _layers, remedy)
        return artifact

    def load(self, artifact: Artifact, signature: Signature) -> Session:
        from runner.backends.openvino.session import OpenVinoSession

        if signature.decoding and not signature.part:
            return PartsSession(self, artifact, signature)
        return OpenVinoSession(self.context, artifact, signature)

    def shipped(self, artifact: Artifact, signature: Signature) -> Shipped:
        settings = {"compile_with": artifact.details.get(DECODER, artifact.details)["compile_with"]}
        return graph_runtime(self, artifact, signature, Path(__file__).with_name("shipped.py"), settings, "openvino")


def _layers(context: Context, path: Path, examples: Examples, length: int) -> list[Layer]:
    from runner.backends.openvino.layers import layers_of

    return layers_of(context, path, examples, length)
