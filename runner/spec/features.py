"""Our backends, tasks and scenarios. To add one, write its folder or module, and name its light half here."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, SerializeAsAny, ValidationInfo

from runner.spec.experiment import Experiment, Options
from runner.spec.fields import Lower, clean_keys
from runner.spec.registry import Registry
from runner.spec.scenario import ScenarioTraits
from runner.spec.task import TaskTraits

BACKENDS = Registry(
    "backend",
    Options,
    {
        "pytorch": "runner.backends.pytorch.options:PyTorch",
        "onnxruntime": "runner.backends.onnxruntime.options:OnnxRuntime",
        "openvino": "runner.backends.openvino.options:OpenVino",
        "llama.cpp": "runner.backends.servers.options:LlamaCpp",
        "vllm": "runner.backends.servers.options:Vllm",
        "server": "runner.backends.servers.options:Server",
        "endpoint": "runner.backends.servers.options:Endpoint",
    },
)
TASKS = Registry(
    "task",
    TaskTraits,
    {
        "text-classification": "runner.tasks.text_classification.traits:TextClassificationTraits",
        "token-classification": "runner.tasks.token_classification.traits:TokenClassificationTraits",
        "question-answering": "runner.tasks.question_answering.traits:QuestionAnsweringTraits",
        "text-generation": "runner.tasks.text_generation.traits:TextGenerationTraits",
        "image-classification": "runner.tasks.image_classification.traits:ImageClassificationTraits",
        "feature-extraction": "runner.tasks.feature_extraction.traits:FeatureExtractionTraits",
        "text-retrieval": "runner.tasks.search.traits:RetrievalTraits",
        "text-ranking": "runner.tasks.search.traits:RankingTraits",
        "translation": "runner.tasks.text_to_text.traits:TranslationTraits",
        "summarization": "runner.tasks.text_to_text.traits:SummarizationTraits",
        "automatic-speech-recognition": "runner.tasks.speech.traits:SpeechTraits",
        "object-detection": "runner.tasks.object_detection.traits:ObjectDetectionTraits",
        "fill-mask": "runner.tasks.fill_mask.traits:FillMaskTraits",
        "custom": "runner.tasks.custom.traits:CustomTraits",
    },
)
SCENARIOS = Registry(
    "scenario",
    ScenarioTraits,
    {
        "inference": "runner.scenarios.inference.traits:InferenceTraits",
        "training": "runner.scenarios.training.traits:TrainingTraits",
        "operators": "runner.scenarios.operators.traits:OperatorsTraits",
        "serving": "runner.scenarios.serving.traits:ServingTraits",
    },
)


def options_of(table: Mapping[str, Any]) -> type[Options]:
    """The class that validates an `[[experiment]]` table."""
    given = clean_keys(table)
    if "backend" not in given:
        misspelt = get_close_matches("backend", given, n=1)
        hint = f"unknown key `{misspelt[0]}`; did you mean `backend`? It is" if misspelt else "needs a `backend`,"
        raise ValueError(f"{hint} one of: {', '.join(BACKENDS.names())}")
    return BACKENDS[str(given["backend"]).strip().lower()]


def _with_backend(value: Any, info: ValidationInfo) -> Any:
    return options_of(value).model_validate(value, context=info.context) if isinstance(value, Mapping) else value


def _choices(registry: Registry[Any]) -> Any:
    """Editors offer ours. A plugin's name is valid too."""
    return Field(json_schema_extra={"enum": list(registry.built_in)})


AnyExperiment = Annotated[SerializeAsAny[Experiment], BeforeValidator(_with_backend)]
TaskName = Annotated[str, _choices(TASKS), Lower, AfterValidator(TASKS.checked)]
ScenarioName = Annotated[str, _choices(SCENARIOS), Lower, AfterValidator(SCENARIOS.checked)]
