import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer
from tokenizers.processors import TemplateProcessing

from runner.core.errors import UserError
from runner.results.store import find_reports, load_report
from runner.spec.dataset import Dataset
from runner.spec.prompts import template_parts
from runner.tasks.common.features import Features
from tests.support.questions import prompts_of, save_rows
from tests.support.reports import runner
from tests.support.scoring import encoded

ROW = {"question": "Two?", "n": 2, "answer": "2"}
TURNS = [
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "Yes?"},
    {"role": "user", "content": "Two?"},
]
ASKED = "<user>Hi\n<assistant>Yes?\n<user>Two?\n<assistant>"
SHOTS = {"count": 1, "path": "shots.jsonl"}


@pytest.fixture
def ask(tmp_path, tiny_chat, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_rows(tmp_path / "shots.jsonl", [{"question": "One?", "n": 1, "answer": "1"}, ROW])

    def ask(row=ROW, model=tiny_chat, times=2, **keys):
        keys = {"scoring": "answers", "max_new_tokens": 4, "limit": 1} | keys
        return encoded(tmp_path, model, save_rows(tmp_path / "rows.jsonl", [row] * times), **keys)

    return ask


@pytest.mark.parametrize(
    ("row", "keys", "prompt"),
    [
        (ROW, {}, "Two?"),
        (ROW, {"prompt": "n"}, "2"),
        (ROW, {"prompt": " {{{ Question }}} {n}\n"}, " {Two?} 2\n"),
        ({"q": "{n}\r\nb", "n": 1}, {"prompt": "{q}!"}, "{n}\nb!"),
        (ROW, {"prompt": "Q: {question}\nA:", "shots": SHOTS}, "Q: One?\nA: 1\n\nQ: Two?\nA:"),
        (ROW, {"chat": True}, "<user>Two?\n<assistant>"),
        (ROW, {"system": "Be", "shots": SHOTS}, "<system>Be\n<user>One?\n<assistant>1\n<user>Two?\n<assistant>"),
        ({"messages": TURNS}, {}, ASKED),
        ({"talk": json.dumps([*TURNS, {"role": "assistant", "content": "2"}])}, {"prompt": "talk"}, ASKED),
    ],
)
def test_what_the_model_is_asked(ask, row, keys, prompt):
    assert prompts_of(ask(row, **keys)) == [prompt]


@pytest.mark.parametrize(
    ("row", "keys", "fault"),
    [
        (ROW, {"prompt": "{qestion}"}, "did you mean `question`"),
        (ROW, {"prompt": "{question.__class__}"}, "has no column"),
        (ROW, {"shots": SHOTS | {"count": 2}}, "row 1: it is also a shot"),
        (ROW, {"shots": {"count": 1}}, "row 1: it is also a shot"),
        (ROW, {"shots": SHOTS | {"count": 3}}, "has only 2 rows"),
        (ROW, {"max_new_tokens": 256}, "leave no room"),
        ({"messages": TURNS}, {"times": 1}, "the messages of one conversation"),
        ({"messages": TURNS}, {"chat": False}, "only a chat template"),
        ({"messages": [{"from": "human", "value": "Hi"}]}, {}, "must be a list of objects"),
        ({"messages": "[{'role': 'user', 'content': 'a'} {'role': 'user', 'content': 'b'}]"}, {}, "must be a list"),
        ({"messages": [{"role": "system", "content": "a"}, *TURNS]}, {"system": "b"}, "system message of its own"),
    ],
)
def test_faults_name_their_cause(ask, row, keys, fault):
    with pytest.raises(UserError, match=fault):
        ask(row, **keys)


def test_the_model_must_be_able_to_take_it(ask, tiny_decoder, tiny_bert):
    with pytest.raises(UserError, match="no chat template"):
        ask(model=tiny_decoder(), chat=True)
    with pytest.raises(UserError, match="is for generating text, and this is text-classification"):
        ask(model=tiny_bert)


def test_a_prompt_has_the_start_token_even_when_cut_and_never_the_end_token(ask, tiny_chat, tmp_path):
    model, special = shutil.copytree(tiny_chat, tmp_path / "model"), "<|endoftext|>"
    tokenizer = Tokenizer.from_file(file := str(model / "tokenizer.json"))
    tokenizer.post_processor = TemplateProcessing(f"{special} $A {special}", special_tokens=[(special, 256)])
    tokenizer.save(file)
    (model / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    assert prompts_of(ask(model=model, max_length=7)) == [f"{special}o?"]
    assert prompts_of(ask(model=model, chat=True)) == ["<user>Two?\n<assistant>"]
    (model / "tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": special})
    )
    (model / "chat_template.jinja").write_text("{{ bos_token }}{{ messages[0].content }} {{ strftime_now('%Y') }}")
    assert prompts_of(ask(model=model, chat=True, max_length=11)) == [f"{special}? 2025"]


def test_a_passage_that_is_not_asked_is_warned_of(ask, tmp_path, tiny_chat):
    rows = [ROW | {"passage": f"There are {count} of them."} for count in range(3)]
    keys, file = {"scoring": "answers"}, save_rows(tmp_path / "passages.jsonl", rows)
    assert "`passage`" in encoded(tmp_path, tiny_chat, file, **keys).warnings["unused_text"]
    assert not encoded(tmp_path, tiny_chat, file, prompt="question", **keys).warnings


def test_other_shots_or_another_template_are_encoded_anew(ask, tiny_chat, tmp_path):
    model = shutil.copytree(tiny_chat, tmp_path / "model")
    before = ask(model=model, shots=SHOTS)
    save_rows(tmp_path / "shots.jsonl", [{"question": "Six?", "answer": "6"}])
    after = ask(model=model, shots=SHOTS)
    assert prompts_of(after) == ["Six? 6\n\nTwo?"]
    assert before.context.assignment.data_digest != after.context.assignment.data_digest
    assert str(tmp_path / "shots.jsonl") in after.context.job.local_paths()
    ask(model=model, chat=True)
    (model / "chat_template.jinja").write_text("[{{ messages[0].content }}]")
    assert prompts_of(ask(model=model, chat=True)) == ["[Two?]"]


def test_calibration_reads_the_prompts_alone(ask):
    experiment = {"backend": "onnxruntime", "quantization": {"mode": "static"}}
    keys = {"scoring": "choices", "max_new_tokens": None, "prompt": "Q: {question}", "choices": ["n", "answer"]}
    scoring = ask(ROW | {"label": 0, "n": 3}, experiment=experiment, columns={"label": "label"}, **keys)
    context = scoring.context
    assert "calibration_overlap" in scoring.warnings
    assert Features(Path(context.assignment.calibration), context.model).lengths.tolist() == [7, 7]


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ({"scoring": "perplexity", "prompt": "{a}"}, '`prompt` is only for scoring = "choices" or "answers"'),
        ({"scoring": "answers", "choices": ["a", "b"]}, '`choices` is only for scoring = "choices"'),
        ({"scoring": "answers", "max_tokens": 9}, '`max_tokens` is only for scoring = "perplexity"'),
        ({"scoring": "choices"}, "needs their columns"),
        ({"scoring": "answers", "prompt": 'Reply as {"a": 1}'}, "a brace of the text as {{"),
        ({"scoring": "answers", "prompt": "{a"}, "without its partner"),
        ({"scoring": "answers", "extract": "(a"}, "not a regular expression"),
        ({"scoring": "answers", "extract": "(a)(b)"}, "has 2 groups"),
        ({"scoring": "answers", "extract": "\b(a)"}, "single quotes"),
        ({"scoring": "answers", "system": "a", "chat": False}, "needs the chat template"),
    ],
)
def test_keys_that_make_no_sense_are_refused_with_the_spec(keys, fault):
    with pytest.raises(ValueError) as raised:
        Dataset.model_validate({"path": "org/data"} | keys)
    assert fault in str(raised.value)


def test_the_keys_are_in_a_fingerprint_only_where_they_are_set():
    dumped = Dataset(path="org/data").model_dump()
    assert not {"scoring", "prompt", "shots", "stop"} & dumped.keys() and "reference" not in dumped["columns"]


@given(st.text(), st.text())
def test_any_text_around_a_column_stays_as_it_is(before, after):
    escaped = (text.replace("{", "{{").replace("}", "}}") for text in (before, after))
    parts = template_parts("{a}".join(escaped))
    assert "".join(text + ("<a>" if name else "") for text, name in parts) == f"{before}<a>{after}"


def test_a_whole_run_times_the_prompts_and_says_where_outputs_depart(tmp_path, tiny_chat, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "prompts.txt").write_text("".join(f"What is {number}, and why?\n" for number in range(12)))
    (tmp_path / "chat.toml").write_text(f"""
        model = "{tiny_chat}"
        dataset = {{ path = "prompts.txt", scoring = "answers", chat = true, max_new_tokens = 12 }}
        timing = {{ sequence_length = "dataset", new_tokens = 2, seconds = 0.02, launches = 2 }}
        experiment = [{{ backend = "onnxruntime" }},
            {{ name = "int8", backend = "onnxruntime", quantization = "dynamic" }}]
    """)
    done = runner("run", "chat.toml", "--launcher", "process")
    [int8] = (each for each in map(load_report, find_reports(tmp_path / "results")) if each.experiment == "int8")
    assert done.exit_code == 0 and "of its outputs depart from the baseline's" in " ".join(done.stdout.split())
    assert int8.quality.examples == 12 and int8.quality.against_baseline["departed"] >= 1 - int8.quality.agreement > 0
    assert int8.shapes[0].tokenization_ms > 0
