"""The options of the `onnxruntime` backend."""

from typing import Annotated, Literal

from pydantic import Field

from runner.spec.experiment import Experiment
from runner.spec.fields import Lower, Several, Table, Text


class Quantization(Table):
    """How the exported graph is quantized."""

    mode: Annotated[Literal["dynamic"], Lower] = Field("dynamic", description="When activation scales are found.")
    exclude: Several[Text] = Field((), description="Patterns of node names to keep in floating point.")


class OnnxRuntime(Experiment):
    """Exports the model to ONNX, and runs that file in ONNX Runtime."""

    backend: Annotated[Literal["onnxruntime"], Lower] = Field("onnxruntime", description="Selects this backend.")
    quantization: Quantization | None = Field(None, description="Quantize the graph.")

    def describe_quantization(self) -> str | None:
        return f"{self.quantization.mode} int8" if self.quantization else None
