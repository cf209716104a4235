"""Translation and summarization, against `generate` and the metrics' own libraries."""

import pytest

from runner.core.errors import UserError
from tests.support.modules import run_own
from tests.support.more_models import save_lines, save_tiny_t5

SOURCES = ["a cat", "the long road home", "rain", "two small birds"]


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    return save_tiny_t5(tmp_path_factory.mktemp("t5"))


@pytest.fixture(scope="module")
def written(t5):
    """What transformers writes for each source, one at a time."""
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(t5), AutoTokenizer.from_pretrained(t5)
    tokens = (model.generate(tokenizer(text, return_tensors="pt").input_ids, max_new_tokens=6)[0] for text in SOURCES)
    texts = [tokenizer.decode(each, skip_special_tokens=True).strip() for each in tokens]
    assert len(set(texts)) > 1
    return texts


def write(scratch, model, references, experiment=None, task="translation", **keys):
    scratch.mkdir(exist_ok=True)
    rows = ({"text": text, "reference": reference} for text, reference in zip(SOURCES, references, strict=True))
    dataset = {"path": str(save_lines(scratch / "rows.jsonl", rows)), "max_new_tokens": 6, **keys}
    return run_own(scratch, str(model), experiment, task=task, dataset=dataset)


@pytest.mark.parametrize("backend", ["pytorch", "onnxruntime", "openvino"])
def test_a_padded_batch_with_a_cache_writes_what_transformers_does(tmp_path, t5, written, backend):
    from sacrebleu import corpus_chrf

    references = [written[0], f"{written[1]} and much more than that", "other", written[3]]
    found = write(tmp_path, t5, references, {"backend": backend})
    assert found.answers == written
    assert found.quality.score == pytest.approx(corpus_chrf(written, [references]).score / 100)


def test_an_empty_reference_is_counted_and_not_scored(tmp_path, t5, written):
    quality = write(tmp_path, t5, [*written[:3], " "]).quality
    assert (quality.score, quality.examples) == (pytest.approx(1), 3)


def test_both_parts_are_quantized_unless_one_is_excluded(tmp_path, t5, written):
    experiment = {"backend": "onnxruntime", "quantization": {"mode": "dynamic", "exclude": ["decoder"]}}
    parts = write(tmp_path, t5, written, experiment).context.assignment.artifact.details
    assert ["quantized_share" in parts[name] for name in ("encoder", "decoder")] == [True, False]


@pytest.mark.parametrize("backend", ["pytorch", "onnxruntime"])
def test_a_model_without_an_encoder_translates_through_its_prompt(tmp_path, tiny_chat, backend):
    from sacrebleu import corpus_chrf
    from transformers import pipeline

    ask = pipeline("text-generation", tiny_chat, device="cpu", max_new_tokens=6, do_sample=False)
    replies = (ask([{"role": "user", "content": f"In German: {text}"}])[0] for text in SOURCES)
    written = [reply["generated_text"][-1]["content"].strip() for reply in replies]
    references = [f"{text} and more" for text in written]
    found = write(tmp_path, tiny_chat, references, {"backend": backend}, prompt="In German: {text}", chat=True)
    assert found.answers == written
    assert 0 < found.quality.score == pytest.approx(corpus_chrf(written, [references]).score / 100)


def test_without_a_prompt_it_is_refused(tmp_path, tiny_chat):
    with pytest.raises(UserError, match="must be told what to do"):
        write(tmp_path, tiny_chat, SOURCES)
