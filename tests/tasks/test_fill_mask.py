"""Hidden words."""

import math

from hypothesis import given
from hypothesis import strategies as st

from runner.tasks.fill_mask.task import hidden_words
from tests.support.models import save_tiny_bert
from tests.support.modules import run_own
from tests.support.more_models import save_lines


@given(st.lists(st.text("abcé", min_size=1), max_size=40), st.integers(0, 9))
def test_whole_words_are_hidden_by_the_text_and_the_seed_alone(words, seed):
    spans = hidden_words(text := " ".join(words), seed)
    assert len(set(spans)) == math.ceil(0.15 * len(words))
    assert all(f" {text} "[first] == f" {text} "[last + 1] == " " for first, last in spans)
    assert spans == hidden_words(text, seed)


def test_the_score_is_the_share_of_hidden_words_that_are_guessed(tmp_path):
    from transformers import AutoModelForMaskedLM, AutoTokenizer

    folder = save_tiny_bert(tmp_path / "model", "BertForMaskedLM")
    model = AutoModelForMaskedLM.from_pretrained(folder)
    model.cls.predictions.bias.data[AutoTokenizer.from_pretrained(folder).vocab["a"]] = 100  # It always says so.
    model.save_pretrained(folder)
    rows = [{"text": "a " * 20}, {"text": "b"}]  # Three words are hidden in the first, and one in the second.
    dataset = {"path": str(save_lines(tmp_path / "texts.jsonl", rows))}
    assert run_own(tmp_path / "run", str(folder), dataset=dataset).quality.score == 3 / 4
