"""Moves a DETR from timm's ResNet to transformers' own, which has the same layers under other names.

timm needs torchvision, which our images lack. The published DETR checkpoints all name timm's.
"""

import json
import re
import shutil
from pathlib import Path
from typing import Any

from runner.contracts.assignment import Model
from runner.contracts.context import Context, versions
from runner.models.prepared import MODEL
from runner.models.snapshots import companion_files, read_settings, weight_files

_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}
_BACKBONE = re.compile(r"(.*\.backbone\.(?:conv_encoder\.)?model\.)(.*)")


def without_timm(context: Context, model: Model) -> Model:
    """Any other model is returned as it is."""
    source = Path(model.folder)
    config = read_settings(source / "config.json")
    is_timms = config.get("use_timm_backbone", True) and not (config.get("backbone_config") or config.get("dilation"))
    if config.get("model_type") != "detr" or not is_timms or not (depths := _DEPTHS.get(config.get("backbone", ""))):
        return model

    def make(folder: Path) -> dict[str, Any]:
        from safetensors.torch import save_file
        from transformers.modeling_utils import load_state_dict

        (folder := folder / MODEL).mkdir()
        for name, file in companion_files(source, code=False).items():
            shutil.copyfile(file, folder / name)
        backbone = {
            "model_type": "resnet",
            "depths": depths,
            "out_features": [f"stage{stage}" for stage in (1, 2, 3, 4)],
        }
        own = {
            "use_timm_backbone": False,
            "use_pretrained_backbone": False,
            "backbone": None,
            "backbone_config": backbone,
        }
        (folder / "config.json").write_text(json.dumps(config | own, indent=2))
        files = [] if model.no_weights else weight_files(lambda name: (source / name).is_file(), source.joinpath)
        shards = (load_state_dict(str(source / file)) for file in files if not file.endswith(".json"))
        if state := {_renamed(name): tensor.contiguous() for shard in shards for name, tensor in shard.items()}:
            save_file(state, folder / "model.safetensors")
        return {}

    key = {"backbone": model.digest, "random": model.no_weights, **versions("transformers")}
    return model.model_copy(update={"folder": str(context.cache.get("built", key, make).folder / MODEL)})


def _renamed(name: str) -> str:
    if not (found := _BACKBONE.fullmatch(name)):
        return name
    inner = re.sub(r"^(conv|bn)1\.", r"embedder.embedder.\1.", found[2])
    inner = re.sub(r"^layer(\d)\.", lambda stage: f"encoder.stages.{int(stage[1]) - 1}.layers.", inner)
    inner = re.sub(r"\.(conv|bn)(\d)\.", lambda layer: f".layer.{int(layer[2]) - 1}.{layer[1]}.", inner)
    inner = inner.replace("downsample.0", "shortcut.conv").replace("downsample.1", "shortcut.bn")
    return found[1] + inner.replace(".conv.", ".convolution.").replace(".bn.", ".normalization.")
