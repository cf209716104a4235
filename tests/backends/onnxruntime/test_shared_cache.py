"""`shared_cache` runs for real on the CPU. Only the replay of a CUDA graph is imitated."""

import numpy as np
import onnxruntime as ort
import pytest
import torch
import transformers

from runner.backends.onnxruntime import grouped_attention, shared_cache_proof
from runner.backends.onnxruntime.shared_cache import FixedBuffers
from runner.core.errors import UserError
from tests.backends.test_generate import TIMING, greedy, left_padded
from tests.support.contexts import context_for
from tests.support.cuda_placement import copied_between_devices
from tests.support.cuda_provider import fake_cuda
from tests.support.decoders import save_tiny_decoder, session_for

SHARED = {"backend": "onnxruntime", "threads": 1, "shared_cache": True}
PROMPTS = [list(range(40, 51)), [7, 9, 200, 13], [99]]


@pytest.fixture(autouse=True)
def one_thread():
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def own_proofs(tmp_path, monkeypatch):
    """Tests share their exports, but one that breaks the cache must not find another's proof."""
    real = shared_cache_proof.compiler_folder
    monkeypatch.setattr(
        shared_cache_proof, "compiler_folder", lambda context, key: real(context, key | {"test": str(tmp_path)})
    )


@pytest.fixture
def build(tmp_path):
    """Gives the session, and what the report says of its artifact."""

    def load(folder, **options):
        context = context_for(tmp_path, SHARED | options, model=str(folder), timing=TIMING)
        return session_for(context), context.assignment.artifact.details

    return load


def generate(session, prompts, count=12):
    return session.bind_generate(left_padded(prompts), count)(lambda: None).tolist()


@pytest.mark.parametrize("kind", ["llama", "mistral", "qwen2"])
def test_the_operator_rotates_the_heads_of_a_model_like_llama(build, tmp_path, kind):
    folder = save_tiny_decoder(tmp_path / kind, kind, head_dim=16)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    session, details = build(folder)
    assert generate(session, PROMPTS) == [greedy(model, prompt, 12) for prompt in PROMPTS]
    assert details["nodes"] < 100


@pytest.mark.parametrize("kind", ["llama", "gemma2", "gpt2"])
def test_tokens_and_logits_are_the_models_own(build, tiny_decoder, kind):
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_decoder(kind), attn_implementation="eager")
    session, details = build(tiny_decoder(kind))
    proved = {"attention_nodes": 2, "shared_tensors": 4, "cuda_graph": False, "error": pytest.approx(0, abs=1e-5)}
    assert details["shared_cache"] == proved | {"proved_at": ["2 x 9 + 3", "1 x 8 + 4"]}
    expected = [greedy(model, prompt, 12) for prompt in PROMPTS]
    for first in (0, 2):
        call, steps = session.bind_generate(left_padded(PROMPTS[first:]), 12), []
        for _ in range(2):
            assert call(lambda steps=steps: steps.append(1)).tolist() == expected[first:]
        assert len(steps) == 24
    found = session.run(left_padded(PROMPTS))["logits"]
    for prompt, logits in zip(PROMPTS, found, strict=True):
        np.testing.assert_allclose(logits[-len(prompt) :], model(torch.tensor([prompt])).logits[0].detach(), atol=1e-4)
    np.testing.assert_allclose(session.last_logits(left_padded(PROMPTS), 2), found[:, -2:], atol=1e-5)


def test_batches_take_turns_in_one_cache_that_goes_with_them(build, tiny_decoder):
    session, _ = build(tiny_decoder("llama"))
    expected = [generate(session, [prompt]) for prompt in PROMPTS]
    assert not session._buffers
    calls = []
    for prompt in reversed(PROMPTS):  # Each is longer, so the cache has to grow under the calls that exist.
        calls.insert(0, session.bind_generate(left_padded([prompt]), 12))
        assert [call(lambda: None).tolist() for call in calls] == expected[-len(calls) :]
    assert len(session._buffers) == 1


def test_generation_may_fill_the_models_limit_or_stop_at_one_token(build, tiny_decoder):
    session, _ = build(tiny_decoder("gpt2"))
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_decoder("gpt2"))
    for prompt, count in (([5] * 60, 4), ([5], 1)):
        assert generate(session, [prompt], count) == [greedy(model, prompt, count)]


def test_the_cache_is_filled_again_where_longrope_changes_its_frequencies(build, tmp_path):
    factors = {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "factor": 4.0, "rope_theta": 1e4}
    rope = {"rope_parameters": {"rope_type": "longrope", **factors}, "original_max_position_embeddings": 16}
    folder = save_tiny_decoder(tmp_path / "model", "phi3", pad_token_id=0, **rope)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    assert generate(build(folder)[0], PROMPTS[:1]) == [greedy(model, PROMPTS[0], 12)]


@pytest.mark.parametrize("mode", ["weight-only", "dynamic"])
def test_a_quantized_graph_keeps_its_shared_cache(build, tiny_decoder, mode):
    exact, _ = build(tiny_decoder("llama"))
    session, details = build(tiny_decoder("llama"), quantization=mode)
    _, unfused = build(tiny_decoder("llama"), quantization=mode, shared_cache=False)
    assert details["quantized_share"] == pytest.approx(unfused["quantized_share"], abs=1e-3)
    assert details["quantized_share"] < 0.99  # The fused attentions multiply floats.
    assert details["shared_cache"]["shared_tensors"] == 4
    found, expected = (each.run(left_padded(PROMPTS[:1]))["logits"] for each in (session, exact))
    assert 0 < np.abs(found - expected).mean() < 0.1 * expected.std()


@pytest.mark.parametrize(
    ("kind", "config", "reason"),
    [
        ("llama", {"head_dim": 4}, "heads have size 4, which is no multiple of 8"),
        ("llama4_text", {"head_dim": 8, "moe_layers": [], "intermediate_size_mlp": 8}, "kind `chunked_attention`"),
        ("bloom", {}, "cannot replace its attention"),
        ("gpt_oss", {"num_local_experts": 4}, "also takes `s_aux`"),
    ],
)
def test_a_model_that_the_operator_cannot_serve_is_refused(build, tmp_path, kind, config, reason):
    with pytest.raises(UserError, match=f"cannot use `shared_cache`: .*{reason}; remove that setting"):
        build(save_tiny_decoder(tmp_path / "model", kind, **config))


def test_an_attention_that_differs_in_another_way_fails_the_exports_check(build, tiny_decoder, tmp_path, monkeypatch):
    monkeypatch.setattr(grouped_attention, "_window", lambda **_: None)
    monkeypatch.setenv("RUNNER_CACHE", str(tmp_path / "cache"))
    with pytest.raises(UserError, match="differs from PyTorch"):
        build(tiny_decoder("gemma2"))


def test_a_step_that_ignores_its_new_inputs_is_caught(build, tiny_decoder, monkeypatch):
    monkeypatch.setattr(ort.OrtValue, "update_inplace", lambda *_: None)
    with pytest.raises(UserError, match="with shared_cache = true, the outputs differ"):
        build(tiny_decoder("llama"))


def test_a_cache_that_is_not_written_in_place_is_caught(build, tiny_decoder, monkeypatch):
    monkeypatch.setattr(FixedBuffers, "shared_tensors", lambda _: 3)
    with pytest.raises(UserError, match="3 of 4 cached tensors are written in place"):
        build(tiny_decoder("llama"))


def test_a_second_build_loads_no_model(build, tiny_decoder, monkeypatch):
    _, first = build(tiny_decoder("llama"))
    monkeypatch.setattr(shared_cache_proof, "SharedCacheSession", lambda *_: pytest.fail("it was loaded"))
    assert build(tiny_decoder("llama"))[1] == first


def test_a_fault_at_the_timed_shape_alone_is_caught(build, tiny_decoder, monkeypatch):
    update = ort.OrtValue.update_inplace
    monkeypatch.setattr(ort.OrtValue, "update_inplace", lambda value, array: len(array) == 1 or update(value, array))
    with pytest.raises(UserError, match="the outputs differ"):
        build(tiny_decoder("llama"))


def test_a_shape_whose_proof_runs_out_of_memory_fails_alone(tiny_decoder, tmp_path, monkeypatch):
    def allocate(buffers):
        if buffers._rows == 3:
            raise MemoryError
        real(buffers)

    real, timing = FixedBuffers._allocate, {"batch_size": [2, 3], "sequence_length": 1, "new_tokens": 1}
    context = context_for(tmp_path, SHARED, model=str(tiny_decoder("llama")), timing=timing)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(FixedBuffers, "_allocate", allocate)
        session_for(context)
    session = session_for(context)  # As the engine does, when it finds a new mark.
    assert context.assignment.artifact.details["shared_cache"]["proved_at"] == ["2 x 9 + 3", "2 x 1 + 1"]
    assert len(generate(session, [[5]] * 2, 1)) == 2
    with pytest.raises(MemoryError, match="could not be proved"):
        generate(session, [[5]] * 3, 1)


def test_fp16_is_replayed_and_proved_at_each_shape(tiny_decoder, tmp_path, monkeypatch):
    fake_cuda(monkeypatch)
    options = SHARED | {"dtype": "fp16", "cuda_graph": True}
    context = context_for(tmp_path, options, device="cuda", model=str(tiny_decoder("llama")), timing=TIMING)
    session, proved = session_for(context), context.assignment.artifact.details["shared_cache"]
    assert (session.runtime().dtype, proved["cuda_graph"], proved["proved_at"][1:]) == ("fp16", True, ["1 x 8 + 4"])
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_decoder("llama"))
    assert generate(session, PROMPTS[:1], 4) == [greedy(model, PROMPTS[0], 4)]
    assert len(session._session.recorded) == 1


def test_on_cuda_no_value_would_cross_between_the_devices(tiny_decoder, tmp_path):
    context = context_for(tmp_path, SHARED, model=str(tiny_decoder("llama")), timing=TIMING)
    session_for(context)
    assert copied_between_devices(context.assignment.artifact.path, tmp_path) == []


def imitate_replays(monkeypatch):
    """As on CUDA: a graph's first run is repeated, and later ones use its binding, whichever they are given."""
    real, graphs = ort.InferenceSession.run_with_iobinding, {}

    def run(self, binding, options):
        if (graph := options.get_run_config_entry("gpu_graph_id")) != "-1":
            if graph not in graphs:
                real(self, graphs.setdefault(graph, binding))
            binding = graphs[graph]
        real(self, binding)

    monkeypatch.setattr(ort.InferenceSession, "run_with_iobinding", run)
    return graphs


def test_the_proof_tells_a_replay_from_a_plain_run(tiny_decoder, tmp_path, monkeypatch):
    context = context_for(tmp_path, SHARED, model=str(tiny_decoder("llama")), timing=TIMING)
    asking = context.job.experiment.model_copy(update={"cuda_graph": True})  # No spec may ask a CPU for it.
    context.assignment.job = context.job.model_copy(update={"experiment": asking})
    with pytest.raises(UserError, match="still launches each kernel by itself"):
        session_for(context)
    imitate_replays(monkeypatch)
    session_for(context)
    assert context.assignment.artifact.details["shared_cache"]["cuda_graph"] is True


def test_only_decode_steps_are_captured_and_their_replays_are_right(build, tiny_decoder, monkeypatch):
    session, _ = build(tiny_decoder("llama"))
    batches = [PROMPTS[1:], PROMPTS[:2], PROMPTS[2:]]
    expected = [generate(session, prompts) for prompts in batches]
    graphs = imitate_replays(monkeypatch)
    held = [session.bind_generate(left_padded(prompts), 12) for prompts in batches]
    for _ in range(2):
        assert [call(lambda: None).tolist() for call in held] == expected
    assert len(graphs) == 2  # One for each number of rows.
    held.append(session.bind_generate(left_padded(PROMPTS[:2]), 20))
    assert held[0](lambda: None).tolist() == expected[0]
    assert len(graphs) == 3  # The cache has moved.
