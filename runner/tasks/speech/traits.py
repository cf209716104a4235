"""What the host knows of speech recognition."""

from runner.spec.task import Config, TaskTraits


class SpeechTraits(TaskTraits):
    implementation = "runner.tasks.speech.ctc:Ctc"
    heads = ("ForCTC", "WhisperForConditionalGeneration")
    reads_text, reads_audio, can_be_served = False, True, False
    extra = "speech"
    own_keys = ("language", "max_new_tokens")
    starter_keys = ('language = "en"  # What the clips speak.',)
    example_data = "clips.jsonl"
    example_columns = '{ audio = "file_name", reference = "text" }'

    @classmethod
    def implementation_for(cls, config: Config) -> str:
        return "runner.tasks.speech.whisper:Whisper" if config.get("model_type") == "whisper" else cls.implementation

    @classmethod
    def misfit(cls, config: Config) -> str | None:
        takes_waves = "conv_stride" in config and not config.get("is_encoder_decoder")
        return (
            None
            if takes_waves or config.get("model_type") == "whisper"
            else "it is neither Whisper nor like wav2vec 2.0"
        )
