"""The options that the backends which start from the ONNX export have in common."""

from dataclasses import dataclass
from types import MappingProxyType
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator

from runner.spec.experiment import Options
from runner.spec.fields import Several, Text, WeightsFile, is_local
from runner.spec.sources import is_graph

# What `exclude` takes besides patterns.
KINDS = ("layer_norm", "gelu", "softmax", "residual", "embeddings")
DEFAULT_OPSET = 17  # The first with LayerNormalization.


def _kind(value: Any) -> Any:
    """`LayerNorm` and `layer norm` can only mean the kind."""
    letters = "".join(c for c in str(value).lower() if c not in " _-").removesuffix("s")
    return next((kind for kind in KINDS if kind.replace("_", "").removesuffix("s") == letters), value)


Exclusions = Several[Annotated[Text, BeforeValidator(_kind)]]
Prune = Annotated[bool, Field(description="Drop the exported graph's work on tokens that no output depends on.")]
ReduceRange = Annotated[
    bool | None,
    Field(description="Use 7 bits of each weight. Default: only on x86 CPUs without VNNI, where 8 can overflow."),
]


@dataclass(frozen=True)
class ExportSettings:
    """The options that change the exported file."""

    dtype: str = "fp32"
    opset: int = DEFAULT_OPSET
    prune: bool = True
    decoder: str | None = None  # `module:Class` of what is traced in place of `FlatDecoder`.


class OnnxOptions(Options):
    """The light half of a backend that starts from the ONNX export, and may calibrate on rows of its own."""

    has_image = True
    # Both name layers as the ONNX graph does, and only ONNX Runtime has the tools to rank them.
    layers_ranked_by = MappingProxyType({"backend": "onnxruntime", "quantization": {"mode": "static"}})

    file: WeightsFile | None = Field(
        None, description="A ready `.onnx` file in the repository or folder of `model`, in place of our export."
    )

    @field_validator("file")
    @classmethod
    def _names_a_graph(cls, file: str | None) -> str | None:
        if file and not is_graph(file):
            raise ValueError(f"must name an .onnx file, such as onnx/model.onnx, not {file}")
        return file

    @property
    def is_own_graph(self) -> bool:
        return is_graph(self.file or self.model)

    def weights_file(self) -> str | None:
        return self.file

    def local_paths(self) -> list[str]:
        rows = self.calibration_rows()
        return [*super().local_paths(), *([rows.path] if rows and rows.path and is_local(rows.path) else [])]
