import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from runner.core.paths import bundled
from runner.spec.features import TASKS
from runner.spec.load import load_specs
from tests.support.reports import runner

SHARED = {"shared_cache", "cuda_graph"}


@pytest.fixture(scope="module")
def schema():
    described = json.loads(runner("schema").stdout)
    Draft7Validator.check_schema(described)
    return Draft7Validator(described)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(name="model", architecture="BertForSequenceClassification", **config):
        Path(name).mkdir()
        Path(name, "config.json").write_text(json.dumps({"architectures": [architecture], **config}))
        return name

    return make


def test_the_spec_loads_from_anywhere_and_its_schema_exists(folder, tmp_path, schema, monkeypatch):
    Path("specs").mkdir()
    Path("data.csv").touch()
    assert runner("init", folder('my "model" é', max_position_embeddings=66), "--dataset", "data.csv").exit_code == 0
    path = tmp_path / "specs" / "my-model-é.toml"
    monkeypatch.chdir("/")
    [spec] = load_specs(path)
    assert (spec.model, spec.dataset.path) == (str(tmp_path / 'my "model" é'), str(tmp_path / "data.csv"))
    assert (spec.task, spec.timing.sequence_length) == ("text-classification", (64,))
    assert str(tmp_path) not in path.read_text()
    assert json.loads((path.parent / path.read_text().split()[1]).read_text()) == schema.schema


@pytest.mark.parametrize(
    "architecture", ["GPT2LMHeadModel", "BertForQuestionAnswering", "BertForSequenceClassification"]
)
def test_what_is_commented_out_is_valid_too(folder, schema, architecture):
    text = runner("init", folder(architecture=architecture), "--output", "-").stdout
    Path("data.csv").touch()
    Path("all.toml").write_text(re.sub(r"^# (?=\[|\w+ = )", "", text, flags=re.MULTILINE))
    [spec] = load_specs("all.toml")
    assert spec.gate.min_speedup == 1.5 and spec.dataset.limit == 1000
    assert len(spec.experiment) == 6 + architecture.startswith("GPT")
    assert bool(spec.timing.new_tokens) == architecture.startswith("GPT")
    schema.validate(tomllib.loads(Path("all.toml").read_text()))


@pytest.mark.parametrize(
    ("architecture", "config"),
    [
        ("T5WithLMHeadModel", {"is_encoder_decoder": True, "model_type": "t5"}),
        ("BartModel", {"is_encoder_decoder": True, "model_type": "bart"}),
        ("WhisperForCausalLM", {"num_mel_bins": 80}),
        ("Wav2Vec2Model", {"conv_stride": [5]}),
        ("Wav2Vec2ForSequenceClassification", {"conv_stride": [5]}),
        ("VitsModel", {"spectrogram_bins": 513}),
        ("resnet18", {"architectures": None}),
        ("BeitModel", {"image_size": 224}),
        ("GitForCausalLM", {"num_image_with_embedding": None}),
        ("LayoutLMForTokenClassification", {"max_2d_position_embeddings": 1024}),
        ("BlipForQuestionAnswering", {"image_text_hidden_size": 256}),
        ("VisualBertModel", {"visual_embedding_dim": 512}),
        ("XLMWithLMHeadModel", {"causal": False}),
    ],
)
def test_a_model_for_a_task_that_we_lack_is_refused(folder, architecture, config):
    result = runner("init", folder(architecture=architecture, vocab_size=100, **config))
    assert result.exit_code == 2 and not Path("model.toml").exists()
    assert all(task in result.stderr for task in TASKS.built_in if task != "custom")


@pytest.mark.parametrize(
    ("architecture", "config", "task"),
    [
        ("MarianMTModel", {"is_encoder_decoder": True, "model_type": "marian"}, "translation"),
        ("BartForConditionalGeneration", {"is_encoder_decoder": True}, "summarization"),
        (
            "WhisperForConditionalGeneration",
            {"num_mel_bins": 80, "model_type": "whisper"},
            "automatic-speech-recognition",
        ),
        ("Wav2Vec2ForCTC", {"conv_stride": [5]}, "automatic-speech-recognition"),
        ("DetrForObjectDetection", {}, "object-detection"),
        ("BertForMaskedLM", {}, "fill-mask"),
    ],
)
def test_the_head_tells_the_task(folder, architecture, config, task):
    assert runner("init", folder(architecture=architecture, vocab_size=100, **config)).exit_code == 0
    assert load_specs("model.toml")[0].task == task


@pytest.mark.parametrize("architecture", ["MPNetForMaskedLM", "Qwen3ForCausalLM"])
@pytest.mark.parametrize("place", ["folder", "hub"])
def test_an_embedder_is_known_by_its_modules_whatever_its_head(folder, monkeypatch, architecture, place):
    source, snapshot = Path(folder(architecture=architecture)), Path("snapshot")
    (source / "modules.json").write_text(json.dumps([{"type": "sentence_transformers.models.Pooling"}]))
    snapshot.mkdir()
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda _, name, **__: shutil.copy(source / name, snapshot))
    runner("init", "model" if place == "folder" else "no-such-org/model")
    assert load_specs("model.toml")[0].task == "feature-extraction"


@pytest.mark.parametrize(
    ("architecture", "config", "on_pytorch", "on_ort"),
    [
        ("BertForTokenClassification", {"model_type": "bert"}, {"dtype": "fp16"}, {"fuse", "cuda_graph"}),
        ("DebertaV2ForQuestionAnswering", {"model_type": "deberta-v2"}, {"dtype": "fp16"}, set()),
        ("LlamaForCausalLM", {"model_type": "llama", "dtype": "bfloat16"}, {"dtype": "bf16"}, SHARED),
        ("LlamaForSequenceClassification", {"model_type": "llama"}, {"dtype": "fp16"}, set()),
        ("BloomForCausalLM", {"model_type": "bloom"}, {"dtype": "fp16"}, set()),
        ("ResNetForImageClassification", {"depths": [2]}, {"dtype": "fp16", "channels_last": True}, set()),
        ("ViTForImageClassification", {"num_attention_heads": 2}, {"dtype": "fp16"}, set()),
    ],
)
def test_a_gpu_gets_the_fast_paths_that_suit_the_model(folder, architecture, config, on_pytorch, on_ort):
    runner("init", folder(architecture=architecture, **config))
    [spec] = load_specs("model.toml")
    int8 = [] if "channels_last" in on_pytorch else ["ort-int8", *["ort-int4"] * architecture.endswith("CausalLM")]
    assert [each.label for each in spec.experiment if each.only_on != "cuda"] == ["pytorch", "ort", *int8]
    common = {"name", "backend", "only_on"}
    pytorch, *ort = (each.model_dump(exclude_unset=True, exclude=common) for each in spec.experiment[3 + len(int8) :])
    assert pytorch == on_pytorch | {"cuda_graph": True}
    assert {key for table in ort for key in table} - {"dtype"} == on_ort


@pytest.mark.parametrize(
    "config", [{"num_local_experts": 8}, {"state_size": 16}, {"layer_types": ["linear_attention", "full_attention"]}]
)
def test_a_model_that_cannot_be_replayed_gets_no_cuda_graph(folder, config):
    text = runner("init", folder(architecture="OtherForCausalLM", **config), "--output", "-").stdout
    assert '"pytorch-fp16"' in text and "cuda_graph" not in text


def test_a_language_model_gets_only_its_weights_quantized(folder):
    runner("init", folder(architecture="LlamaForCausalLM"))
    found = [each.quantization for each in load_specs("model.toml")[0].experiment if each.quantization]
    assert [(each.mode, each.bits) for each in found] == [("weight-only", 8), ("weight-only", 4)]


def test_the_gate_is_strict(folder):
    runner("init", folder())
    [spec] = load_specs("model.toml")
    assert spec.gate.strict and not spec.no_weights


def test_it_asks_for_a_precision_and_an_aligned_baseline(folder):
    runner("init", folder())
    [spec] = load_specs("model.toml")
    assert (spec.timing.precision, spec.timing.max_seconds, spec.experiment[0].align_weights) == (0.02, 300, True)


@pytest.mark.parametrize("path", sorted(bundled("specs").glob("*.toml")), ids=lambda path: path.stem)
def test_the_ready_specs_align_real_weights_for_pytorch(path):
    spec = tomllib.loads(path.read_text())
    unaligned = [each for each in spec["experiment"] if each["backend"] == "pytorch" and "align_weights" not in each]
    on_a_cpu = [each for each in unaligned if each.get("only_on") != "cuda" and each.get("dtype", "fp32") == "fp32"]
    assert not on_a_cpu or "model" not in spec or spec.get("no_weights")


def test_nothing_is_overwritten_and_mistakes_are_explained(folder):
    Path("model.toml").write_text("mine")
    assert "--force" in runner("init", folder()).stderr and Path("model.toml").read_text() == "mine"
    assert runner("init", "model", "--force").exit_code == 0
    assert "no such file or folder" in runner("init", "./missing").stderr
    Path(folder("bad"), "config.json").write_text("[" * 100_000)
    assert "not a model's config" in runner("init", "bad").stderr


def test_offline_it_still_writes_a_spec_and_imports_no_backend(tmp_path):
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    command = [sys.executable, "-X", "importtime", "-m", "runner", "init", "org/Name", "-o", tmp_path / "s.toml"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert "cannot be had" in done.stderr and not re.search(r"\| +(torch|transformers|pandas)$", done.stderr, re.M)
    assert load_specs(tmp_path / "s.toml")[0].model == "org/Name"


@pytest.mark.parametrize("path", sorted(bundled("specs").glob("*.toml")), ids=lambda path: path.stem)
def test_the_schema_accepts_the_ready_specs(schema, path):
    schema.validate(tomllib.loads(path.read_text()))


@pytest.mark.parametrize(
    ("top", "experiment", "valid"),
    [
        ("timing = { batch_size = 4, sequence_length = ['dataset', 8] }", "backend = 'pytorch'", True),
        ("sweep = { model = ['a'], 'timing.seconds' = [1], timing.launches = [2] }", "backend = 'pytorch'", True),
        ("", "backend = 'onnxruntime', sweep = { threads = [1, 2], quantization.per_channel = [true] }", True),
        ("", "backend = 'onnxruntime', quantization = 'dynamic'", True),
        ("", "sweep = { backend = ['pytorch', 'onnxruntime'] }", True),
        ("", "backend = 'pytorch', compile = true, gate = { min_speedup = 2 }", True),
        ("", "backend = 'onnxruntime', compile = true", False),
        ("", "backend = 'pytorch', quantization = { mode = 'static' }", False),
        ("", "backend = 'pytorch', sweep = { thread = [1] }", False),
        ("", "backend = 'pytorch', threads = 0", False),
        ("", "name = 'x'", False),
        ("gate = { min_agreement = 2 }", "backend = 'pytorch'", False),
        ("timing = { batchsize = 4 }", "backend = 'pytorch'", False),
        ("timing = { batch_size = [] }", "backend = 'pytorch'", False),
        ("timing = { launches = 1 }", "backend = 'pytorch'", False),
        ("device = 'gpu'", "backend = 'pytorch'", False),
    ],
)
def test_the_schema_knows_each_backend_and_sweeps(schema, top, experiment, valid):
    assert schema.is_valid(tomllib.loads(f"model = 'm'\n{top}\nexperiment = [{{ {experiment} }}]")) is valid


@pytest.mark.parametrize(
    ("architecture", "config", "modes"),
    [("ResNetForImageClassification", {}, []), ("ViTForImageClassification", {"num_attention_heads": 2}, ["dynamic"])],
)
def test_images_are_sampled_from_every_class_and_convolutions_get_no_dynamic_int8(folder, architecture, config, modes):
    for name in ("photos", "other-images"):
        Path(name).mkdir()
    runner("init", folder(architecture=architecture, **config), "--dataset", "photos")

    def quantized():
        [spec] = load_specs("model.toml")
        assert spec.dataset.shuffle
        return [each.quantization.mode for each in spec.experiment if each.quantization]

    assert quantized() == modes
    text = Path("model.toml").read_text()
    Path("model.toml").write_text(re.sub(r"^# (?=\[|\w+ = )", "", text, flags=re.MULTILINE))
    assert quantized() == (modes or ["static"])
