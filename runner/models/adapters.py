"""Turns a PEFT adapter and its base into one model folder, which every backend can then take."""

import shutil
from pathlib import Path
from typing import Any

from runner.contracts.assignment import Model
from runner.contracts.context import Context, versions
from runner.core.errors import UserError
from runner.core.files import digest_of_value
from runner.core.user_code import blaming
from runner.models.prepared import ADAPTER, MODEL, mark
from runner.models.snapshots import companion_files, read_settings
from runner.spec.sources import ADAPTER_CONFIG

# By PEFT's `task_type`. Without one, the base keeps the head that it was saved with.
_AUTO_CLASSES = {
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "FEATURE_EXTRACTION": "AutoModel",
}
_HEADS = ("classifier.weight", "classifier.out_proj.weight", "score.weight")
_PREFIX = "base_model.model."


def with_adapter(context: Context) -> Model:
    """The model, with its adapter merged in fp32, or kept beside its base if the experiment asks."""
    model, merges = context.model, context.job.experiment.merges_adapter()
    if not model.adapter:
        if not merges:
            raise UserError(f"merge_adapter is for a PEFT adapter, and {model.name} has no {ADAPTER_CONFIG}; remove it")
        return model
    if model.no_weights:
        raise UserError(f"no_weights leaves nothing of the adapter {model.name}; name its base model instead")

    def make(folder: Path) -> dict[str, Any]:
        context.progress("merging the adapter" if merges else "checking the adapter")
        _save(model, folder / MODEL, merges=merges)
        return {}

    key = {"adapted": model.digest, "merged": merges, "code": model.trust_remote_code}
    entry = context.cache.get("built", key | versions("peft", "transformers"), make)
    return model.model_copy(update={"folder": str(entry.folder / MODEL), "digest": digest_of_value(key)})


def attach(module: Any, folder: Path) -> Any:
    """The transformers model with the adapter's layers put into it."""
    from peft import PeftModel

    return PeftModel.from_pretrained(module, str(folder), torch_device="cpu").get_base_model()


def _save(model: Model, folder: Path, *, merges: bool) -> None:
    from peft import PeftModel, get_peft_model_state_dict, load_peft_weights

    adapter = Path(str(model.adapter))
    with blaming(f"the adapter {model.name} does not fit its base", "name the right one in `base_model`"):
        weights = load_peft_weights(str(adapter), device="cpu")
        base, missing = _base(model, weights)
        if not merges:
            base.save_pretrained(folder)
        adapted = PeftModel.from_pretrained(base, str(adapter), torch_device="cpu")
    if adapted.active_peft_config.is_prompt_learning:
        raise UserError(f"{model.name} adds tokens to the prompt, and changes no layer; name an adapter such as LoRA")
    # PEFT only warns of either, and the model would then be its base, or have a random head.
    has_embeddings = any(name.endswith(("embeddings.weight", "embed_tokens.weight", "wte.weight")) for name in weights)
    wanted = get_peft_model_state_dict(adapted, save_embedding_layers=has_embeddings)
    lacking = {*wanted, *(_PREFIX + name for name in missing)} - weights.keys()
    if lacking := {name for name in lacking if not _is_idle_pooler(name, base)}:
        raise UserError(
            f"neither {model.name} nor its base has weights for {min(lacking).removeprefix(_PREFIX)}; "
            "name the right base in `base_model`, or save the adapter with that layer in `modules_to_save`"
        )
    if merges:
        with blaming(f"{model.name} cannot be merged", 'use backend = "pytorch" with merge_adapter = false'):
            adapted.merge_and_unload(safe_merge=True).save_pretrained(folder)
    else:
        adapted.active_peft_config.base_model_name_or_path = "."
        adapted.save_pretrained(folder / ADAPTER, save_embedding_layers=has_embeddings)
        (folder / ADAPTER / "README.md").unlink(missing_ok=True)
        mark(folder, adapter=ADAPTER)
    # A tokenizer that was saved with the adapter may have more tokens than that of the base.
    files = companion_files(Path(model.folder), code=model.trust_remote_code) | companion_files(adapter, code=False)
    for name, file in files.items():
        if name != Path("config.json"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / name)


def _base(model: Model, weights: dict[str, Any]) -> tuple[Any, set[str]]:
    """With the head that the adapter was trained for, and the names of the weights that its files lack."""
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    adapter, trust = Path(str(model.adapter)), {"trust_remote_code": model.trust_remote_code}
    config = transformers.AutoConfig.from_pretrained(
        adapter if (adapter / "config.json").is_file() else model.folder, **trust
    )
    heads = [tensor for name, tensor in weights.items() if name.removeprefix(_PREFIX) in _HEADS]
    if heads and len(heads[0]) != config.num_labels:
        config.id2label = {index: f"LABEL_{index}" for index in range(len(heads[0]))}
        config.label2id = {name: index for index, name in config.id2label.items()}
    settings = read_settings(adapter / ADAPTER_CONFIG)
    own = (settings.get("auto_mapping") or {}).get("base_model_class") or (config.architectures or ["AutoModel"])[0]
    loader = getattr(transformers, _AUTO_CLASSES.get(settings.get("task_type") or "", own))
    options = {"dtype": torch.float32, "ignore_mismatched_sizes": True, "use_kernels": False}
    base, found = loader.from_pretrained(model.folder, config=config, output_loading_info=True, **options, **trust)
    return base, {*found["missing_keys"], *(name for name, *_ in found["mismatched_keys"])}


def _is_idle_pooler(name: str, base: Any) -> bool:
    """Embeddings do not pass through BERT's pooler."""
    return name.startswith(f"{_PREFIX}pooler.") and base.base_model is base
