"""Makes the PyTorch model that a backend runs, exports or trains."""

from collections import Counter
from pathlib import Path
from typing import Any

import torch
import transformers

from runner.contracts.assignment import Model
from runner.contracts.context import Context
from runner.contracts.signature import Batch, Signature
from runner.core.errors import UserError
from runner.models.adapters import attach
from runner.models.modules import load_module
from runner.models.prepared import marker_of
from runner.models.unused_libraries import import_bitsandbytes
from runner.spec.heads import TASKS

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_JITTER = 0.002  # A tenth of the spread that most models give their weights at the start.
_NO_TOKEN = -1

Room = dict[int | str, int]  # The bytes that each device may hold. A GPU goes by its index.


def load_model(
    context: Context,
    signature: Signature,
    *,
    dtype: str = "fp32",
    attention: str | None = None,
    device: str = "cpu",
    folder: str | None = None,
    room: Room | None = None,
) -> Any:
    """The model in evaluation mode. With `no_weights`, its weights are random and the same in every process.

    `folder` names a saved copy to load in its place. With `room`, it is sharded over those devices.
    """
    model = context.model
    if not signature.auto_class:
        return load_module(context, DTYPES[dtype], device)
    if folder not in (None, model.folder):
        model = model.model_copy(update={"folder": folder, "no_weights": False})
    _require_flash_attention(attention)
    transformers.logging.disable_progress_bar()
    loader = getattr(transformers, signature.auto_class)
    options = {"dtype": DTYPES[dtype], "attn_implementation": attention, "trust_remote_code": model.trust_remote_code}
    try:
        options["config"] = _config(model, signature)
        where = placement(context, device, room)
        with torch.random.fork_rng(devices=_gpus(device, room)):
            torch.manual_seed(model.seed)
            if model.no_weights:
                module = _random(loader, options, device, where if room else None)
            else:
                module = _trained(context, loader, model.folder, options | where)
    except (ValueError, OSError, ImportError) as error:
        raise _explain(error, model, attention) from error
    if adapter := marker_of(model.folder).get("adapter"):
        module = attach(module, Path(model.folder, adapter))
    if attention and (got := module.config._attn_implementation) != attention:
        raise UserError(f'for {model.name}, transformers replaces attention = "{attention}" by {got}; choose another')
    pad_id = getattr(module.config.get_text_config(), "pad_token_id", None)
    if signature.auto_class == "AutoModelForSequenceClassification" and pad_id != model.pad_id:
        _find_ends_by_mask(module)
    return (module if where else module.to(device)).eval()


def placement(context: Context, device: str, room: Room | None = None) -> dict[str, Any]:
    """The keywords with which `from_pretrained` puts each weight straight on its device, with no copy in RAM."""
    if room:
        return {"device_map": "balanced", "max_memory": dict(room), "offload_folder": context.scratch / "offloaded"}
    if not transformers.utils.is_accelerate_available():  # A user's own image may lack it.
        return {}
    return {"device_map": torch.empty(0, device=device).device}  # With its index, which the loader's threads need.


def as_tensors(batch: Batch, device: str, dtype: Any) -> dict[str, Any]:
    """Floats, such as pixels, take the model's type."""
    return {
        name: torch.tensor(array, device=device, dtype=dtype if array.dtype.kind == "f" else None)
        for name, array in batch.items()
    }


def dtype_of(module: Any) -> str:
    """The type of most of its float weights, by the spec's name. Some models keep a few layers in fp32."""
    sizes: Counter[Any] = Counter()
    for parameter in module.parameters():
        sizes[parameter.dtype] += parameter.numel() if parameter.is_floating_point() else 0
    commonest = sizes.most_common(1)[0][0]
    return next((name for name, dtype in DTYPES.items() if dtype == commonest), str(commonest))


def _gpus(device: str, room: Room | None) -> list[Any]:
    return [one for one in room if isinstance(one, int)] if room else [device] * device.startswith("cuda")


def _require_flash_attention(attention: str | None) -> None:
    """Without the package, transformers would run whichever kernel from the Hub happens to be cached."""
    if attention == "flash_attention_2" and not transformers.utils.is_flash_attn_2_available():
        raise UserError(
            f'the worker cannot use attention = "{attention}" without a GPU and the flash-attn package; '
            'for inference, add hub_kernels = true to fetch a build of it, or else use "sdpa"'
        )


def _config(model: Model, signature: Signature) -> Any:
    config = transformers.AutoConfig.from_pretrained(model.folder, trust_remote_code=model.trust_remote_code)
    if reason := _unsuited(config, signature):
        raise UserError(f"{model.name} cannot do {model.task}: {reason}; name a model for one of: {TASKS}")
    if (getattr(config, "quantization_config", None) or {}).get("quant_method") == "bitsandbytes":
        import_bitsandbytes()
    config.return_dict = True
    config.output_hidden_states = config.output_attentions = False
    if hasattr(config, "use_cache"):
        config.use_cache = signature.stateful
    return config


def _unsuited(config: Any, signature: Signature) -> str | None:
    """Why this kind of model cannot do the task, in the cases that only transformers' tables tell apart."""
    fills_masks = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    matches_images = type(config) in transformers.MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION_MAPPING
    if signature.stateful and fills_masks and not (getattr(config, "is_decoder", 0) or getattr(config, "causal", 0)):
        return "it is an encoder, which sees the tokens that it should predict"
    return "it works on images with text" if signature.auto_class == "AutoModel" and matches_images else None


def _find_ends_by_mask(module: Any) -> None:
    """Make a classifier whose config has no usable padding id read each row's last token, also when it is exported.

    A decoder takes a row's end to be its last token that is not padding, and any real id may end a text. So its head
    is shown an id that no text has, where the mask is off, and its embeddings are shown a real one.
    """

    def mark_padding(_: Any, args: Any, inputs: dict[str, Any]) -> Any:
        if "input_ids" not in inputs or inputs.get("attention_mask") is None:
            return None
        return args, inputs | {"input_ids": inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, _NO_TOKEN)}

    module.config.get_text_config().pad_token_id = _NO_TOKEN
    module.register_forward_pre_hook(mark_padding, with_kwargs=True)
    module.get_input_embeddings().register_forward_pre_hook(lambda _, args: args[0].masked_fill(args[0] < 0, 0))


def _trained(context: Context, loader: Any, folder: str, options: dict[str, Any]) -> Any:
    from safetensors import SafetensorError

    try:
        # By default transformers swaps layers for kernels from the Hub, here and again at each `train()` or `eval()`.
        # Workers are offline, and what is measured must not depend on what is cached. `from_config` swaps none.
        module, found = loader.from_pretrained(
            folder, output_loading_info=True, ignore_mismatched_sizes=True, use_kernels=False, **options
        )
    except SafetensorError as error:
        raise OSError(f"its weights are damaged ({error})") from error
    missing = sorted({*found["missing_keys"], *(name for name, *_ in found["mismatched_keys"])})
    missing = [name for name in missing if not name.endswith(".masked_spec_embed")]  # Only training hides sounds.
    if context.model.task == "feature-extraction":  # Embeddings do not pass through BERT's pooler.
        missing = [name for name in missing if not name.startswith("pooler.")]
    if missing and context.job.traits.needs_trained_head:  # Training a new head on a base model is usual.
        listed = ", ".join(missing[:3]) + (f" and {len(missing) - 3} more" if len(missing) > 3 else "")
        raise UserError(
            f"{context.model.name} has no weights that fit {listed}, so its answers would be random; "
            f"name a model trained for {context.model.task}, or set no_weights = true to measure speed only"
        )
    return module


def _random(loader: Any, options: dict[str, Any], device: str, shards: dict[str, Any] | None) -> Any:
    with torch.device("meta" if shards else device):
        module = loader.from_config(**options)
    if shards:  # A weight that the checkpoint lacks is made afresh, on the device where it belongs.
        module = type(module).from_pretrained(None, state_dict={}, use_kernels=False, **options, **shards)
    # Fresh biases and norms are all alike. An exporter would merge them, and the graph would not be the real one's.
    with torch.no_grad():
        for parameter in module.parameters():
            if parameter.dim() == 1:
                parameter.add_(torch.randn_like(parameter), alpha=_JITTER)
    return module


def _explain(error: Exception, model: Model, attention: str | None) -> UserError:
    cause = str(error).strip().partition("\n")[0]
    if "Unrecognized configuration class" in cause:
        return UserError(
            f"transformers has no {model.task} model of the kind of {model.name}; correct `task` ({TASKS})"
        )
    if "dispatched on the CPU or the disk" in cause or "disk offload" in cause:
        return UserError(f"{model.name} does not fit on its GPUs; raise `gpus`")
    if attention and not isinstance(error, OSError) and any(word in cause.lower() for word in ("attention", "attn")):
        return UserError(f'{model.name} cannot use attention = "{attention}"; choose another. {cause}')
    fix = "install what it names" if isinstance(error, ImportError) else "save or download it again"
    return UserError(f"{model.name} cannot be loaded: {cause.rstrip('.')}; {fix}, or try no_weights = true")
