"""Which models a task takes. Only their configs are saved, as no weights are needed to tell."""

from types import SimpleNamespace

import pytest
import transformers

from runner.core.errors import UserError
from runner.models.loading import load_model
from runner.worker.implementations import task_for
from runner.worker.stages.describe import _has_types, _source_lacks_types
from tests.support.contexts import context_for

SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8, "vocab_size": 50}


@pytest.fixture
def describe(tmp_path):
    def make(kind, architecture, task, config=None, **keys):
        folder = tmp_path / "model"
        transformers.AutoConfig.for_model(kind, architectures=[architecture], **config or {}).save_pretrained(folder)
        return context_for(tmp_path, model=str(folder), task=task, **keys)

    return make


def load(context):
    return load_model(context, task_for(context).signature())


@pytest.mark.parametrize("no_weights", [False, True])
@pytest.mark.parametrize(
    ("kind", "architecture", "task", "reason"),
    [
        ("whisper", "WhisperForConditionalGeneration", "text-generation", "audio"),
        ("wav2vec2", "Wav2Vec2ForCTC", "feature-extraction", "audio"),
        ("t5", "T5ForConditionalGeneration", "text-generation", "encoder, which would be left out"),
        ("bart", "BartForConditionalGeneration", "text-generation", "encoder, which would be left out"),
        ("bert", "BertForMaskedLM", "text-generation", "sees the tokens that it should predict"),
        ("git", "GitForCausalLM", "text-generation", "images"),
        ("clip", "CLIPModel", "feature-extraction", "images"),
        ("layoutlmv3", "LayoutLMv3ForTokenClassification", "token-classification", "images of pages"),
    ],
)
def test_a_model_of_another_kind_is_refused(describe, kind, architecture, task, reason, no_weights):
    with pytest.raises(UserError, match=f"cannot do {task}: .*{reason}.*one of: text-classification"):
        load(describe(kind, architecture, task, no_weights=no_weights, timing={"sequence_length": 8}))


@pytest.mark.parametrize(
    ("kind", "architecture"), [("whisper", "WhisperModel"), ("wav2vec2", "Wav2Vec2ForSequenceClassification")]
)
def test_no_task_is_inferred_from_a_name_that_only_looks_like_ours(describe, kind, architecture):
    with pytest.raises(UserError, match="cannot be inferred"):
        describe(kind, architecture, None)


@pytest.mark.skipif(transformers.utils.is_timm_available(), reason="timm is installed")
def test_a_model_of_a_library_that_is_not_installed_is_explained(tmp_path):
    (tmp_path / "config.json").write_text('{"architecture": "resnet18", "pretrained_cfg": {}}')
    with pytest.raises(UserError, match=r"needs timm; install evenbench\[timm\]"):
        context_for(tmp_path / "run", model=str(tmp_path))


def test_another_tasks_head_is_refused_though_its_weights_would_fit(describe):
    with pytest.raises(UserError, match="its head is for text-classification"):
        describe("bert", "BertForSequenceClassification", "token-classification")


@pytest.mark.parametrize(
    ("architecture", "task", "keys"),
    [
        ("BertForMaskedLM", "text-classification", {"no_weights": True}),
        ("BertForSequenceClassification", "token-classification", {"no_weights": True}),
        ("BertForSequenceClassification", "question-answering", {"scenario": "training"}),
        ("BertForSequenceClassification", "feature-extraction", {}),
    ],
)
def test_a_new_head_or_none_is_allowed_and_random_weights_are_announced(describe, architecture, task, keys):
    events = []
    assert describe("bert", architecture, task, events=events, **keys).model.task == task
    codes = [event.notice.code for event in events if event.kind == "notice"]
    assert codes == (["random_weights"] if "no_weights" in keys else [])


def test_an_encoder_that_was_made_a_decoder_generates(describe):
    assert load(describe("bert", "BertLMHeadModel", None, SMALL | {"is_decoder": True}, no_weights=True)).can_generate()


@pytest.mark.parametrize(
    ("architecture", "task", "reason"),
    [
        ("LayoutLMForTokenClassification", "token-classification", "places of words"),
        ("TapasForQuestionAnswering", "question-answering", "tables"),
    ],
)
def test_a_model_whose_other_inputs_are_optional_is_timed_but_not_scored(tmp_path, architecture, task, reason):
    getattr(transformers, architecture).config_class(architectures=[architecture]).save_pretrained(tmp_path / "model")
    events, model = [], str(tmp_path / "model")
    assert context_for(tmp_path / "a", model=model, no_weights=True, events=events).model.task == task
    assert any(event.kind == "notice" and reason in event.notice.message for event in events)
    (tmp_path / "model" / "model.safetensors").touch()
    (tmp_path / "a.csv").write_text("text\na\n")
    with pytest.raises(UserError, match=f"cannot do {task}: .*{reason}"):
        context_for(tmp_path / "b", model=model, dataset={"path": str(tmp_path / "a.csv")})


@pytest.mark.parametrize(
    ("kind", "architecture", "lacks", "has_types"),
    [
        ("distilbert", "DistilBertForSequenceClassification", True, False),
        ("gpt2", "GPT2ForSequenceClassification", False, True),
        ("distilbert", "GPT2ForSequenceClassification", False, True),  # Its class lies in another file.
    ],
)
def test_the_source_stands_for_the_class_only_where_it_defines_it_without_types(kind, architecture, lacks, has_types):
    config = transformers.AutoConfig.for_model(kind, architectures=[architecture])
    assert _source_lacks_types(config) == lacks
    assert _has_types(config, SimpleNamespace(model_input_names=["token_type_ids"])) == has_types
