import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers.processors import TemplateProcessing

from runner.contracts.requests import Encode
from runner.core.errors import UserError
from runner.results.quality import pair_scores
from runner.tasks.text_generation import corpus, divergence
from runner.tasks.text_generation import task as text_generation
from runner.tasks.text_generation.corpus import scored_windows
from runner.worker.implementations import task_for
from tests.support.contexts import context_for
from tests.support.decoders import save_tiny_decoder, session_for

ROWS = [" The river rose in the night. \n", "", "Nobody in the café had seen it so high, " * 6, "Then it fell."]
TEXT = "\n\n".join(ROWS)
TIMING = {"sequence_length": 8, "new_tokens": 4}


@pytest.fixture
def prepare(tmp_path, tiny_decoder):
    """Gives the context and the encoded folder of an experiment on ROWS."""
    file = tmp_path / "rows.jsonl"
    file.write_text("".join(json.dumps({"text": row}) + "\n" for row in ROWS))

    def make(name="baseline", experiment=None, *, model=None, events=None, **dataset):
        keys = {"model": str(model or tiny_decoder()), "dataset": {"path": str(file)} | dataset, "timing": TIMING}
        experiment = {"backend": "pytorch", "threads": 1} | (experiment or {})
        context = context_for(tmp_path / name, experiment, events=events, **keys)
        if name != "baseline":
            context.assignment.baseline_scratch = str(tmp_path / "baseline")
        return context, Path(Encode().answer(context).scored)

    return make


def score(context, encoded, change=lambda logits: logits):
    task, session = task_for(context), session_for(context)
    task.predict(encoded, SimpleNamespace(run=lambda batch: {"logits": change(session.run(batch)["logits"])}))
    return task.score(encoded)


def tokens_of(folder, text):
    return transformers.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt").input_ids


@torch.no_grad()
def perplexity_by_the_models_own_loss(folder, text, window, stride):
    model, tokens = transformers.AutoModelForCausalLM.from_pretrained(folder), tokens_of(folder, text)
    loss = count = seen = 0
    for start in range(0, tokens.shape[1], stride):
        inputs = tokens[:, start : start + window]
        labels = inputs.clone()
        labels[:, : max(1, seen - start)] = -100
        seen = start + inputs.shape[1]
        if scored := int((labels >= 0).sum()):
            loss, count = loss + float(model(inputs, labels=labels).loss) * scored, count + scored
    return np.exp(loss / count), count


@given(st.integers(2, 200), st.integers(2, 40), st.integers(1, 40))
def test_windows_score_each_token_once_with_what_comes_before_it(count, length, stride):
    stride = min(stride, length)
    spans = scored_windows(count, length, stride)
    scored = [token for span in spans for token in range(span.scored, span.end)]
    assert scored == [token for token in range(1, count) if stride < length or token % length]
    assert all(span.start < span.scored and span.end - span.start <= length for span in spans)


@pytest.mark.parametrize(
    ("backend", "keys", "window", "stride"),
    [
        ("pytorch", {}, 64, 64),
        ("pytorch", {"max_length": 40, "stride": 9, "batch_size": 4}, 40, 9),
        ("onnxruntime", {"stride": 32, "batch_size": 3}, 64, 32),
    ],
)
def test_perplexity_is_that_of_the_models_own_loss(prepare, tiny_decoder, backend, keys, window, stride):
    quality = score(*prepare(experiment={"backend": backend}, **keys))
    expected, count = perplexity_by_the_models_own_loss(tiny_decoder(), TEXT, window, stride)
    assert (quality.metric, quality.score, quality.examples) == ("perplexity", pytest.approx(expected, rel=1e-5), count)
    assert (quality.method["window"], quality.method["stride"]) == (window, stride)
    assert (quality.agreement, quality.against_baseline) == (None, {})


@pytest.mark.parametrize(("starts", "stride"), [(1, None), (1, 9), (1, 40), (2, None)])
def test_every_window_begins_with_the_start_tokens(prepare, tmp_path, starts, stride):
    folder = save_tiny_decoder(tmp_path / "model", "llama")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    text, start, backend = tokenizer.encode(TEXT), [256] * starts, tokenizer.backend_tokenizer
    backend.post_processor = TemplateProcessing("<|endoftext|> " * starts + "$A", None, [("<|endoftext|>", 256)])
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(folder)
    model, room, losses = transformers.AutoModelForCausalLM.from_pretrained(folder), 40 - starts, {}
    for first in range(0, len(text), stride or room):
        ids = torch.tensor(start + text[first : first + room])
        each = torch.nn.functional.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:], reduction="none")
        losses = dict(enumerate(each[starts - 1 :].tolist(), first)) | losses
    quality = score(*prepare(model=folder, max_length=40, stride=stride, batch_size=3))
    assert quality.score == pytest.approx(np.exp(np.mean([*losses.values()])), rel=1e-5)
    assert quality.examples == len(losses) and (stride == 40 or len(losses) == len(text))


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_text_file_is_scored_as_it_reads(prepare, tiny_decoder, tmp_path, encoding, newline):
    (file := tmp_path / "book.txt").write_text(TEXT + "\n\n  \n", encoding=encoding, newline=newline)
    _, encoded = prepare(path=str(file))
    assert np.load(encoded / "stream.npy").tolist() == tokens_of(tiny_decoder(), TEXT)[0].tolist()


@pytest.mark.parametrize("most", [2, 31, 33, 100, 10**6])
def test_max_tokens_keeps_the_first(prepare, tiny_decoder, most):
    _, encoded = prepare(max_tokens=most)
    assert np.load(encoded / "stream.npy").tolist() == tokens_of(tiny_decoder(), TEXT)[0, :most].tolist()


@pytest.mark.parametrize("most_positions", [10**4, 50])
def test_agreement_and_kl_are_those_of_the_whole_distributions(prepare, monkeypatch, tmp_path, most_positions):
    monkeypatch.setattr(text_generation, "MOST_KL_POSITIONS", most_positions)
    seen = {"p": [], "q": []}

    def keep(name, logits):
        seen[name].append(torch.tensor(logits[0, :-1]).double().log_softmax(-1))
        return logits

    baseline = score(*prepare(), lambda logits: keep("p", logits))
    int8 = {"backend": "onnxruntime", "quantization": {"mode": "dynamic"}}
    quality = score(*prepare("int8", int8), lambda logits: keep("q", logits))
    log_p, log_q = torch.cat(seen["p"]), torch.cat(seen["q"])
    exact = (log_p.exp() * (log_p - log_q)).sum(-1)[:: -(-len(log_p) // most_positions)]
    assert quality.against_baseline["kl_divergence"] == pytest.approx(float(exact.mean()), rel=0.03)
    assert f"mean of {len(exact)} evenly spaced positions" in quality.method["kl_divergence"]
    assert 1 > quality.agreement == float((log_p.argmax(-1) == log_q.argmax(-1)).double().mean())
    paired = pair_scores(quality, tmp_path / "int8", tmp_path / "baseline", 0)
    assert paired.score_delta_low < paired.score_delta < paired.score_delta_high
    assert paired.score_delta == pytest.approx(quality.score - baseline.score)


def test_the_same_model_agrees_wholly_and_does_not_diverge(prepare):
    score(*prepare())
    quality = score(*prepare("again"))
    assert (quality.agreement, quality.changed) == (1, 0)
    assert 0 <= quality.against_baseline["kl_divergence"] < 1e-12


@pytest.mark.parametrize(("spread", "noise"), [(0.5, 0.01), (0.5, 1), (3, 0.3), (60, 0.3)])
def test_kl_is_estimated_well_whether_the_rest_is_heavy_or_next_to_nothing(spread, noise):
    random = np.random.default_rng(0)
    logits = random.normal(0, spread, (400, 2000)).astype(np.float32)
    logits[:, 7] = -np.inf
    log_p, log_q = map(divergence.log_probabilities, (logits, logits + random.normal(0, noise, logits.shape)))
    estimate = divergence.divergences(divergence.sketch(log_p, random), log_q)
    assert (estimate >= 0).all()
    assert estimate.mean() == pytest.approx((np.exp(log_p) * (log_p - log_q)).sum(axis=1).mean(), rel=0.04)


def test_a_model_that_reads_other_windows_is_not_paired(prepare, tmp_path):
    score(*prepare())
    events = []
    quality = score(*prepare("short", model=save_tiny_decoder(tmp_path / "model", n_positions=32), events=events))
    paired = pair_scores(quality, tmp_path / "short", tmp_path / "baseline", 0)
    assert (paired.agreement, paired.score_delta, paired.against_baseline) == (None, None, {})
    assert [event.notice.code for event in events if event.kind == "notice"] == ["not_paired"]


def test_logits_that_are_not_numbers_give_no_score(prepare):
    with pytest.raises(UserError, match="NaN"):
        score(*prepare(), lambda logits: np.where(np.arange(257) == 3, np.nan, logits))


def test_real_prompts_are_padded_on_the_left_and_leave_room(prepare):
    events = []
    context, encoded = prepare(events=events)
    (batch,) = task_for(context).rows(encoded, 3)
    mask = batch["attention_mask"]
    assert sorted(mask.sum(axis=1)) == [len(ROWS[3]), len(ROWS[0]), 64 - 4]
    assert (np.diff(mask) >= 0).all()
    assert "1 of 3 prompts were cut to 60 tokens" in events[-1].notice.message


def test_padding_is_on_the_left_and_is_no_target(prepare):
    task = task_for(prepare()[0])
    batch = task.synthetic(2, 4, padded=True)
    assert batch["attention_mask"].tolist() == [[1, 1, 1, 1], [0, 0, 1, 1]]
    assert (task.training_targets(batch)["labels"] >= 0).tolist() == [[0, 1, 1, 1], [0, 0, 0, 1]]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"stride": 0}, "between 1 and 64"),
        ({"stride": 65}, "between 1 and 64"),
        ({"max_length": 65}, "64 or less"),
        ({"max_length": 1}, "at least 2"),
        ({"max_tokens": 1}, "fewer than two tokens"),
        ({"labels": ["a", "b"]}, "labels is not for text-generation"),
    ],
)
def test_settings_that_cannot_be_met_are_refused(prepare, keys, words):
    with pytest.raises(UserError, match=words):
        prepare(**keys)


def test_too_much_text_is_refused_unless_max_tokens_ends_it_first(prepare, monkeypatch, tmp_path):
    monkeypatch.setattr(corpus, "_MOST_CHARACTERS", 100)
    monkeypatch.setenv("RUNNER_CACHE", str(tmp_path / "cache"))
    with pytest.raises(UserError, match="more than 100 characters"):
        prepare()
    assert len(np.load(prepare(max_tokens=10)[1] / "stream.npy")) == 10
