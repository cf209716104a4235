"""Puts low-rank adapters into a model, with PEFT."""

from typing import Any

import torch
from transformers import Conv1D

from runner.backends.pytorch.options import Lora
from runner.core.errors import UserError


def add_lora(model: Any, settings: Lora) -> None:
    """Afterwards only the adapters take gradients."""
    from peft import LoraConfig, inject_adapter_in_model

    head = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None
    linear = [
        name
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear | Conv1D) and layer is not head
    ]
    names = [name for name, _ in model.named_modules()]
    # PEFT says nothing of a target that matches no layer, if another does.
    for target in settings.targets or ():
        if not any(f".{name}".endswith(f".{target}") for name in names):
            endings = ", ".join(sorted({name.rpartition(".")[2] for name in linear}))
            raise UserError(f"lora.targets names `{target}`, which is no layer; the linear ones end in: {endings}")
    if not (targets := list(settings.targets or linear)):
        raise UserError("the model has no linear layer; name others in lora.targets")
    try:
        inject_adapter_in_model(LoraConfig(r=settings.rank, target_modules=targets), model)
    except ValueError as error:
        raise UserError(f"LoRA cannot be added ({str(error).partition('. ')[0][:300]}); change lora.targets") from error
