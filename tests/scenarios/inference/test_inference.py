"""Which real rows are timed, and what is checked before a model is timed or scored."""

import shutil
from statistics import fmean

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from runner.backends.pytorch.session import TorchSession
from runner.contracts.requests import Build, Encode, Warm
from runner.core.errors import UserError
from runner.core.records import Artifact, Runtime
from runner.worker.implementations import scenario_for
from runner.worker.launch import Launch
from runner.worker.real_rows import spread_order
from tests.support.contexts import context_for
from tests.support.decoders import save_tiny_decoder
from tests.support.scoring import scored

BACKENDS = ["pytorch", "onnxruntime", "openvino"]


@given(st.integers(0, 512), st.integers(0, 10**6))
def test_every_batch_is_timed_once_before_any_is_timed_again(count, seed):
    assert sorted(spread_order(count, seed)) == list(range(count))


@given(st.integers(100, 512), st.integers(0, 10**6), st.integers(0, 80))
def test_any_fifteen_calls_meet_each_fifth_of_the_widths_about_equally(count, seed, first):
    fifths = [5 * rank // count for rank in spread_order(count, seed)[first : first + 15]]
    assert all(2 <= fifths.count(fifth) <= 4 for fifth in range(5))


def test_the_widest_batch_is_as_likely_to_be_timed_as_any():
    assert fmean(99 in spread_order(100, seed)[:15] for seed in range(2000)) == pytest.approx(0.15, abs=0.02)


def test_a_short_run_on_real_rows_has_their_mean_time_and_is_warmed_on_the_widest(
    tiny_bert, tmp_path, fake_clock, monkeypatch
):
    words = [round(200 / (1 + index / 4)) for index in range(200)]
    (rows := tmp_path / "rows.csv").write_text("text\n" + "".join(f"{'a ' * count}\n" for count in words))
    monkeypatch.setattr(TorchSession, "bind", lambda _, batch: lambda: fake_clock.advance(batch["input_ids"].size))
    context = context_for(tmp_path, model=str(tiny_bert), dataset={"path": str(rows)})
    context.assignment.encoded = Encode().answer(context).scored
    context.assignment.artifact = Artifact(path=context.model.folder)
    scenario, means = scenario_for(context), []
    for seed in range(20):
        context.assignment.job = context.job.model_copy(update={"seed": seed})
        step = scenario.step({"batch_size": 1, "sequence_length": "dataset"})
        assert step.run() == {"forward": [202]}
        means.append(fmean(step.seek(call) or step.run()["forward"][0] for call in range(15)))
    assert fmean(means) == pytest.approx(fmean(words) + 2, rel=0.1)


def spoiled(folder, target, auto_class, weight, row):
    """A copy of a model with NaN in one row of one weight."""
    model = auto_class.from_pretrained(folder)
    with torch.no_grad():
        model.get_parameter(weight)[row] = float("nan")
    model.save_pretrained(shutil.copytree(folder, target))
    return target


def launched(context):
    context.assignment.artifact = Build().answer(context)
    return scenario_for(context)


@pytest.mark.parametrize("backend", BACKENDS)
def test_outputs_that_are_not_finite_are_refused(tiny_bert, tmp_path, backend):
    auto_class, positions = (
        transformers.AutoModelForSequenceClassification,
        "bert.embeddings.position_embeddings.weight",
    )
    folder = spoiled(tiny_bert, tmp_path / "model", auto_class, positions, 30)
    scenario = launched(context_for(tmp_path, {"backend": backend}, model=str(folder), timing={"sequence_length": 30}))
    scenario.step({"batch_size": 2, "sequence_length": 30}).check_outputs()
    with pytest.raises(UserError, match="NaN or infinite"):
        scenario.step({"batch_size": 2, "sequence_length": 31}).check_outputs()


@pytest.mark.parametrize("backend", BACKENDS)
def test_logits_that_are_not_finite_at_the_last_new_token_are_refused(tmp_path, backend):
    folder = save_tiny_decoder(tmp_path / "whole", n_layer=1)
    folder = spoiled(folder, tmp_path / "model", transformers.AutoModelForCausalLM, "transformer.wpe.weight", 30)
    timing = {"sequence_length": 26, "new_tokens": 4}
    scenario = launched(context_for(tmp_path, {"backend": backend}, model=str(folder), timing=timing))
    scenario.step({"batch_size": 2, "sequence_length": 26, "new_tokens": 5}).check_outputs()
    with pytest.raises(UserError, match="NaN or infinite"):
        scenario.step({"batch_size": 2, "sequence_length": 26, "new_tokens": 6}).check_outputs()


def test_a_launch_checks_the_outputs_before_it_warms_up(tiny_bert, tmp_path):
    auto_class = transformers.AutoModelForSequenceClassification
    context = context_for(tmp_path, model=str(spoiled(tiny_bert, tmp_path / "model", auto_class, "classifier.bias", 0)))
    launch = Launch(context)
    launch.scenario = launched(context)
    with pytest.raises(UserError, match="NaN or infinite"):
        launch.warm(Warm({"batch_size": 1, "sequence_length": 8}))


@pytest.mark.parametrize("got", [{"device": "cuda"}, {"dtype": "bf16"}, {"threads": 7}])
def test_a_run_that_only_scores_fails_on_another_runtime_than_it_asked_for(tiny_bert, tmp_path, monkeypatch, got):
    runtime = Runtime(**{"device": "cpu", "dtype": "fp32", "threads": 1} | got)
    monkeypatch.setattr(TorchSession, "runtime", lambda _: runtime)
    (rows := tmp_path / "rows.csv").write_text("text,label\ngood,positive\nbad,negative\n")
    with pytest.raises(UserError, match=f"asks for {next(iter(got))} "):
        scored(tmp_path, tiny_bert, rows, {"backend": "pytorch", "threads": 1})
