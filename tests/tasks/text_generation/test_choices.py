import csv
import random

import pytest
import torch
import transformers

from runner.core.errors import UserError
from runner.tasks.common.features import Features, read_lines
from runner.tasks.common.scored import PREDICTIONS
from tests.support.decoders import save_tiny_decoder
from tests.support.questions import TEMPLATE, prompts_of, save_rows
from tests.support.scoring import encoded, scored

KEYS = {"scoring": "choices", "prompt": "Q: {goal}\nA:", "choices": ["a", "b", "c"]}
PYTORCH = {"backend": "pytorch", "threads": 1}


def random_rows(count):
    chance = random.Random(0)

    def words(most):
        return " ".join("".join(chance.choices("abcé", k=2)) for _ in range(chance.randint(1, most)))

    return [{"goal": words(6), **{name: words(2) for name in "abc"}, "label": row % 3} for row in range(count)]


def by_transformers(folder, rows):
    model, tokenizer = (
        kind.from_pretrained(folder) for kind in (transformers.AutoModelForCausalLM, transformers.AutoTokenizer)
    )

    def log_likelihood(prompt, choice):
        ids = torch.tensor([tokenizer.encode(f"{prompt} {choice}")])
        labels = ids.clone()
        labels[:, : len(tokenizer.encode(prompt))] = -100
        return -model(ids, labels=labels).loss.item() * (labels >= 0).sum().item()

    return [[log_likelihood(f"Q: {row['goal']}\nA:", row[name]) for name in "abc"] for row in rows]


@pytest.mark.parametrize(("backend", "batch_size"), [("pytorch", 1), ("pytorch", 5), ("onnxruntime", 5)])
def test_it_equals_a_script_on_transformers(tmp_path, tiny_chat, backend, batch_size):
    file, experiment = save_rows(tmp_path / "rows.jsonl", rows := random_rows(12)), PYTORCH | {"backend": backend}
    scoring, sums = (
        scored(tmp_path, tiny_chat, file, experiment, batch_size=batch_size, **KEYS),
        by_transformers(tiny_chat, rows),
    )
    for ours, theirs in zip(read_lines(tmp_path / PREDICTIONS), sums, strict=True):
        assert ours["log_likelihoods"] == pytest.approx(theirs, abs=1e-3)
    right = [row["label"] == each.index(max(each)) for row, each in zip(rows, sums, strict=True)]
    assert (scoring.quality.metric, scoring.quality.score, scoring.warnings) == ("accuracy", sum(right) / 12, {})


def test_a_candidate_is_paired_and_its_changes_are_shown_as_text(tmp_path, tiny_chat, tiny_decoder):
    file = save_rows(tmp_path / "rows.jsonl", rows := random_rows(30))
    base = scored(tmp_path / "base", tiny_chat, file, PYTORCH, **KEYS)
    other = scored(tmp_path / "other", tiny_decoder(), file, PYTORCH, baseline=base, **KEYS)
    quality, change = other.quality, other.quality.changed_examples[0]
    assert quality.changed == sum(a != b for a, b in zip(base.answers, other.answers, strict=True)) > 0
    assert quality.score_delta == pytest.approx((quality.gained - quality.lost) / 30)
    assert quality.score_delta_low < quality.score_delta < quality.score_delta_high
    assert change.candidate == rows[change.row - 1]["abc"[other.answers[change.row - 1]]]


@pytest.mark.parametrize(
    ("row", "keys"),
    [
        ({"x": ["no", "yes, it is"], "label": 1}, {}),
        ({"x": ["no", "yes, it is"], "answer": "b"}, {}),
        ({"x": ["no", "yes, it is"], "label": "2"}, {"labels": [1, 2]}),
        ({"x": ["no", "yes, it is"], "y": "yes, it is"}, {"columns": {"reference": "y"}}),
        ({"x": {"text": ["no", "yes, it is"], "label": ["1", "2"]}, "answerKey": "2"}, {}),
        ({"x": "no", "y": "yes, it is", "z": "", "label": 1.0}, {"choices": ["x", "y", "z"]}),
    ],
)
@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_every_usual_layout_gives_the_same_example(tmp_path, tiny_chat, row, keys, suffix):
    file, row = tmp_path / f"rows.{suffix}", {"question": "Is it?"} | row
    if suffix == "csv":
        with file.open("w", newline="") as stream:
            csv.writer(stream).writerows([row.keys(), row.values()])
    else:
        save_rows(file, [row])
    scoring = encoded(tmp_path, tiny_chat, file, **{"scoring": "choices", "choices": "x"} | keys)
    assert (prompts_of(scoring), scoring.examples[0]["label"]) == (["Is it? no", "Is it? yes, it is"], 1)


@pytest.mark.parametrize(
    ("rows", "fault"),
    [
        ([{"x": ["p", "q"], "label": 2}], "row 1: its label `2` is none of `0`, `1`"),
        ([{"x": ["p", "q"], "label": "q"}], "columns.reference"),
        ([{"x": ["p", "q", "r"], "label": 1 + row % 2} for row in range(50)], "may count from 1"),
        ([{"x": ["1", "2", "3"], "label": 2}], "could be a place or the text"),
        ([{"x": "p, q", "label": 0}], "fewer than two"),
        ([{"x": ["p", "", "q"], "label": 0}], "an empty choice"),
        ([{"x": ["p", "q" * 300], "label": 0}], "a choice has 301 tokens"),
        ([{"y": ["p", "q"], "label": 0}], r"dataset.choices\[0\]: rows.jsonl has no column `x`"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, tiny_chat, rows, fault):
    file = save_rows(tmp_path / "rows.jsonl", [{"question": "Is it?"} | row for row in rows])
    with pytest.raises(UserError, match=fault):
        encoded(tmp_path, tiny_chat, file, scoring="choices", choices="x")


@pytest.mark.parametrize(("labels", "examples", "code"), [([0, -1, None], 1, "unlabelled"), ([-1] * 3, 3, "no_labels")])
def test_rows_without_a_label_are_counted(tmp_path, tiny_chat, labels, examples, code):
    rows = [row | {"label": label} for row, label in zip(random_rows(3), labels, strict=True)]
    scoring = encoded(tmp_path, tiny_chat, save_rows(tmp_path / "rows.jsonl", rows), **KEYS)
    assert (len(scoring.examples), list(scoring.warnings)) == (examples, [code])


def test_a_long_prompt_keeps_its_end_and_the_whole_choice(tmp_path, tiny_chat):
    file = save_rows(tmp_path / "rows.jsonl", [{"goal": "0123456789", "a": "x", "b": "yy", "c": "z", "label": 0}])
    scoring = encoded(tmp_path, tiny_chat, file, max_length=8, **KEYS)
    assert (prompts_of(scoring)[:2], list(scoring.warnings)) == (["789\nA: x", "89\nA: yy"], ["truncated"])


def test_a_token_that_spans_the_prompt_and_a_choice_is_scored(tmp_path):
    model = save_tiny_decoder(tmp_path / "model", vocab_size=258)
    words = transformers.AutoTokenizer.from_pretrained(model).get_vocab() | {">-": 257}
    transformers.GPT2Tokenizer(vocab=words, merges=[(">", "-")], chat_template=TEMPLATE).save_pretrained(model)
    file = save_rows(tmp_path / "rows.jsonl", [{"question": "Sign?", "x": ["-5", "5"], "label": "A"}])
    scoring = encoded(tmp_path, model, file, scoring="choices", choices="x", chat=True)
    features = Features(scoring.context.encoded, scoring.context.model)
    chosen = [features[place]["input_ids"][features[place]["is_choice"] == 1].tolist() for place in (0, 1)]
    assert chosen == [[257, words["5"]], [words[">"], words["5"]]]
