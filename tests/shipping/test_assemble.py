"""Each task's script gives the answers that were scored."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from runner.core.paths import bundled
from runner.shipping.requests import Assemble
from runner.tasks.token_classification.tags import entities
from tests.support.images import save_tiny_resnet
from tests.support.models import save_tiny_bert
from tests.support.modules import run_own, save_modules, save_steps
from tests.support.questions import save_rows
from tests.support.scoring import scored
from tests.support.shipping import exported

DATA, ORT = bundled("specs") / "data", {"backend": "onnxruntime"}


@pytest.mark.parametrize("experiment", [ORT, {"backend": "openvino"}])
def test_classes_of_texts_that_are_cut(tmp_path, tiny_bert, experiment):
    scoring = scored(tmp_path, tiny_bert, DATA / "reviews.csv", experiment, limit=12, max_length=20)
    answers = scoring.answers
    assert exported(scoring)[1] == answers


def test_entities_across_windows(tmp_path):
    labels = ["O", *(f"{place}-{kind}" for kind in ("PER", "LOC", "ORG", "MISC") for place in "BI")]
    model = save_tiny_bert(tmp_path / "model", "BertForTokenClassification", labels)
    scoring = scored(tmp_path / "run", model, DATA / "entities.conll", ORT, limit=8, max_length=24, stride=6)
    expected = list(map(entities, scoring.answers))
    found = [[(each["kind"], each["start"], each["end"]) for each in answer] for answer in exported(scoring)[1]]
    assert found == expected and any(expected) and scoring.quality.counts["windowed"]


@pytest.mark.parametrize("unanswerable", [False, True])
def test_answer_spans_across_windows(tmp_path, unanswerable):
    model = save_tiny_bert(tmp_path / "model", "BertForQuestionAnswering")
    keys = {"limit": 8, "max_length": 64, "stride": 16, "unanswerable": unanswerable}
    scoring = scored(tmp_path / "run", model, DATA / "questions.jsonl", ORT, **keys)
    answers = scoring.answers
    assert exported(scoring)[1] == answers and any(answers)


def test_an_embedders_pooling_and_dense_layer(tmp_path):
    model = save_tiny_bert(tmp_path / "model", "BertModel")
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense", "3_Normalize": "Normalize"}
    (model / "modules.json").write_text(
        json.dumps([{"path": at, "type": f"models.{kind}"} for at, kind in kinds.items()])
    )
    for name, config in (("1_Pooling", {"pooling_mode": ["weightedmean", "max"]}), ("2_Dense", {})):
        (model / name).mkdir()
        (model / name / "config.json").write_text(json.dumps(config))
    save_file(
        {"linear.weight": torch.randn(5, 64) / 8, "linear.bias": torch.randn(5)}, model / "2_Dense/model.safetensors"
    )
    scoring = scored(tmp_path / "run", model, DATA / "pairs.csv", ORT, limit=6)
    answers = scoring.answers
    assert exported(scoring)[1] == pytest.approx(answers, abs=1e-5)


def test_images_without_a_dataset(tmp_path):
    model = save_tiny_resnet(tmp_path / "model")
    (model / "preprocessor_config.json").write_text('{"image_processor_type": "ViTImageProcessor", "size": 32}')
    folder, answers = exported(run_own(tmp_path / "run", model, ORT))
    assert answers[0] in json.loads((folder / "labels.json").read_text()) and (folder / "examples/1.png").is_file()


@pytest.mark.parametrize("experiment", [None, ORT | {"shared_cache": True}])
def test_written_answers_after_a_chat_template(tmp_path, tiny_chat, experiment):
    rows = save_rows(tmp_path / "rows.jsonl", [{"question": f"what is {word} ?", "answer": "a"} for word in "abc"])
    scoring = scored(tmp_path / "run", tiny_chat, rows, experiment, scoring="answers", chat=True, max_new_tokens=6)
    answers = [None if answer.startswith("(no answer") else answer for answer in scoring.answers]
    assert exported(scoring)[1] == answers


def test_choices(tmp_path, tiny_chat):
    rows = save_rows(
        tmp_path / "rows.jsonl", [{"question": f"is {word} ?", "a": word, "b": "c d", "label": 0} for word in "abef"]
    )
    scoring = scored(tmp_path / "run", tiny_chat, rows, ORT, scoring="choices", choices=["a", "b"])
    answers = scoring.answers
    assert exported(scoring)[1] == answers


def test_a_module_with_its_code(tmp_path):
    code, rows = save_modules(tmp_path), save_steps(tmp_path / "rows.parquet", rows=3)
    scoring = run_own(tmp_path / "run", f"{code}:Recurrent", dataset={"path": rows})
    classes = scoring.answers
    folder, answers = exported(scoring)
    assert [torch.tensor(each["output.logits"]).argmax() for each in answers] == classes
    assert [line.partition("==")[0] for line in (folder / "requirements.txt").read_text().splitlines()[1:]] == [
        "numpy",
        "torch",
    ]


def test_a_script_that_answers_otherwise_is_left_out(tmp_path, tiny_bert, monkeypatch):
    scoring = scored(tmp_path, tiny_bert, DATA / "reviews.csv", ORT, limit=2)
    monkeypatch.setattr("runner.tasks.common.classifier.Classifier.prediction", lambda *_: {"answer": "neither"})
    done = Assemble(2, triton=True).answer(scoring.context)
    assert 'and was "neither"' in done.no_script and not Path(done.folder, "predict.py").exists()
    config = Path(done.folder, "triton/model/config.pbtxt").read_text()
    assert 'input { name: "input_ids" data_type: TYPE_INT64 dims: [-1, -1] }' in config
    assert 'output { name: "logits" data_type: TYPE_FP32 dims: [-1, 2] }' in config
    assert (
        Path(done.folder, "triton/model/1/model.onnx").read_bytes()
        == Path(scoring.context.assignment.artifact.path).read_bytes()
    )
