"""The options of the `pytorch` backend that say how its model is loaded."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, field_validator, model_serializer, model_validator

from runner.spec.experiment import Options, TuningRecipe
from runner.spec.fields import Digits, Hyphenated, Lower, Table, short_for

if TYPE_CHECKING:
    from runner.spec.model import Job

FLASH_ATTENTION = "flash_attention_2"

_DYNAMIC = {"quantization": {"mode": "dynamic"}}
_INT8, _INT4, _NF4 = (
    {"quantization": {"mode": "weight-only", "bits": bits, "library": library}}
    for bits, library in ((8, "torchao"), (4, "torchao"), (4, "bitsandbytes"))
)
_GRAPH = {"dtype": "bf16", "cuda_graph": True}
# Untuned, the compiler has torchao's int8 weights converted to floats at each call.
_TUNED = {"compile": "max-autotune-no-cudagraphs"}
# Storing only the weights as integers pays where a step reads them all for one token.
_GENERATION = "text-generation"

LOADING_RECIPES = {
    "cpu": [
        TuningRecipe(114, "dynamic-int8", _DYNAMIC),
        TuningRecipe(135, "dynamic-int8-compile", _DYNAMIC | {"compile": True}, last_resort=True),
    ],
    "cuda": [
        TuningRecipe(75, "weight-only-int4-cuda-graph", _INT4 | _GRAPH, only_task=_GENERATION),
        TuningRecipe(95, "weight-only-nf4-cuda-graph", _NF4 | _GRAPH | {"dtype": "fp16"}, only_task=_GENERATION),
        TuningRecipe(160, "dynamic-int8-compile-cuda-graph", _DYNAMIC | _GRAPH | {"compile": True}, last_resort=True),
        TuningRecipe(
            170, "weight-only-int8-compile-cuda-graph", _INT8 | _GRAPH | _TUNED, only_task=_GENERATION, last_resort=True
        ),
    ],
}


class TorchQuantization(Table):
    """How the model's linear layers are quantized. Its embeddings and its head stay in floating point."""

    mode: Annotated[Literal["dynamic", "weight-only"], Hyphenated] = Field(
        "dynamic", description="Activations are quantized too, at each call, or only weights are stored as integers."
    )
    bits: Annotated[Literal[4, 8], Digits] = Field(8, description="Per weight. 4 is for `weight-only`.")
    library: Annotated[Literal["torchao", "bitsandbytes"], Lower] = Field(
        "torchao", description="bitsandbytes has `dynamic` with 8 bits (LLM.int8) and `weight-only` with 4 (NF4)."
    )

    @field_validator("mode", mode="before")
    @classmethod
    def _not_static(cls, mode: Any) -> Any:
        if str(mode).strip().lower() == "static":
            raise ValueError('PyTorch has no static quantization here; use "dynamic", or backend = "onnxruntime"')
        return mode

    @model_validator(mode="after")
    def _has_kernels(self) -> Self:
        if self.mode == "dynamic" and self.bits == 4:
            raise ValueError('bits = 4 does not apply to dynamic quantization; remove it, or set mode = "weight-only"')
        if (self.library, self.mode, self.bits) == ("bitsandbytes", "weight-only", 8):
            raise ValueError('with 8 bits, bitsandbytes quantizes activations too; set mode = "dynamic", or bits = 4')
        return self

    @property
    def is_torchao_int4(self) -> bool:
        return (self.library, self.bits) == ("torchao", 4)

    def __str__(self) -> str:
        kind = "nf4" if (self.library, self.bits) == ("bitsandbytes", 4) else f"int{self.bits}"
        return f"{self.mode} {kind} ({self.library})"


class LoadingOptions(Options):
    uses_several_gpus = True

    attention: Annotated[Literal["eager", "sdpa", "flash_attention_2", "flex_attention"], Lower] | None = Field(
        None, description="The attention implementation. Default: the model's."
    )
    quantization: Annotated[TorchQuantization, short_for("mode")] | None = Field(
        None, description="Quantize the model, and measure the saved copy."
    )
    hub_kernels: bool = Field(
        False, description="On CUDA, run the kernels from the Hub that transformers names for the model's layers."
    )
    align_weights: bool = Field(
        False, description="Where unaligned weights would slow a CPU, measure and ship an aligned copy of them."
    )

    merge_adapter: bool = Field(True, description="For a PEFT adapter: if false, run it beside its base's weights.")

    @model_serializer(mode="wrap")
    def _without_unused_alignment(self, handler: SerializerFunctionWrapHandler) -> Any:
        """Fingerprints hash this, and those of specs that are older than the key must stay as they were."""
        return {key: value for key, value in handler(self).items() if value or key != "align_weights"}

    @model_validator(mode="after")
    def _dtype_has_kernels(self) -> Self:
        if self.quantization and self.quantization.is_torchao_int4 and self.dtype != "bf16":
            raise ValueError('the int4 kernel of torchao takes only bf16; set dtype = "bf16"')
        if self.quantization and not self.merge_adapter:
            raise ValueError("quantization starts from the merged weights; remove `merge_adapter`")
        return self

    def merges_adapter(self) -> bool:
        return self.merge_adapter

    def job_refusal(self, job: "Job", task: str | None) -> str | None:
        if job.source == "transformers":
            return None
        if self.quantization:
            return 'PyTorch quantizes only transformers models here; use backend = "onnxruntime" or "openvino"'
        asked = {"attention": self.attention, "hub_kernels": self.hub_kernels, "gpus": self.gpus > job.ranks}
        return next((f"`{key}` is only for transformers models; remove it" for key in asked if asked[key]), None)

    def describe_quantization(self) -> str | None:
        return str(self.quantization) if self.quantization else None

    def hub_kernels_for(self) -> frozenset[str]:
        if not self.hub_kernels:
            return frozenset()
        return frozenset({"layers", "attention"} if self.attention == FLASH_ATTENTION else {"layers"})

    def refusal(self, device: str) -> str | None:
        if device == "cuda":
            return super().refusal(device)
        if self.quantization and self.quantization.is_torchao_int4:
            return 'the int4 kernel of torchao is for CUDA; set library = "bitsandbytes", or add only_on = "cuda"'
        if self.hub_kernels:
            return 'transformers names no Hub kernels for a CPU; remove `hub_kernels`, or add only_on = "cuda"'
        if self.attention == FLASH_ATTENTION:
            return f'attention = "{FLASH_ATTENTION}" exists only on CUDA; use "sdpa", or add only_on = "cuda"'
        return super().refusal(device)
