import csv
import json
import subprocess
import sys
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from runner.contracts.requests import Encode, TimeTokenizer
from runner.core.errors import UserError
from runner.core.paths import bundled
from runner.tasks.common import features
from runner.worker.implementations import task_for
from tests.support.models import save_tiny_bert
from tests.support.scoring import encoded, scored

REVIEWS = bundled("specs") / "data" / "reviews.csv"
STATIC = {"backend": "onnxruntime", "quantization": {"mode": "static", "calibration": {"samples": 10}}}


def by_first_letter(batch):
    """Says class 0 for a text that starts with `a`, and so on."""
    return {"logits": np.eye(2, dtype=np.float32)[batch["input_ids"][:, 1] - 5]}


def saved(folder, rows, name="rows.jsonl"):
    (folder / name).write_text("".join(json.dumps({"text": text, "label": label}) + "\n" for text, label in rows))
    return folder / name


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (["Negative ", "POSITIVE"], {}),
        ([0, 1], {}),
        (["0.0", "1.0"], {}),
        ([False, True], {}),
        ([1, 0], {"labels": ["positive", "negative"]}),
        (["bad", "good"], {"label_map": {"NEGATIVE": "bad", "positive": "good"}}),
        (["bad", "good"], {"label_map": {"bad": "negative", "good": "positive"}}),
        ([-1, 1], {"label_map": {"negative": -1, "positive": 1}}),
        ([1, 2], {"label_map": {"negative": 1, "positive": 2}}),
        ([-1, 1], {}),
        ([1, -1], {"labels": ["positive", "negative"]}),
    ],
)
def test_labels_match_by_name(tmp_path, tiny_bert, labels, options):
    path = saved(tmp_path, zip("abb", [*labels, labels[0]], strict=True))
    quality = scored(tmp_path, tiny_bert, path, run=by_first_letter, **options).quality
    assert (quality.metric, quality.score, quality.examples) == ("accuracy", 2 / 3, 3)


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["good", "negative"], "lacks: `good`.*label_map"), ([1, 2], "has label 2.*only ids 0 to 1")],
)
def test_labels_that_do_not_match_are_an_error(tmp_path, tiny_bert, labels, message):
    with pytest.raises(UserError, match=message):
        encoded(tmp_path, tiny_bert, saved(tmp_path, zip("ab", labels, strict=True)))


def test_reversed_labels_are_reported(tmp_path, tiny_bert):
    scoring = scored(tmp_path, tiny_bert, saved(tmp_path, [("a", 1), ("b", 0)] * 10), run=by_first_letter)
    assert scoring.quality.score == 0
    assert "100% would be" in scoring.warnings["label_order"]
    assert "labels_by_position" in scoring.warnings


def test_what_is_left_out_or_cut_is_counted_on_every_run(tmp_path, tiny_bert):
    path = saved(tmp_path, [("a", 0), ("a", -1), ("b", None), (" ", 1), ("b " * 300, 1)])
    for _ in range(2):
        scoring = scored(tmp_path, tiny_bert, path, run=by_first_letter)
        assert (scoring.quality.examples, scoring.quality.score) == (2, 1)
        assert scoring.quality.counts == {"truncated": 1, "unlabelled": 2, "empty": 1}
        assert scoring.warnings["truncated"].startswith("1 of 5 rows")
        assert scoring.quality.method["rows"] == {"read": 5, "scored": 2, "left_out": {"unlabelled": 2, "empty": 1}}


@pytest.mark.parametrize("labels", [[0, 1, "NA"], ["negative", "positive", "-"]])
def test_a_placeholder_is_no_class(tmp_path, tiny_bert, labels):
    examples = encoded(tmp_path, tiny_bert, saved(tmp_path, zip("abc", labels, strict=True))).examples
    assert [example["label"] for example in examples] == ["negative", "positive"]


def test_minus_one_could_be_the_first_of_three_classes(tmp_path):
    model = save_tiny_bert(tmp_path / "model", labels=["bad", "fair", "good"])
    path = saved(tmp_path, zip("abc", [-1, 0, 1], strict=True))
    with pytest.raises(UserError, match=r'no_label = \[-1\] for the first, or label_map = { "bad" = -1'):
        encoded(tmp_path, model, path)
    assert len(encoded(tmp_path, model, path, no_label=-1).examples) == 2
    assert len(encoded(tmp_path, model, path, label_map={"bad": -1, "fair": 0, "good": 1}).examples) == 3


def always_first(batch):
    return {"logits": np.tile(np.float32([1, 0]), (len(batch["input_ids"]), 1))}


def test_a_candidate_is_compared_example_by_example(tmp_path, tiny_bert):
    path = saved(tmp_path, [("a", "negative"), ("b", "negative"), ("b, é", "positive"), ("b", "positive")])
    baseline = scored(tmp_path / "a", tiny_bert, path, run=by_first_letter)
    quality = scored(tmp_path / "b", tiny_bert, path, run=always_first, baseline=baseline).quality
    assert (quality.gained, quality.lost, quality.changed, quality.agreement) == (1, 2, 3, 0.25)
    assert quality.score_delta_low < quality.score_delta == -0.25 < quality.score_delta_high
    assert quality.against_baseline["kl_divergence"] == pytest.approx(0.75 * np.tanh(0.5))
    lines = (tmp_path / "b" / "changed.csv").read_text("utf-8-sig").splitlines()
    assert lines[1:3] == ["2,gained,negative,positive,negative,b", '3,lost,positive,positive,negative,"b, é"']


def test_two_models_may_spell_their_labels_differently(tmp_path, tiny_bert):
    other = save_tiny_bert(tmp_path / "model", labels=["NEGATIVE", "POSITIVE"])
    path = saved(tmp_path, [("a", "negative"), ("b", "negative"), ("b", "positive"), ("b", "positive")])
    baseline = scored(tmp_path / "a", tiny_bert, path, run=by_first_letter)
    quality = scored(tmp_path / "b", other, path, run=always_first, baseline=baseline).quality
    assert (quality.gained, quality.lost, quality.agreement) == (1, 2, 0.25)
    assert quality.against_baseline["kl_divergence"] == pytest.approx(0.75 * np.tanh(0.5))


@pytest.mark.parametrize(("labels", "delta"), [([0, 1], 0), ([-1, -1], None)])
def test_answers_under_other_names_are_not_counted_as_changes(tmp_path, tiny_bert, labels, delta):
    other = save_tiny_bert(tmp_path / "model", labels=["LABEL_0", "LABEL_1"])
    path = saved(tmp_path, zip("ab", labels, strict=True))
    baseline = scored(tmp_path / "a", tiny_bert, path, run=by_first_letter)
    scoring = scored(tmp_path / "b", other, path, run=by_first_letter, baseline=baseline)
    assert (scoring.quality.agreement, scoring.quality.gained, scoring.quality.score_delta) == (None, None, delta)
    assert "labels_differ" in scoring.warnings


def test_data_with_no_labels_gives_agreement_and_every_change_as_text(tmp_path, tiny_bert):
    path = saved(tmp_path, [("=SUM(A1)", -1)] * 30)
    baseline = scored(tmp_path / "a", tiny_bert, path, run=always_first)
    opposite = scored(
        tmp_path / "b", tiny_bert, path, run=lambda batch: {"logits": -always_first(batch)["logits"]}, baseline=baseline
    )
    quality = opposite.quality
    assert (quality.score, quality.score_delta, quality.lost, quality.agreement) == (None, None, None, 0)
    with (tmp_path / "b" / "changed.csv").open(encoding="utf-8-sig") as file:
        assert [row["text"] for row in csv.DictReader(file)] == ["'=SUM(A1)"] * 30


def test_outputs_that_are_not_numbers_give_no_score(tmp_path, tiny_bert):
    with pytest.raises(UserError, match="row 1 is NaN"):
        scored(tmp_path, tiny_bert, REVIEWS, run=lambda batch: {"logits": always_first(batch)["logits"] * np.nan})


def test_pairs_and_regression_equal_transformers_row_by_row(tmp_path, monkeypatch):
    import transformers
    from scipy.stats import spearmanr

    monkeypatch.setattr(features.Features, "sorted_run", 8)
    model = save_tiny_bert(tmp_path / "model", labels=["score"])
    rows = [(f"a {'b ' * (index * 7 % 11)}c", f"d e{index}", index % 5 - 2) for index in range(20)]
    (tmp_path / "pairs.csv").write_text("".join(f"{first};{second};{score},0\n" for first, second, score in rows))
    scoring = scored(tmp_path / "run", model, tmp_path / "pairs.csv", batch_size=3)
    classify = transformers.pipeline("text-classification", str(model), function_to_apply="none")
    wanted = [classify({"text": first, "text_pair": second})["score"] for first, second, _ in rows]
    assert scoring.answers == pytest.approx(wanted, abs=1e-4)
    assert scoring.quality.score == pytest.approx(spearmanr(wanted, [row[2] for row in rows]).statistic)
    assert scoring.quality.method["batch_size"] == 3
    again = scored(tmp_path / "again", model, tmp_path / "pairs.csv", baseline=scoring).quality
    assert again.agreement == 1 and again.score_delta_low < 0 < again.score_delta_high


@pytest.mark.parametrize(
    ("cells", "labels"), [(["1,714", "2,5", "-1"], [1.714, 2.5]), (["-0.5", "-1", ""], [-0.5, -1]), (["-1"], [None])]
)
def test_numbers_as_labels(tmp_path, cells, labels):
    model = save_tiny_bert(tmp_path / "model", labels=["score"])
    examples = encoded(tmp_path, model, saved(tmp_path, [("a", cell) for cell in cells])).examples
    assert [example["label"] for example in examples] == labels


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    folder = tmp_path_factory.mktemp("multi")
    return save_tiny_bert(folder, labels=["rude", "spam"], problem_type="multi_label_classification")


@pytest.mark.parametrize(
    "content",
    [
        "text,labels\na,rude\nb,Rude; spam\na,\n",
        "text,labels\na,['rude']\nb,\"['spam', 'rude']\"\na,[]\n",
        'text,labels\na,[0]\nb,"[0, 1]"\na,[]\n',
        "text,labels\na,[1 0]\nb,[1 1]\na,[0 0]\n",
        "text,spam,Rude\na,0,1\nb,1,1\na,0,0\n",
    ],
)
def test_several_labels(tmp_path, tagger, content):
    (tmp_path / "rows.csv").write_text(content)
    scoring = scored(tmp_path, tagger, tmp_path / "rows.csv", run=by_first_letter)
    assert [example["label"] for example in scoring.examples] == [["rude"], ["rude", "spam"], []]
    assert (scoring.quality.metric, scoring.quality.score) == ("f1", pytest.approx(2 / 3))


def test_flags_for_another_number_of_classes_are_not_read_as_ids(tmp_path, tagger):
    with pytest.raises(UserError, match=r"row 1: .*not all have 2"):
        encoded(tmp_path, tagger, saved(tmp_path, [("a", [0, 0, 1]), ("b", [1, 0, 0])]))


def test_limit_takes_the_first_rows_or_a_seeded_sample(tmp_path, tiny_bert):
    def numbers(**options):
        return [example["row"] for example in encoded(tmp_path, tiny_bert, REVIEWS, limit=5, **options).examples]

    assert numbers() == [1, 2, 3, 4, 5]
    sample = numbers(shuffle=True)
    assert len(set(sample)) == 5 and max(sample) > 5
    assert numbers(shuffle=True, max_length=100) == sample


def test_timed_rows_are_whole_batches_of_real_rows(tmp_path, tiny_bert):
    context = encoded(tmp_path, tiny_bert, saved(tmp_path, [("a", 0), ("a b c", 1)])).context
    (batch,) = task_for(context).rows(Path(context.assignment.encoded), 4)
    assert sorted(batch["attention_mask"].sum(axis=1)) == [3, 3, 5, 5]
    assert TimeTokenizer(4).answer(context) > 0


def test_calibration_has_its_own_rows_and_an_overlap_is_reported(tmp_path, tiny_bert):
    plain, static = (encoded(tmp_path, tiny_bert, REVIEWS, experiment) for experiment in (None, STATIC))
    assert plain.context.assignment.encoded == static.context.assignment.encoded
    assert plain.context.assignment.data_digest == static.context.assignment.data_digest
    assert static.warnings["calibration_overlap"].startswith("10 of 10")

    (tmp_path / "own.txt").write_text("One text, with a comma.\nAnother text.\n")
    quantization = {"mode": "static", "calibration": {"path": str(tmp_path / "own.txt")}}
    own = encoded(tmp_path, tiny_bert, REVIEWS, STATIC | {"quantization": quantization})
    assert not own.warnings
    assert len(list(task_for(own.context).rows(Path(own.context.assignment.calibration), 1))) == 2


def test_changed_data_is_encoded_again(tmp_path, tiny_bert):
    for text in "ab":
        assert encoded(tmp_path, tiny_bert, saved(tmp_path, [(text, 0)])).examples[0]["inputs"] == [text]


def test_cached_stages_import_nothing_heavy(tmp_path, tiny_bert):
    context = scored(tmp_path, tiny_bert, REVIEWS, STATIC, run=always_first).context
    script = """
import sys
from runner.contracts.assignment import Assignment
from runner.contracts.context import Context
from runner.contracts.requests import Encode
from runner.contracts.requests import Fetch
from runner.contracts.requests import Score
from runner.contracts.requests import TimeTokenizer
context = Context(Assignment.model_validate_json(sys.argv[1]))
Fetch(online=False).answer(context), Encode().answer(context), Score().answer(context), TimeTokenizer(2).answer(context)
print(sorted({"torch", "transformers", "datasets", "evaluate"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", script, context.assignment.model_dump_json()], capture_output=True)
    assert done.stdout == b"[]\n", done.stderr.decode()


def test_memory_does_not_hold_the_rows(tmp_path, tiny_bert, monkeypatch):
    monkeypatch.setattr(features.Features, "sorted_run", 64)

    def peak(count):
        context = encoded(tmp_path, tiny_bert, REVIEWS).context
        path = saved(tmp_path, ((f"{index} {'x' * 3000}", index % 2) for index in range(count)))
        context.assignment.job = context.job.model_copy(update={"dataset": type(context.job.dataset)(path=path)})
        tracemalloc.start()
        try:
            task, folder = task_for(context), Path(Encode().answer(context).scored)
            task.predict(folder, SimpleNamespace(run=always_first))
            assert task.score(folder).examples == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    few = peak(400)  # Over a megabyte, which is as much as is searched for the names of clips.
    assert peak(800) - few < 400 * 300  # A tenth of the added text.


def test_a_model_with_no_tokenizer_is_refused(tmp_path):
    model = save_tiny_bert(tmp_path / "model")
    for file in model.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(UserError, match=r"tokenizer\.save_pretrained"):
        encoded(tmp_path / "run", model, REVIEWS)
