import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from pydantic import ValidationError

from runner.backends.pytorch.options import PyTorch
from runner.backends.pytorch.weights import build_weights
from runner.contracts.requests import Build
from runner.core.errors import UserError
from runner.core.paths import bundled
from runner.shipping.requests import Assemble
from runner.spec.model import Spec
from runner.spec.rules import faults
from runner.worker.implementations import backend_for
from tests.support.backends import CLASSIFIER, EXAMPLES, batch_of, reference_logits
from tests.support.contexts import context_for
from tests.support.decoders import session_for
from tests.support.images import save_tiny_resnet
from tests.support.models import SST2, save_tiny_bert
from tests.support.scoring import encoded, scored

NF4 = {"mode": "weight-only", "bits": 4, "library": "bitsandbytes"}
SCHEMES = {
    "dynamic int8 (torchao)": {"mode": "dynamic"},
    "weight-only int8 (torchao)": {"mode": "weight-only"},
    "dynamic int8 (bitsandbytes)": {"library": "bitsandbytes"},
    "weight-only nf4 (bitsandbytes)": NF4,
}


@pytest.fixture(scope="module")
def tiny_bert(tmp_path_factory):
    """As wide as a block of NF4."""
    return save_tiny_bert(tmp_path_factory.mktemp("bert"), hidden_size=64)


@pytest.fixture
def quantized(tiny_bert, tmp_path):
    def context(quantization="dynamic", model=tiny_bert, **keys):
        keys.setdefault("timing", {"sequence_length": 16})
        return context_for(tmp_path, {"backend": "pytorch", "quantization": quantization}, model=model, **keys)

    return context


@pytest.mark.parametrize("name", SCHEMES)
def test_the_saved_copy_is_what_is_measured_and_transformers_loads_it(quantized, tiny_bert, name):
    context, batch = quantized(SCHEMES[name]), batch_of(3, 12)
    session = session_for(context)
    artifact, runtime, logits = context.assignment.artifact, session.runtime(), session.run(batch)["logits"]
    assert runtime.details["quantization"] == context.job.experiment.describe_quantization() == name
    assert (runtime.dtype, runtime.details["quantized_layers"]) == ("fp32", 12)
    np.testing.assert_array_equal(logits, reference_logits(artifact.path, batch))
    assert not np.array_equal(logits, reference_logits(tiny_bert, batch))
    sizes = [(Path(folder) / "model.safetensors").stat().st_size / 1e6 for folder in (artifact.path, tiny_bert)]
    assert artifact.size_mb == sizes[0] < sizes[1]
    assert transformers.AutoTokenizer.from_pretrained(artifact.path).tokenize("ab") == ["a", "##b"]
    assert Build().answer(context).cached


def test_what_is_shipped_is_the_quantized_copy(tiny_bert, tmp_path):
    experiment = {"backend": "pytorch", "quantization": "dynamic"}
    context = encoded(tmp_path, tiny_bert, bundled("specs") / "data" / "reviews.csv", experiment, limit=2).context
    artifact = context.assignment.artifact = Build().answer(context)
    done = Assemble(examples=2).answer(context)
    for name in ("model.safetensors", "config.json"):
        assert Path(done.folder, name).read_bytes() == Path(artifact.path, name).read_bytes()
    assert done.examples == 2 and not Path(done.folder, "manifest.json").exists()


def test_the_share_counts_attention_and_the_head(quantized):
    layers, attention, head = 2 * 16 * 6 * 64 * 64, 2 * 2 * 16 * 16 * 64, 64 * 64 + 64 * 2
    share = Build().answer(quantized()).details["quantized_share"]
    assert share == pytest.approx(layers / (layers + attention + head))


def test_a_large_head_is_warned_of_also_from_the_cache(quantized, tiny_decoder, tmp_path):
    events = []
    (big := tmp_path / "big").mkdir()
    config = json.loads((tiny_decoder() / "config.json").read_text()) | {"vocab_size": 8000, "n_embd": 64}
    (big / "config.json").write_text(json.dumps(config))
    context = quantized(NF4, big, events=events, no_weights=True, timing={"sequence_length": 4, "new_tokens": 2})
    artifacts = [Build().answer(context) for _ in range(2)]
    figures = [one.notice.figure for one in events if one.kind == "notice" and one.notice.code == "little_quantized"]
    assert figures == [artifact.details["quantized_share"] for artifact in artifacts] and figures[0] < 0.2


def test_the_share_counts_the_experts_that_stay_in_floating_point(quantized, tiny_decoder, tmp_path):
    config = json.loads((tiny_decoder("llama") / "config.json").read_text())
    (tmp_path / "moe").mkdir()
    (tmp_path / "moe" / "config.json").write_text(json.dumps(config | {"model_type": "mixtral"}))
    events, timing = [], {"sequence_length": 4, "new_tokens": 2}
    context = quantized(model=tmp_path / "moe", events=events, no_weights=True, timing=timing)
    projections, two_experts = 3 * 32 * 32, 2 * 3 * 32 * 64
    assert 0 < Build().answer(context).details["quantized_share"] < projections / (projections + two_experts)
    [remedy] = (one.notice.remedy for one in events if one.kind == "notice" and one.notice.code == "little_quantized")
    assert "experts" in remedy and "bitsandbytes" not in remedy  # It would leave them too.


def test_a_quantized_decoder_generates(quantized, tiny_decoder):
    session = session_for(quantized("weight-only", tiny_decoder("llama")))
    batch = {name: batch_of(1, 6)[name] for name in ("input_ids", "attention_mask")}
    assert session.bind_generate(batch, 3)(lambda: None).shape == (1, 3)
    assert session.runtime().details["quantized_layers"] == 14


def test_a_model_of_which_nothing_can_be_quantized_is_refused(quantized, tiny_decoder):
    with pytest.raises(UserError, match=r'has no layer that .* library = "bitsandbytes"'):
        Build().answer(quantized(model=tiny_decoder("gpt2")))


def test_a_convolutional_network_is_not_sent_to_bitsandbytes(quantized, tmp_path):
    with pytest.raises(UserError, match=r'has no layer that .* try backend = "onnxruntime"$'):
        Build().answer(quantized(model=save_tiny_resnet(tmp_path / "resnet"), timing={}))


def test_a_quantized_model_runs_as_it_is_but_is_not_quantized_again(quantized, tmp_path):
    shipped = Build().answer(quantized()).path
    assert session_for(context_for(tmp_path, model=shipped)).runtime().details["quantized_layers"] == 12
    with pytest.raises(UserError, match="quantized already"):
        Build().answer(quantized(model=shipped))


def test_float_weights_never_pass_for_quantized_ones(quantized, tiny_bert):
    context = quantized()
    artifact = Build().answer(context).model_copy(update={"path": str(tiny_bert)})
    with pytest.raises(UserError, match="got no quantized layer"):
        backend_for(context).load(artifact, CLASSIFIER).runtime()


def test_a_broken_kernel_is_caught(quantized, monkeypatch, tmp_path):
    monkeypatch.setenv("RUNNER_CACHE", str(tmp_path / "cache"))
    real = torch._int_mm
    monkeypatch.setattr(torch, "_int_mm", lambda first, second: real(first, second).flip(-1))
    with pytest.raises(UserError, match=r"with dynamic int8 .* differ from the plain layer's"):
        Build().answer(quantized())


def test_a_missing_kernel_is_named(quantized, monkeypatch, tmp_path):
    def missing(*_):
        raise NotImplementedError("Could not run 'aten::_int_mm'")

    monkeypatch.setenv("RUNNER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(torch, "_int_mm", missing)
    with pytest.raises(UserError, match=r"has no kernel here for .*query, of 64 x 64 .Could not run"):
        Build().answer(quantized())


def test_too_few_rows_for_the_int8_kernel_of_cuda_are_refused(quantized):
    context = quantized()
    on_cuda = replace(context, assignment=context.assignment.model_copy(update={"device": "cuda"}))
    with pytest.raises(UserError, match=r"needs 17 tokens in each call, and .* has 16"):
        build_weights(on_cuda, CLASSIFIER, EXAMPLES)


@pytest.mark.parametrize(
    ("quantization", "message"),
    [
        ("static", 'backend = "onnxruntime"'),
        ({"bits": 4}, 'mode = "weight-only"'),
        (NF4 | {"bits": 8}, "quantizes activations too"),
        (NF4 | {"library": "torchao"}, 'dtype = "bf16"'),
    ],
)
def test_what_no_kernel_does_is_refused_in_the_spec(quantization, message):
    with pytest.raises(ValidationError, match=message):
        PyTorch(quantization=quantization)


@pytest.mark.parametrize(
    "options",
    [{"quantization": NF4 | {"library": "torchao"}}, {"hub_kernels": True}, {"attention": "flash_attention_2"}],
)
def test_what_needs_cuda_is_refused_on_a_cpu(options):
    experiment = PyTorch(dtype="bf16", **options)
    assert 'only_on = "cuda"' in experiment.refusal("cpu") and experiment.refusal("cuda") is None


def test_training_takes_no_quantization():
    table = {"backend": "pytorch", "quantization": "dynamic"}
    spec = Spec.model_validate({"model": "some/model", "scenario": "training", "experiment": [table]})
    assert any("`quantization` has no effect" in fault for fault in faults(spec))


def test_int8_keeps_the_score_on_sst2(tmp_path, data):
    scoring = scored(tmp_path, SST2, data / "sst2", {"backend": "pytorch", "quantization": "dynamic"}, limit=32)
    assert scoring.quality.score >= 29 / 32
    artifact = scoring.context.assignment.artifact
    assert artifact.size_mb < 145 and artifact.details["quantized_share"] > 0.95  # In fp32 it has 268 MB.
