from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest

from runner.errors import UserError
from runner.paths import cache_root
from runner.records import Artifact
from runner.worker.backends.onnxruntime.providers import CPU, CUDA, TENSORRT, check_placement, providers_for
from runner.worker.backends.onnxruntime.session import bind_on_device
from tests.support.backends import backend_with, batch_of

cpu_build = pytest.mark.skipif(CUDA in onnxruntime.get_available_providers(), reason="this is onnxruntime-gpu")


@pytest.fixture
def providers(tiny_bert, tmp_path):
    def find(digest="a", **options):
        context = backend_with(tmp_path, tiny_bert, {"backend": "onnxruntime", **options}, device="cuda").context
        return dict(providers_for(context, Artifact(path="model.onnx", details={"digest": digest})))

    return find


def placed(operators):
    """A session on a GPU, with these operators on each provider."""
    parts = [
        SimpleNamespace(ep_name=name, get_nodes=lambda types=types: [SimpleNamespace(op_type=each) for each in types])
        for name, types in operators.items()
    ]
    return SimpleNamespace(get_providers=lambda: list(operators), get_provider_graph_assignment_info=lambda: parts)


@cpu_build
def test_cuda_with_the_cpu_build_fails(ort):
    with pytest.raises(UserError, match="has no CUDAExecutionProvider"):
        ort({"device": "cuda"})


@cpu_build
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_session_that_fell_back_to_the_cpu_fails(ort, monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "")  # So that it is put back afterwards.
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, CPU])  # As the GPU build always says.
    with pytest.raises(UserError, match="fell back to CPUExecutionProvider"):
        ort({"device": "cuda"})


def test_only_light_nodes_may_be_left_to_the_cpu():
    check_placement(placed({CUDA: ["MatMul"], CPU: ["Gather", "Concat"]}), CUDA)
    with pytest.raises(UserError, match="left MatMulInteger to the CPU"):
        check_placement(placed({CUDA: ["Add"], CPU: ["MatMulInteger", "Concat"]}), CUDA)
    with pytest.raises(UserError, match="can run no node"):
        check_placement(placed({TENSORRT: [], CUDA: ["MatMul"]}), TENSORRT)


def test_tf32_is_off_unless_asked_for_and_options_are_passed_on(providers):
    assert providers() == {CUDA: {"device_id": "0", "use_tf32": "False"}, CPU: {}}
    found = providers(tf32=True, provider_options={"prefer_nhwc": True})[CUDA]
    assert found == {"device_id": "0", "use_tf32": "True", "prefer_nhwc": "True"}


def test_tensorrt_keeps_the_engines_of_each_graph_and_setting_apart(providers):
    found = providers(provider="tensorrt", dtype="fp16")
    assert list(found) == [TENSORRT, CUDA, CPU]
    assert (found[TENSORRT]["trt_fp16_enable"], found[TENSORRT]["trt_int8_enable"]) == ("True", "False")
    variants = [{}, {"digest": "b"}, {"provider_options": {"trt_builder_optimization_level": 5}}]
    folders = {Path(providers(provider="tensorrt", **each)[TENSORRT]["trt_engine_cache_path"]) for each in variants}
    assert [folder.parent for folder in folders] == [cache_root() / "compilers"] * 3


def test_a_bound_call_can_be_repeated_and_equals_a_plain_one(ort):
    artifact, session = ort()
    call = bind_on_device(onnxruntime.InferenceSession(artifact.path, None, [CPU]), batch_of(2, 9), ["logits"], "cpu")
    call()
    np.testing.assert_allclose(session.to_numpy(call())["logits"], session.run(batch_of(2, 9))["logits"], atol=1e-6)
    assert session.runtime().details["nodes_by_provider"][CPU] > 50
