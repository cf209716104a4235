import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from runner.contracts.requests import Score
from runner.core.errors import UserError
from runner.results.quality import pair_scores
from runner.tasks.common.features import read_lines
from runner.tasks.common.scored import PREDICTIONS
from runner.tasks.text_generation.matching import normalised
from runner.worker.implementations import task_for
from tests.support.questions import save_rows
from tests.support.scoring import encoded, scored

END = "<|endoftext|>"


@pytest.mark.parametrize(
    ("options", "batch_size"),
    [({}, 1), ({"static_cache": True}, 2), ({"backend": "onnxruntime"}, 3)],
    ids=["pytorch", "static cache", "onnxruntime"],
)
def test_it_writes_what_transformers_writes(tmp_path, tiny_chat, options, batch_size):
    model, tokenizer = (
        kind.from_pretrained(tiny_chat) for kind in (transformers.AutoModelForCausalLM, transformers.AutoTokenizer)
    )

    def written(question):
        ids = tokenizer.apply_chat_template([{"role": "user", "content": question}], add_generation_prompt=True)
        whole = model.generate(torch.tensor([ids["input_ids"]]), max_new_tokens=8, do_sample=False)
        return tokenizer.decode(whole[0, len(ids["input_ids"]) :], skip_special_tokens=True).strip()

    questions = ["Why?", "What is the time in Oslo?", "How far is it?", "Who?"]
    expected = list(map(written, questions))
    rows = [{"question": asked, "answer": said or "no"} for asked, said in zip(questions, expected, strict=True)]
    keys = {"scoring": "answers", "chat": True, "max_new_tokens": 8, "batch_size": batch_size}
    experiment = {"backend": "pytorch", "threads": 1} | options
    scoring = scored(tmp_path, tiny_chat, save_rows(tmp_path / "rows.jsonl", rows), experiment, **keys)
    assert [each["output"] for each in read_lines(tmp_path / PREDICTIONS)] == expected
    assert (scoring.quality.metric, scoring.quality.score) == ("exact_match", 0.5)  # Two end at once.


@pytest.fixture
def saying(tmp_path, tiny_chat):
    """Scores a model that gives these outputs, and then goes on with `x`."""

    def saying(outputs, references=None, *, name="base", baseline=None, model=tiny_chat, logit=0.0, **keys):
        rows = [{"question": f"Number {row}?"} for row in range(len(outputs))]
        rows = [row | {"answer": each} for row, each in zip(rows, references, strict=True)] if references else rows
        keys = {"scoring": "answers", "max_new_tokens": 40} | keys
        scoring = encoded(tmp_path / name, model, save_rows(tmp_path / "rows.jsonl", rows), **keys)
        tokenizer, left = transformers.AutoTokenizer.from_pretrained(model), iter(outputs)
        session = SimpleNamespace(
            last_logits=lambda *_: np.full((1, 1, 3), logit),
            bind_generate=lambda _, count: lambda _: np.array([tokenizer.encode(next(left) + "x" * count)[:count]]),
        )
        context = scoring.context
        task_for(context).predict(context.encoded, session)
        context.assignment.baseline_scratch = baseline and baseline.context.assignment.scratch
        scoring.quality = Score().answer(context)
        if baseline:
            scoring.quality = pair_scores(scoring.quality, context.scratch, baseline.context.scratch, seed=0)
        return scoring

    return saying


@pytest.mark.parametrize(
    ("output", "reference", "keys", "score"),
    [
        (f" Paris.{END}Rome", "paris", {}, 1),
        (f"Paris, France{END}", "Paris", {}, 0),
        (f"NYC{END}", ["New York", "nyc"], {}, 1),
        ("\n\n7\nQ: 8", 7, {"stop": ["Q:", "\n"]}, 1),
        ("so #### $1,200.00 #### 3", "600 * 2\n#### 1200", {"extract": r"#### (\S+)"}, 1),
        ("so #### 1,20 .", "120", {"extract": r"#### (\S+)"}, 0),
        (f"12{END}", "#### 12", {"extract": r"#### (\S+)"}, 0),
        (f".50{END}", "0.5", {}, 1),
        (f"10²{END}", "102", {}, 0),
    ],
)
def test_an_answer_is_cut_extracted_and_matched(saying, output, reference, keys, score):
    assert saying([output], [reference], **keys).quality.score == score


def test_a_blank_line_ends_an_answer_after_plain_shots(saying, tmp_path):
    shots = {"path": str(save_rows(tmp_path / "shots.jsonl", [{"question": "One?", "answer": "1"}])), "count": 1}
    assert saying([" 2\n\nThree? 3"], ["2"], shots=shots).quality.score == 1


def test_the_end_of_a_turn_may_stand_only_in_the_generation_config(saying, tiny_chat, tmp_path):
    model = shutil.copytree(tiny_chat, tmp_path / "model")
    ends = [256, *transformers.AutoTokenizer.from_pretrained(model).encode("|")]
    (model / "generation_config.json").write_text(json.dumps({"eos_token_id": ends}))
    assert saying(["2|3"], ["2"], model=model).quality.score == 1


def test_a_special_token_that_ends_nothing_is_no_part_of_the_answer(saying, tiny_chat, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model := shutil.copytree(tiny_chat, tmp_path / "model"))
    tokenizer.add_tokens(["<end_of_turn>"], special_tokens=True)
    tokenizer.save_pretrained(model)
    assert saying([f"2<end_of_turn>\n{END}"], ["2"], model=model).quality.score == 1


@pytest.mark.parametrize(("reference", "fault"), [("3.5", "finds `3`, `5`"), ({"value": "3"}, "is an object")])
def test_a_reference_that_is_not_one_answer_is_refused(saying, reference, fault):
    with pytest.raises(UserError, match=fault):
        saying(["3", "3"], [reference] * 2, extract=r"\d+")


def test_a_score_that_says_more_of_the_settings_is_warned_of(saying):
    assert list(saying(["1", f"2{END}"], ["1", "2"]).warnings) == ["cut_outputs"]
    assert list(saying([f"1{END}"], ["1"], name="other", extract="= (.)").warnings) == ["no_answer", "low_score"]


def test_without_references_it_tells_how_often_and_how_soon_outputs_depart(saying):
    base = saying([f"{text}{END}" for text in ("same", "Same", "one two", "abc")])
    quality = saying(
        [f"{text}{END}" for text in ("same", "same", "one ten", "abcd")], name="new", baseline=base
    ).quality
    assert (quality.score, quality.agreement, quality.changed) == (None, 0.5, 2)
    assert quality.against_baseline == {"departed": 0.75, "characters_until_departure": pytest.approx((0 + 5 + 3) / 3)}


def test_two_outputs_without_an_answer_do_not_agree_by_that(saying):
    base = saying([f"hm{END}"], ["1"], extract=r"\d+")
    assert saying([f"no{END}"], ["1"], name="new", baseline=base, extract=r"\d+").quality.agreement == 0


def test_logits_of_nan_give_no_score(saying):
    with pytest.raises(UserError, match="NaN"):
        saying(["1"], ["1"], logit=np.nan)


@pytest.mark.parametrize(
    ("typed", "value"),
    [("1.200E+03", "1200"), ("1 200", "1200"), ("\uff11\uff12", "12"), ("3,5", "3.5"), ("1.200", "1.2")],
)
def test_a_number_as_a_spreadsheet_writes_it(typed, value):
    assert normalised(typed) == value


@given(st.integers(-(10**30), 10**30), st.sampled_from(["{}", "{:,}", "{}.00", " {}.", "{:+}"]))
def test_a_number_is_its_value_in_any_style_and_no_other(number, style):
    assert normalised(style.format(number)) == str(number) != normalised(style.format(number + 1))
