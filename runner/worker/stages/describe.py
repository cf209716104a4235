"""Reads what later stages must know of a model, and refuses a task or shapes that do not fit it. Loads no weights."""

import inspect
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.contracts.assignment import Model
from runner.contracts.context import Context, versions
from runner.contracts.requests import Describe
from runner.core.errors import UserError
from runner.core.records import Notice
from runner.models.adapters import with_adapter
from runner.models.detr_backbone import without_timm
from runner.models.tokenizer import load_tokenizer
from runner.spec import features
from runner.spec.heads import TASKS, head_task, kind_of, misfit, task_of, task_without_config
from runner.spec.model import Job
from runner.spec.rules import key_of_another_task
from runner.worker.implementations import task_for

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "vocab.txt", "vocab.json", "*.model")
# These count positions from the padding index on, so two of their position embeddings are never used.
_OFFSET_POSITIONS = (
    *("roberta", "roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "camembert", "xmod"),
    *("mpnet", "longformer", "data2vec-text", "ibert", "luke"),
)
_RANDOM_WEIGHTS = Notice(
    code="random_weights",
    message="This ran on random weights (no_weights = true): it measures speed and memory, and nothing of answers.",
    remedy="Remove no_weights to measure the trained model.",
)


@Describe.handler
def describe(context: Context, request: Describe) -> Model:
    model = context.model
    described = _with_config(context) if model.folder else model.model_copy(update={"task": task_without_config()})
    assignment = context.assignment.model_copy(update={"model": described})
    described = task_for(replace(context, assignment=assignment)).describe()
    _check_shapes(context.job, described)
    if reason := misfit(described.config, described.task):
        message = f"{model.name} is given text alone, though {reason}, so only its speed and memory mean anything"
        context.warn(Notice(code="text_alone", message=message, remedy="Check its answers outside this tool."))
    if model.no_weights:
        context.warn(_RANDOM_WEIGHTS)
    return described


def _with_config(context: Context) -> Model:
    model = without_timm(context, with_adapter(context))
    key = {"model": model.digest, "code": model.trust_remote_code, "recipe": 1, **versions("transformers")}
    described = model.model_copy(update=context.cache.get("described", key, lambda _: _read(model)).details)
    described.task = context.job.task or task_of(described.config, Path(model.folder), scored=False) or ""
    _check_task(context.job, described)
    return described


def _read(model: Model) -> dict[str, Any]:
    from transformers import AutoConfig

    try:
        config = AutoConfig.from_pretrained(model.folder, trust_remote_code=model.trust_remote_code)
    except ImportError as error:
        cause = str(error).strip().partition(". ")[0]
        if "timm" in cause:
            raise UserError(f"{model.name} needs timm; install evenbench[timm], and use --launcher process") from error
        raise UserError(
            f"{model.name} cannot be read ({cause}); install that, or name a model for one of: {TASKS}"
        ) from error
    except (ValueError, OSError) as error:
        if "trust_remote_code" in str(error):
            raise UserError(f"{model.name} runs its own code; if you trust it, set trust_remote_code = true") from error
        raise UserError(f"the config.json of {model.name} cannot be used: {str(error).splitlines()[0]}") from error
    text = config.get_text_config()
    has_tokenizer = not model.no_weights and any(any(Path(model.folder).glob(name)) for name in _TOKENIZER_FILES)
    tokenizer = load_tokenizer(model) if has_tokenizer else None
    vocab_size = getattr(text, "vocab_size", 0)
    # The model finds padding by its config's id, whatever the tokenizer's is. Either may lie outside the vocabulary.
    pad_ids = (getattr(source, "pad_token_id", None) for source in (text, tokenizer))
    limit = getattr(text, "max_position_embeddings", None) or -1
    return {
        # timm's wrapper saves its labels under a key of its own.
        "config": json.loads(config.to_json_string(use_diff=False)) | {"id2label": _by_text(config.id2label)},
        "input_names": ["input_ids", "attention_mask", *(["token_type_ids"] if _has_types(text, tokenizer) else [])],
        "vocab_size": vocab_size,
        "pad_id": next((pad_id for pad_id in pad_ids if pad_id is not None and 0 <= pad_id < vocab_size), 0),
        "max_length": limit - 2 * (config.model_type in _OFFSET_POSITIONS) if limit > 0 else None,
    }


def _by_text(names: dict[int, str] | None) -> dict[str, str] | None:
    return {str(index): name for index, name in names.items()} if names else None


def _has_types(config: Any, tokenizer: Any) -> bool:
    """Whether token type ids reach the model in transformers: the tokenizer gives them, and the model reads them."""
    import transformers

    if tokenizer is not None and "token_type_ids" not in tokenizer.model_input_names:
        return False
    if tokenizer is None or hasattr(config, "type_vocab_size"):
        return getattr(config, "type_vocab_size", 0) > 1
    if _source_lacks_types(config):
        return False
    # XLNet and GPT-2 read them, though their configs do not say so.
    classes = (getattr(transformers, name, None) for name in config.architectures or ())
    return any(kind and "token_type_ids" in inspect.signature(kind.forward).parameters for kind in classes)


def _source_lacks_types(config: Any) -> bool:
    """Whether the file that defines the model's classes never names them. Importing that file would take seconds."""
    own = Path(inspect.getfile(type(config)))
    try:
        source = own.with_name(own.name.replace("configuration_", "modeling_")).read_text(encoding="utf-8")
    except OSError:
        return False
    return "token_type_ids" not in source and all(f"\nclass {name}(" in source for name in config.architectures or ())


def _check_task(job: Job, model: Model) -> None:
    named = f"{model.name} ({kind_of(model.config)})"
    if not model.task:
        raise UserError(f"the task of {named} cannot be inferred; set `task` if it can do one of: {TASKS}")
    refusal = f"{named} cannot do {model.task}"
    if reason := misfit(model.config, model.task, scored=bool(job.dataset)):
        raise UserError(f"{refusal}: {reason}; name a model for one of: {TASKS}")
    # Another task's head may have weights of the very same names and shapes, and would load without an error.
    traits, own = features.TASKS[model.task], head_task(model.config)
    needs_head = traits.heads and not model.no_weights and job.traits.needs_trained_head
    if needs_head and own and not traits.has_head(model.config) and not features.TASKS[own].head_is_often_replaced:
        raise UserError(f"{refusal}: its head is for {own}; correct `task`, or set no_weights = true for speed only")


def _check_shapes(job: Job, model: Model) -> None:
    if job.timing.new_tokens and not job.generates(model.task):
        raise UserError(f"timing.new_tokens is for generating text, and this is {model.task}; remove it")
    if refusal := job.timing.refusal(model.task, is_fixed=model.is_fixed) or job.experiment.job_refusal(
        job, model.task
    ):
        raise UserError(refusal)
    if refusal := job.traits.task_refusal(job, model.task) or key_of_another_task(job, model.task):
        raise UserError(refusal)
    for shape in job.shapes(model.task):
        prompt = shape.tokens
        if model.max_length and prompt + (shape.new_tokens or 0) > model.max_length:
            asked = f"sequence_length {prompt}" + (f" plus new_tokens {shape.new_tokens}" if shape.new_tokens else "")
            raise UserError(f"{asked} is beyond the limit of {model.name}, {model.max_length} tokens; ask for fewer")
