"""The OpenVINO backend, against transformers."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import openvino as ov
import pytest
import torch
import transformers

from runner.backends.openvino.session import shared_core
from runner.core.errors import UserError
from tests.support.backends import CLASSIFIER, EXAMPLES, backend_with, batch_of, build_and_load, reference_logits
from tests.support.contexts import context_for
from tests.support.decoders import session_for
from tests.support.scoring import scored

OPENVINO = {"backend": "openvino"}
FEW_ROWS = replace(EXAMPLES, calibration=lambda: [batch_of(1, 6), batch_of(1, 9)])  # NNCF is slow on each row.
HAS_BF16 = "BF16" in shared_core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def int8(**settings):
    return OPENVINO | {"quantization": {"mode": "static", **settings}}


def test_fp32_gives_the_models_own_logits_and_says_what_it_got(tmp_path, tiny_bert):
    _, session = build_and_load(backend_with(tmp_path, tiny_bert, OPENVINO))
    batches = [batch_of(3, 17), batch_of(3, 17) | {"input_ids": batch_of(3, 18)["input_ids"][:, 1:]}, batch_of(1, 5)]
    for batch, found in zip(batches, list(map(session.run, batches)), strict=True):
        np.testing.assert_allclose(found["logits"], reference_logits(tiny_bert, batch), atol=1e-4)
    runtime = session.runtime()
    assert (runtime.device, runtime.dtype, runtime.threads) == ("cpu", "fp32", 1)
    assert set(runtime.details["layers_by_precision"]) == {"f32"}


@pytest.mark.skipif(not HAS_BF16, reason="this CPU has no bf16")
def test_bf16_really_computes_in_bf16(tmp_path, tiny_bert):
    _, session = build_and_load(backend_with(tmp_path, tiny_bert, OPENVINO | {"dtype": "bf16"}))
    error = np.abs(session.run(batch_of(3, 17))["logits"] - reference_logits(tiny_bert, batch_of(3, 17))).max()
    assert 1e-4 < error < 0.3
    assert session.runtime().dtype == "bf16"
    assert "bf16" in session.runtime().details["layers_by_precision"]


def test_bf16_is_refused_on_a_cpu_without_it(tmp_path, tiny_bert, monkeypatch):
    monkeypatch.setattr(ov.Core, "get_property", lambda *_: ["FP32", "INT8"])
    with pytest.raises(UserError, match="no bf16 instructions"):
        build_and_load(backend_with(tmp_path, tiny_bert, OPENVINO | {"dtype": "bf16"}))


def test_the_export_is_onnx_runtimes(tmp_path, tiny_bert):
    backend_with(tmp_path, tiny_bert, OPENVINO | {"prune": False}).build(CLASSIFIER, EXAMPLES)
    theirs = backend_with(tmp_path, tiny_bert, {"backend": "onnxruntime", "prune": False})
    assert theirs.build(CLASSIFIER, EXAMPLES).cached


def test_the_int8_file_ships_alone(tmp_path, tiny_bert):
    artifact, session = build_and_load(backend_with(tmp_path, tiny_bert, int8()))
    assert artifact.details["quantized_by_type"]["MatMul"] == 14  # Six to a layer, the pooler and the classifier.
    # Of 3,545,152 multiply-adds at 128 tokens, NNCF leaves in floating point each layer's product with its values.
    assert artifact.details["quantized_share"] == pytest.approx(1 - 2 * 128**2 * 32 / 3_545_152)
    assert session.runtime().details["layers_by_precision"].keys() & {"i8", "u8"}
    for name in (Path(artifact.path).name, *artifact.details["external_data"]):
        shutil.copy(Path(artifact.path).with_name(name), tmp_path)
    shipped = shared_core().compile_model(tmp_path / "model.xml", "CPU", artifact.details["compile_with"])
    batch = batch_of(4, 12)
    np.testing.assert_allclose(shipped(batch)["logits"], session.run(batch)["logits"], atol=1e-5)
    assert 1e-4 < np.abs(session.run(batch)["logits"] - reference_logits(tiny_bert, batch)).mean() < 0.5


def test_exclusions_name_onnx_nodes(tmp_path, tiny_bert):
    options = int8(exclude=["*classifier*", "*layer.0.output.dense*", "embeddings"], smooth_quant=False)
    artifact = backend_with(tmp_path, tiny_bert, options).build(CLASSIFIER, FEW_ROWS)
    assert artifact.details["quantized_by_type"] == {"MatMul": 12}


@pytest.mark.parametrize(("rule", "message"), [("classifier", r"try `\*classifier\*`"), ("*", "covers them all")])
def test_a_useless_exclusion_is_refused(tmp_path, tiny_bert, rule, message):
    with pytest.raises(UserError, match=message):
        backend_with(tmp_path, tiny_bert, int8(exclude=rule, smooth_quant=False)).build(CLASSIFIER, FEW_ROWS)


def test_a_users_own_graph(tmp_path, tiny_bert):
    exported = backend_with(tmp_path, tiny_bert, {"backend": "onnxruntime"}).build(CLASSIFIER, EXAMPLES)
    own = shutil.copy(exported.path, tmp_path / "own.onnx")
    _, session = build_and_load(backend_with(tmp_path, tiny_bert, OPENVINO | {"model": str(own)}))
    batch = batch_of(2, 9)
    np.testing.assert_allclose(session.run(batch)["logits"], reference_logits(tiny_bert, batch), atol=1e-4)


SECOND_RUN = """
import os, sys
from runner.contracts.assignment import Assignment
from runner.worker.implementations import backend_for
from runner.contracts.context import Context
from runner.contracts.requests import Build, Load
from runner.worker.launch import Launch

context = Context(Assignment.model_validate_json(sys.argv[1], context="resolved"))
backend_for(context).preload()
assert len(os.listdir("/proc/self/task")) == 1, "a fork would lose threads"
assert Build().answer(context).cached
assert Launch(context).load(Load()).runtime.threads == 1
assert not {"torch", "transformers", "nncf", "onnx", "onnxruntime"} & sys.modules.keys()
"""


def test_a_second_run_with_no_weights_is_light_and_can_fork(tmp_path, tiny_bert, monkeypatch):
    (tmp_path / "bare").mkdir()
    shutil.copy(tiny_bert / "config.json", tmp_path / "bare")
    context = context_for(tmp_path, OPENVINO | {"threads": 1}, model=str(tmp_path / "bare"), no_weights=True)
    session_for(context)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    subprocess.run([sys.executable, "-c", SECOND_RUN, context.assignment.model_dump_json()], check=True)


SIGNAL_AFTER_TWO_GRAPHS = """
import gc, signal, sys
from runner.contracts.assignment import Assignment
from runner.contracts.context import Context
from runner.contracts.requests import Build
from runner.backends.openvino.session import _compile
from runner.backends.openvino.shipped import Graph

context = Context(Assignment.model_validate_json(sys.argv[1], context="resolved"))
artifact = Build().answer(context)
settings = dict(artifact.details, threads=1)
first, second = ({} for _ in range(2))
del first, second
gc.collect()
signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
signal.raise_signal(signal.SIGTERM)
"""


@pytest.mark.parametrize("opening", ["_compile(context, artifact)", "Graph(artifact.path, settings)"])
def test_a_signal_is_handled_after_two_graphs_are_freed(tmp_path, tiny_bert, opening):
    context = context_for(tmp_path, OPENVINO, model=str(tiny_bert))
    session_for(context)
    script = SIGNAL_AFTER_TWO_GRAPHS.format(opening)
    assert subprocess.run([sys.executable, "-c", script, context.assignment.model_dump_json()]).returncode == 7


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_generation_gives_the_models_own_tokens(tmp_path, tiny_decoder, kind):
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_decoder(kind))
    timing = {"sequence_length": 8, "new_tokens": 6}
    session = session_for(
        context_for(tmp_path, OPENVINO | {"threads": 1}, model=str(tiny_decoder(kind)), timing=timing)
    )
    tokens = np.array([[7, 80, 31, 5, 99], [0, 0, 44, 12, 200]])
    batch = {"input_ids": tokens, "attention_mask": np.sign(tokens)}
    tensors = {name: torch.tensor(array) for name, array in batch.items()}
    expected = model.generate(**tensors, max_new_tokens=6, do_sample=False, eos_token_id=None, pad_token_id=0)[:, 5:]
    generate = session.bind_generate(batch, 6)
    assert generate(lambda: None).tolist() == generate(lambda: None).tolist() == expected.tolist()
    with torch.no_grad():
        logits = model(tensors["input_ids"][:1]).logits.numpy()
    np.testing.assert_allclose(session.run(batch)["logits"][:1], logits, atol=1e-3)


def test_a_decoder_can_be_quantized(tmp_path, tiny_decoder):
    (tmp_path / "text.txt").write_text("\n".join(f"line {number} of a short text" for number in range(8)))
    options = int8(smooth_quant=False) | {"threads": 1}
    scoring = scored(tmp_path / "int8", tiny_decoder(), tmp_path / "text.txt", options)
    plain = scored(tmp_path / "fp32", tiny_decoder(), tmp_path / "text.txt", OPENVINO | {"threads": 1})
    assert scoring.quality.score == pytest.approx(plain.quality.score, rel=0.1)
    assert scoring.quality.score != plain.quality.score
