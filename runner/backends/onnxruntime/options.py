"""The options of the `onnxruntime` backend."""

from difflib import get_close_matches
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from runner.backends.onnx.options import DEFAULT_OPSET, KINDS, Exclusions, OnnxOptions, Prune, ReduceRange
from runner.backends.onnxruntime.recipes import RECIPES
from runner.spec.addon import Addon
from runner.spec.experiment import CalibrationRows, Capability
from runner.spec.features import TASKS
from runner.spec.fields import Amount, Digits, Integer, Lower, Several, Table, Text, short_for

if TYPE_CHECKING:
    from runner.spec.model import Job

TENSORRT = Addon("tensorrt", library="libnvinfer.so.10")
DEFAULT_BLOCK_SIZE = 32
# The operators that each mode can quantize. Static quantization takes any.
_OPERATORS = {
    "dynamic": ("MatMul", "Gemm", "Gather", "Conv", "LSTM", "Attention", "EmbedLayerNormalization"),
    "weight-only": ("MatMul", "Gemm", "Gather"),
}
# Provider options that follow from other keys, or from the run.
_MANAGED_OPTIONS = {
    "device_id": "`device`",
    "use_tf32": "`tf32`",
    "trt_fp16_enable": "`dtype`",
    "trt_bf16_enable": "`dtype`",
    "trt_int8_enable": "`quantization`",
    "trt_engine_cache_path": "RUNNER_CACHE",
    "trt_timing_cache_path": "RUNNER_CACHE",
}


def _hyphenated(value: Any) -> Any:
    return value.strip().lower().replace("_", "-").replace("minmax", "min-max") if isinstance(value, str) else value


class Calibration(CalibrationRows):
    """How static quantization finds the range of each activation."""

    method: Annotated[Literal["min-max", "percentile", "entropy"], BeforeValidator(_hyphenated)] = Field(
        "percentile", description="The extremes, a percentile, or the range that loses least information."
    )
    percentile: Amount | None = Field(
        None, gt=50, le=100, description="For `percentile`: the percentage kept at either end. Default: 99.99."
    )
    moving_average: Amount | None = Field(
        None, gt=0, le=1, description="For `min-max`: average the rows' extremes, with this weight on each new row."
    )

    @model_validator(mode="after")
    def _keys_fit_method(self) -> Self:
        for key, method in (("percentile", "percentile"), ("moving_average", "min-max")):
            if getattr(self, key) is not None and self.method != method:
                raise ValueError(f'`{key}` does nothing for {self.method}; remove it, or set method = "{method}"')
        return self


class Quantization(Table):
    """How the graph is quantized."""

    mode: Annotated[Literal["dynamic", "static", "weight-only"], BeforeValidator(_hyphenated)] = Field(
        "dynamic",
        description="Activations get scales at each call, or from calibration, or only weights are stored as integers.",
    )
    bits: Annotated[Literal[4, 8], Digits] = Field(8, description="Per weight. 4 is for `weight-only`.")
    block_size: Annotated[Literal[16, 32, 64, 128, 256], Digits] | None = Field(
        None, description="For `weight-only`: how many weights share a scale. Default: 32."
    )
    symmetric: bool = Field(
        False, description="With `bits = 4`: give the blocks no zero points, which is a little faster and coarser."
    )
    operators: Several[Text] | None = Field(
        None,
        min_length=1,
        description="The ONNX operator types to quantize. "
        "Default: `MatMul`, `Gemm`, `Gather`, and `LSTM` if dynamic or `Conv` if static.",
    )
    per_channel: bool = Field(True, description="A scale for each output channel, and for each row of an embedding.")
    reduce_range: ReduceRange = None
    exclude: Exclusions = Field(
        (), description=f"What stays in floating point: patterns of node names, or the kinds {', '.join(KINDS)}."
    )
    calibration: Annotated[Calibration, short_for("method")] | None = Field(
        None, description="For `static`: the rows and the method."
    )

    @model_validator(mode="after")
    def _keys_fit_mode(self) -> Self:
        weight_only = self.mode == "weight-only"
        misfits = {
            "bits = 4": self.bits == 4 and not weight_only,
            "`symmetric`": self.symmetric and not weight_only,
            "`block_size`": self.block_size is not None and not weight_only,
            "`calibration`": self.calibration is not None and self.mode != "static",
            "`reduce_range`": self.reduce_range and weight_only,
            "per_channel = false": not self.per_channel and weight_only,
        }
        if misfit := next((key for key, found in misfits.items() if found), None):
            raise ValueError(f"{misfit} does not apply to {self.mode} quantization; remove it, or change `mode`")
        return self

    @model_validator(mode="after")
    def _operators_fit_mode(self) -> Self:
        known = _OPERATORS.get(self.mode, ())
        for name in self.operators or ():
            if known and name.lower() not in map(str.lower, known):
                hint = "".join(f" did you mean {near}?" for near in get_close_matches(name, known, n=1))
                raise ValueError(f"{self.mode} quantization cannot take {name};{hint} it takes {', '.join(known)}")
        return self


class OnnxRuntime(OnnxOptions):
    """Exports the model to ONNX, and runs that file in ONNX Runtime."""

    implementation = "runner.backends.onnxruntime.backend:OnnxRuntimeBackend"
    ranking_request = "runner.backends.onnxruntime.requests:RankLayers"
    tuning_recipes = RECIPES

    backend: Annotated[Literal["onnxruntime"], Lower] = Field("onnxruntime", description="Selects this backend.")
    opset: Integer = Field(DEFAULT_OPSET, ge=14, le=20, description="The ONNX operator set of the export.")
    prune: Prune = True
    optimization: Annotated[Literal["none", "basic", "extended", "all"], Lower] = Field(
        "all", description="How far ONNX Runtime optimizes the graph as it loads it."
    )
    quantization: Annotated[Quantization, short_for("mode")] | None = Field(None, description="Quantize the graph.")
    provider: Annotated[Literal["cuda", "tensorrt"], Lower] | None = Field(
        None, description="The execution provider on a GPU. Default: `cuda`."
    )
    provider_options: dict[str, bool | int | float | str] = Field(
        {}, description="Options of that provider, by ONNX Runtime's names."
    )
    tf32: bool = Field(False, description="On CUDA, allow TF32 in fp32 matrix products and convolutions.")
    fuse: bool = Field(
        False, description="Rewrite an encoder's attention, layer norms and GELU as ONNX Runtime's fused operators."
    )
    cuda_graph: bool = Field(False, description="On CUDA, record each shape's kernels once, and replay them.")
    shared_cache: bool = Field(
        False, description="For a decoder: fused attention that writes into one key-value cache of a fixed size."
    )

    @model_validator(mode="after")
    def _can_run_somewhere(self) -> Self:
        if self.dtype == "bf16":
            raise ValueError(
                'ONNX Runtime lacks bf16 kernels for these graphs; use fp16 on CUDA, or backend = "pytorch"'
            )
        if self.dtype == "fp16" and self.quantization and self.quantization.mode != "weight-only":
            raise ValueError(f"{self.quantization.mode} quantization starts from fp32; remove `dtype`")
        if self.is_own_graph and self.opset != DEFAULT_OPSET:
            raise ValueError("`opset` is for our export, and your own graph keeps the one that it has; remove it")
        return self

    @field_validator("provider_options")
    @classmethod
    def _only_safe_options(cls, options: dict[str, Any]) -> dict[str, Any]:
        for name, value in options.items():
            if name in _MANAGED_OPTIONS:
                raise ValueError(f"`{name}` is set for you; use {_MANAGED_OPTIONS[name]} instead")
            if "cuda_graph" in name and str(value).lower() not in ("false", "0"):
                raise ValueError(f"`{name}` would replay the first call on any input; use `cuda_graph` instead")
        return options

    def refusal(self, device: str) -> str | None:
        on_device = self._refusal_on_cuda() if device == "cuda" else self._refusal_on_cpu()
        if self.shared_cache and self.is_own_graph:
            return "`shared_cache` is for our export, and your own graph is never rewritten; remove it"
        return on_device or (self.refusal_to_fuse() if self.fuse else None)

    def job_refusal(self, job: "Job", task: str | None) -> str | None:
        if job.has_own_graph and (self.fuse or self.shared_cache):
            return "`fuse` and `shared_cache` are for our export, and your own graph is never rewritten; remove them"
        if task is None:
            return None
        if self.fuse and not (TASKS[task].reads_text or job.source == "transformers"):
            return "`fuse` is for transformers models like BERT; remove it"
        if not job.generates(task):
            return (
                f"`shared_cache` is for a decoder, and {task} keeps no cache; remove it" if self.shared_cache else None
            )
        if self.fuse:
            return "`fuse` is for encoders; for a decoder, set shared_cache = true instead"
        if self.cuda_graph and not self.shared_cache:
            return (
                "a decoder's CUDA graph needs a cache of a fixed size; add shared_cache = true, or remove `cuda_graph`"
            )
        if self.cuda_graph and not any((shape.new_tokens or 0) > 1 for shape in job.shapes(task)):
            return "a decoder's CUDA graph replays only decode steps, and [timing] has none; remove `cuda_graph`"
        return None

    def addon(self) -> Addon | None:
        return TENSORRT if self.provider == "tensorrt" else None

    def remedy_for_idle_gpu(self, capability: Capability, *, generates: bool) -> str | None:
        if self.cuda_graph or self.provider == "tensorrt" or self.is_own_graph:
            return None
        if generates:
            return (
                'Set dtype = "fp16", shared_cache = true and cuda_graph = true, which launch a token\'s work at once.'
            )
        if self.quantization:
            return None
        fuse = "" if self.fuse else " A model like BERT needs fuse = true for that."
        return f"Set cuda_graph = true, which launches a call's kernels at once.{fuse}"

    def describe_quantization(self) -> str | None:
        return f"{self.quantization.mode} int{self.quantization.bits}" if self.quantization else None

    def calibration_rows(self) -> Calibration | None:
        if self.quantization and self.quantization.mode == "static":
            return self.quantization.calibration or Calibration()
        return None

    def refusal_to_fuse(self) -> str | None:
        """Why `fuse` does not go with the other options; None if it does."""
        if self.is_own_graph:
            return "`fuse` is for our export, and your own graph is never rewritten; remove it, or fuse that yourself"
        if self.quantization:
            return "quantization would leave the fused attentions in floating point; remove `fuse` or `quantization`"
        if self.provider == "tensorrt":
            return "TensorRT fuses a graph itself, and cannot run ONNX Runtime's fused operators; remove `fuse`"
        return None

    def _refusal_on_cpu(self) -> str | None:
        fix = 'remove it, or add only_on = "cuda"'
        if self.dtype == "fp16":
            return f'on a CPU, ONNX Runtime would compute dtype = "fp16" in fp32; {fix}'
        if self.calibration_rows() and self.optimization in ("none", "basic"):
            return f'at optimization = "{self.optimization}", a CPU computes static int8 in floats; use "all"'
        key = next((key for key in ("provider", "provider_options", "tf32", "cuda_graph") if getattr(self, key)), None)
        return f"`{key}` is for a GPU; {fix}" if key else None

    def _refusal_on_cuda(self) -> str | None:
        mode = self.quantization and self.quantization.mode
        if mode == "dynamic":
            return (
                "dynamic int8 has no CUDA kernels, so it would run on the CPU; "
                'use dtype = "fp16" instead, or add only_on = "cpu"'
            )
        if mode == "static" and self.provider != "tensorrt":
            return 'the CUDA provider computes static int8 in floats; set provider = "tensorrt", or only_on = "cpu"'
        if mode == "weight-only" and self.provider == "tensorrt":
            return 'TensorRT cannot run weight-only graphs; set provider = "cuda"'
        if self.cuda_graph and self.provider == "tensorrt":
            return 'with TensorRT, a CUDA graph serves one shape only; remove `cuda_graph`, or set provider = "cuda"'
        if self.shared_cache and self.provider == "tensorrt":
            return 'TensorRT cannot run the attention of `shared_cache`; remove it, or set provider = "cuda"'
        if self.shared_cache and self.dtype != "fp16":
            return 'on CUDA, the attention of `shared_cache` has no fp32 kernel; set dtype = "fp16"'
        return None
