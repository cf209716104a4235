"""What the host knows of feature extraction."""

from pathlib import Path

from runner.spec.heads import MODULES, head_task
from runner.spec.task import Config, TaskTraits, architectures

_SENTENCE_TRANSFORMERS_FILES = ("sentence_*_config.json", "config_sentence_transformers.json", "*_Pooling")


class FeatureExtractionTraits(TaskTraits):
    implementation = "runner.tasks.feature_extraction.task:FeatureExtraction"
    own_keys = ("prefixes",)

    @classmethod
    def claims(cls, config: Config, folder: Path) -> bool:
        """An embedder's config may name any head that its base model had, so its other files come first."""
        if (folder / MODULES).is_file() and b'.Pooling"' in (folder / MODULES).read_bytes():
            return True
        # A reranker has files of sentence-transformers too, but no pooling.
        reranks = any(name.endswith("ForSequenceClassification") for name in architectures(config))
        return (lacks_modules(folder) and not reranks) or (not head_task(config) and _is_headless_text_model(config))


def lacks_modules(folder: Path) -> bool:
    """Whether sentence-transformers saved this model, and the file that lists its modules is missing."""
    return not (folder / MODULES).is_file() and any(any(folder.glob(name)) for name in _SENTENCE_TRANSFORMERS_FILES)


def _is_headless_text_model(config: Config) -> bool:
    names = [name for name in architectures(config) if name.endswith("Model") and "LMHead" not in name]
    # Of the models with an encoder and a decoder, only T5 and its like have an encoder that loads alone.
    embeds = not config.get("is_encoder_decoder") or "t5" in str(config.get("model_type"))
    return bool(names) and embeds and "vocab_size" in config and "image_size" not in config
