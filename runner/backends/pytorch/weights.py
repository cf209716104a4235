"""Builds the folder of weights that an experiment loads. With that cached, torch is not imported."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

from runner.backends.little_quantized import report_shares
from runner.backends.pytorch.alignment import aligned_copy
from runner.backends.pytorch.loading_options import FLASH_ATTENTION, LoadingOptions, TorchQuantization
from runner.contracts.backend import Examples
from runner.contracts.context import Context, versions
from runner.contracts.signature import Signature
from runner.core.errors import UserError
from runner.core.records import Artifact
from runner.models.prepared import marker_of
from runner.models.snapshots import weight_files

_MODEL = "model"  # A folder of its own, so that the cache's manifest is not shipped with it.
_PREPARED_WEIGHTS = (".pt", ".pt2", ".safetensors")
# cuBLAS multiplies int8 only from this many rows. Below that, torchao silently multiplies floats.
_LEAST_INT8_ROWS = 17
_REMEDY = 'Neither library quantizes the head, or the experts of a mixture. Try backend = "onnxruntime".'
_INT4_REMEDY = f'For widths that are no multiple of 128, set library = "bitsandbytes". {_REMEDY}'
_CONV_REMEDY = 'Neither library quantizes convolutions. Use backend = "onnxruntime" with quantization = "static".'


def build_weights(context: Context, signature: Signature, examples: Examples) -> Artifact:
    """The model's own folder or a quantized or aligned copy, once it is proven to load as the experiment asks."""
    options, model = cast(LoadingOptions, context.job.experiment), context.model
    if options.quantization:
        artifact = _quantized(context, signature, examples, options.quantization)
    elif options.align_weights and not marker_of(model.folder) and (copy := aligned_copy(context)):
        artifact = copy.model_copy(update={"size_mb": _size_mb(copy.path)})
    else:
        artifact = Artifact(path=model.folder, size_mb=None if model.no_weights else _size_mb(model.folder))
    changes_arithmetic = options.hub_kernels or options.attention == FLASH_ATTENTION or options.gpus > 1
    if changes_arithmetic and context.job.scenario == "inference":
        artifact.details |= _proven(context, signature, examples, artifact.path)
    return artifact


def loading_versions(context: Context) -> dict[str, str]:
    """Those of the libraries that this experiment's options bring in. Raises UserError if one is missing."""
    options = cast(LoadingOptions, context.job.experiment)
    needed = {options.quantization.library, "accelerate"} if options.quantization else set()
    needed |= {"accelerate"} if options.gpus > 1 and context.job.scenario == "inference" else set()
    needed |= {"kernels"} if options.hub_kernels else set()
    found = versions(*sorted(needed))
    if missing := needed - found.keys():
        raise UserError(f"{min(missing)} is not installed; install evenbench with its `pytorch` extra")
    return found


def _quantized(context: Context, signature: Signature, examples: Examples, settings: TorchQuantization) -> Artifact:
    def make(folder: Path) -> dict[str, Any]:
        from runner.backends.pytorch.quantize import quantize

        return quantize(context, signature, examples, folder / _MODEL, length)

    if context.model.config.get("quantization_config"):
        raise UserError(f"{context.model.name} is quantized already; remove `quantization`, or name the original")
    if context.device == "cuda" and (settings.library, settings.mode) == ("torchao", "dynamic"):
        _require_enough_rows(context, examples)
    length = min(max(examples.rows_by_length(), default=128), 512, context.model.max_length or 512)
    key = _key(context, signature, "dtype", "quantization") | {"counted_at": length}
    entry = context.cache.get("quantized", key, make)
    path, details = str(entry.folder / _MODEL), dict(entry.details)
    shares = details.pop("shares")
    artifact = Artifact(path=path, size_mb=_size_mb(path), cached=entry.cached, details=details)
    report_shares(context, artifact, shares, _INT4_REMEDY if settings.is_torchao_int4 else _REMEDY, _CONV_REMEDY)
    return artifact


def _require_enough_rows(context: Context, examples: Examples) -> None:
    for shape in context.job.shapes(context.model.task) if not context.model.image_shape else ():
        rows = shape.batch_size * shape.tokens
        if shape.new_tokens:
            rows = shape.batch_size
        elif shape.sequence_length == "dataset" and examples.timed_rows:
            rows = min((batch["input_ids"].size for batch in examples.timed_rows(shape.batch_size)), default=rows)
        if rows < _LEAST_INT8_ROWS:
            raise UserError(
                f"on CUDA, torchao's dynamic int8 needs {_LEAST_INT8_ROWS} tokens in each call, and {shape} has "
                f'{rows}; set mode = "weight-only", or raise timing.batch_size'
            )


def _proven(context: Context, signature: Signature, examples: Examples, folder: str) -> dict[str, Any]:
    def make(_: Path) -> dict[str, Any]:
        from runner.backends.pytorch.loading_proof import prove_loading

        return prove_loading(context, signature, examples, folder)

    key = _key(context, signature, "dtype", "quantization", "attention", "hub_kernels", "gpus")
    key |= {"kernels": context.model.kernels.commits, "gpus": context.assignment.gpus, **versions("flash-attn")}
    return context.cache.get("proven", key, make).details


def _key(context: Context, signature: Signature, *options: str) -> dict[str, Any]:
    """The machine is in it, as the layout of packed weights and the proof both depend on the device."""
    return {
        "model": [context.model.digest, context.model.trust_remote_code],
        "signature": asdict(signature),
        "options": context.job.experiment.model_dump(include=set(options)),
        "machine": [context.device, context.assignment.machine],
        **versions("torch", "transformers"),
        **loading_versions(context),
    }


def _size_mb(folder: str) -> float | None:
    """Of the weights that are loaded, whatever other copies lie beside them. Loading explains a missing shard."""
    place = Path(folder).joinpath
    if marker_of(folder):
        return sum(file.stat().st_size for file in Path(folder).rglob("*") if file.suffix in _PREPARED_WEIGHTS) / 1e6
    files = map(place, weight_files(lambda name: place(name).is_file(), place))
    return sum(file.stat().st_size for file in files if file.is_file() and file.suffix != ".json") / 1e6 or None
