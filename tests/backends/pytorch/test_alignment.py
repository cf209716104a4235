import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from runner.backends.pytorch.alignment import aligned_copy
from runner.backends.pytorch.options import PyTorch
from runner.core.errors import UserError
from runner.tuning.recipes import Device, choose_recipes
from runner.worker.implementations import backend_for, scenario_for
from tests.support.backends import batch_of, build_and_load, reference_logits
from tests.support.contexts import context_for

ALIGNING = {"backend": "pytorch", "align_weights": True, "threads": torch.get_num_threads()}


def unalign(file):
    content = file.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    file.write_bytes((end - 7).to_bytes(8, "little") + content[8:end] + b" " + content[end:])


@pytest.fixture
def model(tiny_bert, tmp_path):
    folder = shutil.copytree(tiny_bert, tmp_path / "model")
    unalign(folder / "model.safetensors")
    return folder


def context_of(model, events=None, **options):
    context = context_for(model.parent / "scratch", ALIGNING | options, model=str(model), events=events)
    context.assignment.cache = str(model.parent / "cache")
    return context


@pytest.mark.parametrize("sharded", [False, True])
def test_the_copy_is_measured_and_loads_by_itself(model, tiny_bert, sharded):
    if sharded:
        (model / "model.safetensors").unlink()
        AutoModelForSequenceClassification.from_pretrained(tiny_bert).save_pretrained(model, max_shard_size="20KB")
        _, second, *_ = sorted(model.glob("model-*.safetensors"))
        unalign(second)
    events, batch = [], batch_of(2, 8)
    artifact, session = build_and_load(backend_for(context_of(model, events)))
    assert artifact.cached is False and artifact.size_mb and artifact.details["aligned_tensors"]
    assert not [event for event in events if event.kind == "notice"]
    assert all(weight.data_ptr() % 4 == 0 for weight in session.model.parameters())
    shutil.rmtree(model)
    assert np.array_equal(reference_logits(artifact.path, batch), reference_logits(tiny_bert, batch))
    assert AutoTokenizer.from_pretrained(artifact.path)("good film") == AutoTokenizer.from_pretrained(tiny_bert)(
        "good film"
    )


@pytest.mark.parametrize("aligning", [False, True])
def test_training_warns_of_unaligned_weights_too(model, aligning):
    events, keys = [], {"model": str(model), "scenario": "training", "task": "text-classification"}
    context = context_for(model.parent / "scratch", ALIGNING, events=events, **keys)
    context.assignment.artifact = aligned_copy(context_of(model)) if aligning else None
    scenario_for(context)
    assert [event.notice.code for event in events if event.kind == "notice"] == ["unaligned_weights"] * (not aligning)


def test_the_copy_has_an_embedders_modules_whatever_their_folders_are_called(model):
    (model / "modules.json").write_text(json.dumps([{"path": "pooling", "type": "models.Pooling"}]))
    (model / "pooling").mkdir()
    (model / "pooling/config.json").write_text("mine")
    assert Path(aligned_copy(context_of(model)).path, "pooling/config.json").read_text() == "mine"


def test_the_copy_is_made_once_for_each_model(model):
    first = aligned_copy(context_of(model))
    assert aligned_copy(context_of(model)) == first.model_copy(update={"cached": True})
    file = model / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-4] + b"\0\0\x80?")
    assert aligned_copy(context_of(model)).path != first.path


def test_nothing_is_copied_where_it_would_not_help(model, tiny_bert):
    on_gpu = context_of(model)
    on_gpu.assignment.device = "cuda"
    assert aligned_copy(on_gpu) is None
    assert aligned_copy(context_of(model, dtype="bf16")) is None
    assert build_and_load(backend_for(context_of(model, align_weights=False)))[0].path == str(model)
    shutil.copy(tiny_bert / "model.safetensors", model)
    assert aligned_copy(context_of(model)) is None
    assert not (model.parent / "cache" / "aligned").exists()


def test_mixed_types_are_aligned_in_little_memory(model):
    values = np.random.default_rng(0).random(2**23, np.float32)
    header = {
        "flags": {"dtype": "U8", "shape": [3], "data_offsets": [0, 3]},
        "empty": {"dtype": "F32", "shape": [0], "data_offsets": [3, 3]},
        "big": {"dtype": "F32", "shape": [len(values)], "data_offsets": [3, 3 + values.nbytes]},
    }
    text = json.dumps(header).encode().ljust(256)
    (model / "model.safetensors").write_bytes((256).to_bytes(8, "little") + text + b"\1\2\3" + values.tobytes())
    context = context_of(model)
    tracemalloc.start()
    artifact = aligned_copy(context)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    copied = load_file(Path(artifact.path, "model.safetensors"))
    assert peak < values.nbytes / 3
    assert copied["flags"].tolist() == [1, 2, 3] and np.array_equal(copied["big"], values)
    assert copied["big"].data_ptr() % 64 == 0


def test_a_cut_file_is_explained_by_the_load(model):
    file = model / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-10])
    with pytest.raises(UserError, match="damaged"):
        build_and_load(backend_for(context_of(model)))


def test_the_key_is_in_a_fingerprint_only_where_it_is_set():
    assert "align_weights" not in PyTorch().model_dump(mode="json")
    assert PyTorch.model_validate_json(PyTorch(align_weights=True).model_dump_json()).align_weights


def test_tune_aligns_its_pytorch_recipes_like_the_baseline():
    recipes, _ = choose_recipes([PyTorch(name="base", align_weights=True)], Device("cpu", has_bf16=True))
    assert {(each.backend == "pytorch", each.table.get("align_weights")) for each in recipes} == {
        (True, True),
        (False, None),
    }
    assert "pytorch-fp32" not in [each.name for each in recipes]
