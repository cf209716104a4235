"""What the host knows of text generation."""

from runner.spec.task import Config, TaskTraits, architectures


class TextGenerationTraits(TaskTraits):
    implementation = "runner.tasks.text_generation.task:TextGeneration"
    scorings = {
        "perplexity": implementation,
        "choices": "runner.tasks.text_generation.choices:Choices",
        "answers": "runner.tasks.text_generation.answers:Answers",
        "lm-eval": "runner.tasks.text_generation.harness.task:Harness",
    }
    heads = ("ForCausalLM", "LMHeadModel")
    head_is_often_replaced = True
    generates = True
    example_columns = '{ text = "text" }'

    @classmethod
    def has_head(cls, config: Config) -> bool:
        # XLM's head has one name, whether it fills masks or generates.
        heads = cls.heads if config.get("causal", True) else ("ForCausalLM",)
        return any(name.endswith(heads) for name in architectures(config))

    @classmethod
    def misfit(cls, config: Config) -> str | None:
        return "it has an encoder, which would be left out" if config.get("is_encoder_decoder") else None
