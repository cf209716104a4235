"""What the host knows of translation and summarization."""

from runner.spec.dataset import WRITING_KEYS
from runner.spec.task import Config, TaskTraits, architectures

MANY_LANGUAGES = ("m2m_100", "mbart", "nllb-moe")


class _WritingTraits(TaskTraits):
    implementation = "runner.tasks.text_to_text.encoder_decoder:EncoderDecoder"
    generates, head_is_often_replaced, can_be_served = True, True, False
    example_data = "data.jsonl"

    @classmethod
    def implementation_for(cls, config: Config) -> str:
        return cls.implementation if config.get("is_encoder_decoder") else "runner.tasks.text_to_text.prompted:Prompted"

    @classmethod
    def has_head(cls, config: Config) -> bool:
        writes = any(name.endswith(("ForConditionalGeneration", "MTModel")) for name in architectures(config))
        return writes and bool(config.get("is_encoder_decoder")) and "num_mel_bins" not in config


class TranslationTraits(_WritingTraits):
    extra = "translation"
    own_keys = (*WRITING_KEYS, "language")
    starter_keys = (
        '# prompt = "translate English to German: {en}"  # Needed for T5, and for a model without an encoder.',
    )
    example_columns = '{ text = "en", reference = "de" }'

    @classmethod
    def has_head(cls, config: Config) -> bool:
        is_for_it = config.get("model_type") in ("marian", "fsmt", *MANY_LANGUAGES)
        return super().has_head(config) and (is_for_it or "translation" in str(config.get("task_specific_params")))


class SummarizationTraits(_WritingTraits):
    own_keys = WRITING_KEYS
    starter_keys = ('# prompt = "Summarize this: {article}"  # Needed for a model without an encoder.',)
    extra, extra_is_in_images = "summarization", False  # Its library has no wheel.
    example_columns = '{ text = "article", reference = "summary" }'
