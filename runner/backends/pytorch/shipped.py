"""Runs the model that was measured, in PyTorch."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers

HERE = Path(__file__).resolve().parent
SETTINGS = json.loads((HERE / "settings.json").read_text(encoding="utf-8"))

torch.set_num_threads(SETTINGS["threads"])
torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = SETTINGS["tf32"]
MODEL = getattr(transformers, SETTINGS["auto_class"]).from_pretrained(HERE, use_kernels=False, **SETTINGS["load_with"])
if (HERE / "adapter").is_dir():
    from peft import PeftModel

    MODEL = PeftModel.from_pretrained(MODEL, HERE / "adapter").get_base_model().eval()
MODEL.generation_config = transformers.GenerationConfig()  # Greedy, without the checkpoint's sampling and penalties.
if SETTINGS["compile"]:
    MODEL.forward = torch.compile(MODEL.forward, dynamic=True)


@torch.inference_mode()  # type: ignore[untyped-decorator]
def run(batch: dict[str, Any]) -> dict[str, Any]:
    found = MODEL(**_tensors(batch))
    return {name: found[name].float().cpu().numpy() for name in SETTINGS["outputs"]}


def generate(batch: dict[str, Any], most: int, ends: list[int]) -> list[int]:
    """Greedily, for one row, up to one of the tokens `ends`."""
    config = transformers.GenerationConfig(max_new_tokens=most, eos_token_id=ends or None, **SETTINGS["generate_with"])
    if "decoder_input_ids" in batch:
        config.decoder_start_token_id = int(batch["decoder_input_ids"][0, 0])
    start = batch["decoder_input_ids" if "decoder_input_ids" in batch else "input_ids"].shape[1]
    tokens = transformers.GenerationMixin.generate(MODEL, generation_config=config, **_tensors(batch))[0, start:]
    return [token for token in tokens.tolist() if token not in ends]


def _tensors(batch: dict[str, Any]) -> dict[str, Any]:
    tensors = {name: torch.tensor(array, device=MODEL.device) for name, array in batch.items()}
    return {name: each.to(MODEL.dtype) if each.is_floating_point() else each for name, each in tensors.items()}
