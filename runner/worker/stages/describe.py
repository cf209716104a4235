"""Reads what later stages must know of a model, and refuses shapes that it cannot take. Loads no weights."""

import json
from pathlib import Path
from typing import Any, get_args

from runner.errors import UserError
from runner.files import digest_of_file, digest_of_value
from runner.protocol import Model
from runner.spec.heads import task_of
from runner.spec.model import Job, TaskName
from runner.spec.timing import IMAGE_TASK
from runner.worker.context import Context, versions
from runner.worker.tasks.pixels import PROCESSOR_FILES, image_shape
from runner.worker.tasks.pooling import has_pooling

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "vocab.txt", "vocab.json", "*.model")
# These count positions from the padding index on, so two of their position embeddings are never used.
_OFFSET_POSITIONS = ("roberta", "xlm-roberta", "camembert", "mpnet", "longformer", "data2vec-text")


def run(context: Context) -> dict[str, Any]:
    model = context.model
    key = {"model": model.digest, "code": model.trust_remote_code, "recipe": 1, **versions("transformers")}
    facts = context.cache.get("described", key, lambda _: _read(model)).details
    described = model.model_copy(update=facts)
    described.task = context.job.task or _infer_task(described)
    if described.task == IMAGE_TASK:
        described = _with_image_shape(context, described)
    elif not described.vocab_size:
        raise UserError(f"{model.name} has no vocabulary, and {described.task} reads text; correct `task`")
    _check_shapes(context.job, described)
    return described.model_dump()


def _read(model: Model) -> dict[str, Any]:
    from transformers import AutoConfig, AutoTokenizer

    try:
        config = AutoConfig.from_pretrained(model.folder, trust_remote_code=model.trust_remote_code)
    except (ValueError, OSError) as error:
        if "trust_remote_code" in str(error):
            raise UserError(f"{model.name} runs its own code; if you trust it, set trust_remote_code = true") from error
        raise UserError(f"the config.json of {model.name} cannot be used: {str(error).splitlines()[0]}") from error
    text = config.get_text_config()
    names = ["input_ids", "attention_mask", *(["token_type_ids"] if getattr(text, "type_vocab_size", 0) > 1 else [])]
    pad_id = getattr(text, "pad_token_id", None)
    if not model.no_weights and any(any(Path(model.folder).glob(name)) for name in _TOKENIZER_FILES):
        tokenizer = AutoTokenizer.from_pretrained(model.folder, trust_remote_code=model.trust_remote_code)
        pad_id = tokenizer.pad_token_id if pad_id is None else pad_id
        if config.model_type == "xlnet":  # It reads segments, but its config does not say so.
            names.append("token_type_ids")
    limit = getattr(text, "max_position_embeddings", None) or -1
    return {
        "config": json.loads(config.to_json_string(use_diff=False)),
        "input_names": names,
        "vocab_size": getattr(text, "vocab_size", 0),
        "pad_id": pad_id or 0,
        "max_length": limit - 2 * (config.model_type in _OFFSET_POSITIONS) if limit > 0 else None,
    }


def _with_image_shape(context: Context, model: Model) -> Model:
    """A model with no weights is known by its config alone, so the shape becomes a part of its digest."""
    files = [digest_of_file(file) for name in PROCESSOR_FILES if (file := Path(model.folder, name)).is_file()]
    key = {"model": model.digest, "processor": files, "code": model.trust_remote_code, **versions("transformers")}
    shape = context.cache.get("described", key, lambda _: {"shape": image_shape(model)}).details["shape"]
    return model.model_copy(update={"image_shape": shape, "digest": digest_of_value([model.digest, shape])})


def _infer_task(model: Model) -> str:
    name, config = model.name, model.config
    if has_pooling(model):  # Whatever head its config names, as a decoder that embeds still names one.
        return "feature-extraction"
    if task := task_of(config):
        return task
    kind = ", ".join(config.get("architectures") or []) or "no architecture named"
    tasks = ", ".join(get_args(TaskName))
    raise UserError(f"the task of {name} ({kind}) cannot be inferred; set `task` to one of: {tasks}")


def _check_shapes(job: Job, model: Model) -> None:
    generates = model.task == "text-generation" and job.scenario == "inference"
    if job.timing.new_tokens and not generates:
        raise UserError(f"timing.new_tokens is for generating text, and this is {model.task}; remove it")
    if refusal := job.timing.refusal(model.task):
        raise UserError(refusal)
    for shape in job.timing.shapes(generates=generates, task=model.task):
        prompt = shape.tokens
        if model.max_length and prompt + (shape.new_tokens or 0) > model.max_length:
            asked = f"sequence_length {prompt}" + (f" plus new_tokens {shape.new_tokens}" if shape.new_tokens else "")
            raise UserError(f"{asked} is beyond the limit of {model.name}, {model.max_length} tokens; ask for fewer")
