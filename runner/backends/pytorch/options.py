"""The options of the `pytorch` backend, and those that `tune` tries."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, ValidatorFunctionWrapHandler, WrapValidator

from runner.backends.pytorch.loading_options import LOADING_RECIPES, LoadingOptions
from runner.spec.experiment import Capability, TuningRecipe
from runner.spec.features import TASKS
from runner.spec.fields import Count, LocalPath, Lower, Several, Table, Text

if TYPE_CHECKING:
    from runner.spec.model import Job

_IMAGES = "image-classification"
_FP16_GRAPH, _BF16_GRAPH = ({"dtype": dtype, "cuda_graph": True} for dtype in ("fp16", "bf16"))
_RECIPES = {
    "cpu": [
        TuningRecipe(100, "bf16", {"dtype": "bf16"}),
        TuningRecipe(102, "bf16-channels-last", {"dtype": "bf16", "channels_last": True}, only_task=_IMAGES),
        TuningRecipe(110, "fp32", {}),
        TuningRecipe(112, "fp32-channels-last", {"channels_last": True}, only_task=_IMAGES),
        TuningRecipe(120, "bf16-compile", {"dtype": "bf16", "compile": True}, last_resort=True),
        TuningRecipe(130, "fp32-compile", {"compile": True}, last_resort=True),
    ],
    "cuda": [
        TuningRecipe(12, "fp16-cuda-graph", _FP16_GRAPH),
        TuningRecipe(14, "fp16-channels-last-cuda-graph", _FP16_GRAPH | {"channels_last": True}, only_task=_IMAGES),
        TuningRecipe(16, "bf16-cuda-graph", _BF16_GRAPH),
        TuningRecipe(20, "fp16", {"dtype": "fp16"}),
        TuningRecipe(30, "bf16", {"dtype": "bf16"}),
        TuningRecipe(48, "fp32-cuda-graph", {"cuda_graph": True}),
        TuningRecipe(50, "tf32", {"tf32": True}),
        TuningRecipe(70, "fp32", {}),
        TuningRecipe(122, "fp16-compile-cuda-graph", _FP16_GRAPH | {"compile": True}),
        TuningRecipe(124, "bf16-compile-cuda-graph", _BF16_GRAPH | {"compile": True}),
        TuningRecipe(130, "fp16-compile", {"dtype": "fp16", "compile": True}),
        TuningRecipe(140, "bf16-compile", {"dtype": "bf16", "compile": True}),
        TuningRecipe(150, "tf32-compile", {"tf32": True, "compile": True}),
    ],
}
# The modes in which the compiler records CUDA graphs, each with the mode that does the rest of its work.
_WITHOUT_GRAPHS: dict[bool | str, str] = {"reduce-overhead": "true", "max-autotune": '"max-autotune-no-cudagraphs"'}


def _name_the_modes(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    try:
        return handler(value)
    except ValueError:
        modes = '"default", "reduce-overhead", "max-autotune" or "max-autotune-no-cudagraphs"'
        raise ValueError(f"must be true, false, {modes}, not {value!r}") from None


Mode = Literal["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]


class Lora(Table):
    """Low-rank adapters, which are trained while all other weights stay frozen."""

    rank: Count = Field(8, description="The rank of each.")
    targets: Several[Text] | None = Field(
        None, min_length=1, description="How the names of the layers end that get one. Default: all linear layers."
    )


class PyTorch(LoadingOptions):
    """Runs the model in PyTorch, as transformers loads it."""

    implementation = "runner.backends.pytorch.backend:PyTorchBackend"
    tuning_recipes = {device: [*recipes, *LOADING_RECIPES[device]] for device, recipes in _RECIPES.items()}
    capabilities = frozenset({"forward", "backward", "operators"})
    has_image = True
    reads_onnx = False

    backend: Annotated[Literal["pytorch"], Lower] = Field("pytorch", description="Selects this backend.")
    inference_mode: bool = Field(True, description="Use `torch.inference_mode`; if false, `torch.no_grad`.")
    compile: Annotated[bool | Mode, Lower, WrapValidator(_name_the_modes)] = Field(
        False, description="Use `torch.compile`: true, or the name of its mode."
    )
    cuda_graph: bool = Field(
        False, description="Replay a CUDA graph for each shape. In generation: of the decode step, with a static cache."
    )
    static_cache: bool = Field(False, description="Generation only: decode with a key-value cache of a fixed size.")
    channels_last: bool = Field(False, description="Images only: lay out pixels and convolutions channels last.")
    tf32: bool = Field(False, description="On CUDA, allow TF32 in fp32 matrix products and convolutions.")
    mixed_precision: Annotated[Literal["fp16", "bf16"], Lower] | None = Field(
        None, description="Training only: autocast to this type."
    )
    gradient_accumulation: Count = Field(1, description="Training only: split each step's batch into this many parts.")
    lora: Lora | None = Field(None, description="Training only: train low-rank adapters, and not the model.")
    kernels: LocalPath | None = Field(None, description="Operators only: a folder of kernels to compare.")

    @property
    def compile_mode(self) -> str | None:
        """The `mode` for `torch.compile`."""
        return self.compile if isinstance(self.compile, str) else None

    @property
    def replays_graphs(self) -> bool:
        """Whether CUDA graphs are recorded, by us or by the compiler."""
        return self.cuda_graph or self.compile in _WITHOUT_GRAPHS

    def fast_paths(self) -> str:
        """Those that are set, as a spec has them: `compile = true and cuda_graph = true`. Empty if none is."""
        keys = ("compile", "cuda_graph", "static_cache", "channels_last")
        return " and ".join(self._setting(key) for key in keys if getattr(self, key))

    def local_paths(self) -> list[str]:
        return [*super().local_paths(), *([self.kernels] if self.kernels else [])]

    def refusal(self, device: str) -> str | None:
        return next(self._faults(device), None) or super().refusal(device)

    def job_refusal(self, job: "Job", task: str | None) -> str | None:
        if job.traits.capability != "forward":
            faults = self._faults_outside_inference()
        else:
            faults = self._task_faults(job, task) if task else iter(())
        return next(faults, None) or super().job_refusal(job, task)

    def remedy_for_idle_gpu(self, capability: Capability, *, generates: bool) -> str | None:
        if capability == "backward":
            return None if self.compile else "Set compile = true, which launches fewer kernels, or use larger batches."
        if self.replays_graphs or self.model_copy(update={"cuda_graph": True}).refusal("cuda"):
            return None
        return f"Set cuda_graph = true, which launches {'a token' if generates else 'a call'}'s kernels at once."

    def _setting(self, key: str) -> str:
        value = getattr(self, key)
        return f"{key} = true" if value is True else f'{key} = "{value}"'

    def _faults(self, device: str) -> Iterator[str]:
        if self.tf32 and device != "cuda":
            yield 'tf32 exists only on CUDA; remove it, or add only_on = "cuda"'
        if self.cuda_graph and device != "cuda":
            yield 'cuda_graph exists only on CUDA; remove it, or add only_on = "cuda"'
        if other_mode := _WITHOUT_GRAPHS.get(self.compile):
            records = f"{self._setting('compile')} records CUDA graphs"
            if device != "cuda":
                yield f'{records}; set compile = {other_mode}, or add only_on = "cuda"'
            if self.cuda_graph:
                yield f"{records} of its own; remove cuda_graph, or set compile = {other_mode}"
        graphs = self._setting("cuda_graph" if self.cuda_graph else "compile")
        if self.replays_graphs and self.gpus > 1:
            yield f"{graphs} records the work of one GPU, and gpus = {self.gpus} shards the model; remove one"
        if self.replays_graphs and self.quantization and self.quantization.mode == "dynamic":
            if self.quantization.library == "bitsandbytes":
                yield f'{graphs} cannot record how bitsandbytes finds outliers; set mode = "weight-only" and bits = 4'
            elif not self.compile:
                yield f"{graphs} can record torchao's dynamic int8 only once it is compiled; add compile = true"
        if self.attention == "flash_attention_2" and (self.replays_graphs or self.static_cache):
            fixed = graphs if self.replays_graphs else "static_cache = true"
            yield f'flash_attention_2 sizes its work by the mask, and {fixed} needs fixed sizes; use attention = "sdpa"'

    def _faults_outside_inference(self) -> Iterator[str]:
        for key in ("cuda_graph", "static_cache", "channels_last"):
            if getattr(self, key):
                yield f'`{key}` has no effect without scenario = "inference"; remove it'
        if other_mode := _WITHOUT_GRAPHS.get(self.compile):
            yield f'{self._setting("compile")} is only for scenario = "inference"; set compile = {other_mode}'

    def _task_faults(self, job: "Job", task: str) -> Iterator[str]:
        if self.channels_last and TASKS[task].reads_text:
            yield f"channels_last is for images, and this is {task}; remove it"
        if not (job.generates(task) and job.timing.generate):
            if self.static_cache:
                instead = "timing.generate is false" if job.generates(task) else f"this is {task}"
                yield f"static_cache is for generating text, and {instead}; remove it"
        elif self.compile in _WITHOUT_GRAPHS and not self.static_cache:
            yield f"{self._setting('compile')} would record a graph for each token's place; add static_cache = true"
        elif (self.static_cache or self.cuda_graph) and job.timing.new_tokens == (1,):
            key = "static_cache" if self.static_cache else "cuda_graph"
            yield f"{key} speeds up decoding, and with timing.new_tokens = 1 nothing is decoded; remove one"
