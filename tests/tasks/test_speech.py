"""Speech recognition: clips as people save them, and the word error rate of the whole corpus."""

import numpy as np
import pytest

from runner.core.errors import UserError
from runner.data.clips import ClipSource
from runner.tasks.speech.word_errors import WordErrors, normaliser
from tests.support.modules import run_own
from tests.support.more_models import save_lines, save_tiny_ctc, save_tone


@pytest.fixture(scope="module")
def ctc(tmp_path_factory):
    return save_tiny_ctc(tmp_path_factory.mktemp("speech") / "ctc")


def listen(folder, model, rows, experiment=None):
    dataset = {"path": str(save_lines(folder / "clips.jsonl", rows)), "language": "en"}
    return run_own(folder / "run", str(model), experiment, dataset=dataset)


@pytest.mark.parametrize("backend", ["pytorch", "onnxruntime"])
def test_a_ctc_model_hears_what_transformers_does(tmp_path, ctc, backend):
    import jiwer
    import soundfile
    from transformers import AutoModelForCTC, AutoProcessor

    model, processor, heard = AutoModelForCTC.from_pretrained(ctc), AutoProcessor.from_pretrained(ctc), []
    for pitch in (100, 900):
        sound, rate = soundfile.read(save_tone(tmp_path / f"{pitch}.wav", pitch=pitch))
        logits = model(**processor(sound, sampling_rate=rate, return_tensors="pt")).logits
        heard.append(processor.batch_decode(logits.argmax(-1), skip_special_tokens=False)[0])
    rows = [{"audio": "100.wav", "text": "ab cd"}, {"audio": "900.wav", "text": "e e e e bad"}]
    found = listen(tmp_path, ctc, rows, {"backend": backend})
    assert found.answers == heard
    normalise = normaliser("en", ctc)
    assert found.quality.score == pytest.approx(jiwer.wer([row["text"] for row in rows], list(map(normalise, heard))))


def test_whisper_transcribes_real_clips(tmp_path, data):
    dataset = {"path": str(data / "librispeech/test.jsonl"), "language": "en", "limit": 2}
    quality = run_own(tmp_path, "openai/whisper-tiny", dataset=dataset).quality
    assert (quality.metric, quality.examples) == ("wer", 2)
    assert quality.score < 0.35


def test_errors_are_summed_over_clips_and_not_averaged():
    scorer = WordErrors(str.lower)
    scorer.add("one", "two")
    scorer.add("a b c d e f g h i", "A B C D E F G H I")
    assert scorer.metrics()["wer"] == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("name", "rate", "channels"), [("a.wav", 44_100, 2), ("a.flac", 48_000, 1), ("a.wav", 8000, 6)]
)
def test_any_usual_rate_and_channel_count_gives_the_same_sound(tmp_path, name, rate, channels):
    source = ClipSource()
    source.folder = tmp_path
    _, expected = source.open(save_tone(tmp_path / "plain.wav").name, 16_000)
    _, found = source.open(save_tone(tmp_path / name, rate, channels).name, 16_000)
    assert np.allclose(found[200:-200], expected[200:-200], atol=0.01)


@pytest.mark.parametrize(
    ("name", "message"),
    [("lost.wav", "lost.wav is missing"), ("bad.wav", "bad.wav is damaged"), ("cut.wav", "cut.wav is cut short")],
)
def test_a_clip_that_cannot_be_heard_is_named(tmp_path, ctc, name, message):
    (tmp_path / "bad.wav").write_text("no sound")
    (tmp_path / "cut.wav").write_bytes(save_tone(tmp_path / "cut.wav").read_bytes()[:4000])
    rows = [{"audio": save_tone(tmp_path / "good.wav").name, "text": "a"}, {"audio": name, "text": "b"}]
    with pytest.raises(UserError, match=f"row 2: {message}"):
        listen(tmp_path, ctc, rows)


@pytest.mark.parametrize(
    ("more", "message"), [({"offset": 1.5}, "whole files are scored"), ({"text": "今天天气很好"}, "no spaces")]
)
def test_a_table_that_would_be_misread_is_refused(tmp_path, ctc, more, message):
    with pytest.raises(UserError, match=message):
        listen(tmp_path, ctc, [{"audio": save_tone(tmp_path / "a.wav").name, "text": "a"} | more])


def test_the_normaliser_ignores_the_shape_of_an_apostrophe_and_keeps_vowels(ctc):
    english, hindi = normaliser("en", ctc), normaliser("hi", ctc)
    assert english("I don\u2019t know") == english("i don't know")
    assert hindi("मेरी किताब।").split() == ["मेरी", "किताब"]
