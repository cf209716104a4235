"""Tells from a model's files which task it is for, and which tasks it cannot do. It needs no ML library."""

from pathlib import Path

from runner.spec import features
from runner.spec.sources import CUSTOM_TASK
from runner.spec.task import Config, architectures

MODULES = "modules.json"
TASKS = ", ".join(task for task in features.TASKS.built_in if task != CUSTOM_TASK)  # Those of transformers models.

# What few tasks give or take, and the keys that only the config of a model that needs it has.
_OTHER_INPUTS = {
    "audio": ("num_mel_bins", "conv_stride", "input_feat_per_channel", "audio_channels", "spectrogram_bins"),
    "images with text": (
        *("num_image_with_embedding", "modality_type_vocab_size", "image_text_hidden_size"),
        *("visual_feat_dim", "visual_embedding_dim"),
    ),
    "images of pages": ("coordinate_size",),
    "boxes of words": ("dim_bbox",),
}
# Without these, a model takes zeros in their place. Its work is the same, and its answers mean nothing.
_OPTIONAL_INPUTS = {
    "the places of words on a page": ("max_2d_position_embeddings", "max_xpath_tag_unit_embeddings"),
    "tables": ("type_vocab_sizes",),
}


def task_of(config: Config, folder: Path, *, scored: bool = True) -> str | None:
    """The task that a model is for; None if it is none of ours. `folder` holds its other files."""
    claimed = (task for task, traits in features.TASKS.ours().items() if traits.claims(config, folder))
    task = next(claimed, None) or head_task(config)
    return None if not task or misfit(config, task, scored=scored) else task


def task_without_config() -> str:
    return CUSTOM_TASK


def head_task(config: Config) -> str | None:
    """The task of the head that the model was saved with."""
    return next((task for task, traits in features.TASKS.ours().items() if traits.has_head(config)), None)


def misfit(config: Config, task: str, *, scored: bool = True) -> str | None:
    """Why a model of this kind cannot do `task` with any weights, though transformers may well build and run one."""
    for inputs, keys in (_OTHER_INPUTS | (_OPTIONAL_INPUTS if scored else {})).items():
        if any(key in config for key in keys) and not (inputs == "audio" and features.TASKS[task].reads_audio):
            return f"it works on {inputs}"
    return features.TASKS[task].misfit(config)


def kind_of(config: Config) -> str:
    """What a message calls the model's architecture. timm's configs have a key of their own."""
    return ", ".join(architectures(config)) or str(config.get("architecture") or "no architecture named")
