"""The stages that ask a task what it encoded: its rows, its tokenizer and its label names."""

import json

import pytest

from runner.contracts.requests import Survey, TimeTokenizer
from runner.core.records import Artifact
from runner.worker.implementations import task_for
from tests.support.models import save_tiny_bert
from tests.support.scoring import encoded


@pytest.mark.parametrize(
    ("head", "labels", "row", "shipped"),
    [
        ("BertForSequenceClassification", ["no", "yes"], {"text": "a b"}, ["no", "yes"]),
        ("BertForTokenClassification", ["O", "B-PER"], {"tokens": ["a", "b"]}, ["O", "B-PER"]),
        ("BertForQuestionAnswering", ["start", "end"], {"question": "a?", "context": "b c"}, None),
        ("BertModel", ["no", "yes"], {"text": "a b", "text_pair": "c d"}, None),
    ],
)
def test_rows_are_counted_and_timed_and_only_classes_are_shipped(tmp_path, head, labels, row, shipped):
    model = save_tiny_bert(tmp_path / "model", head, labels)
    (tmp_path / "rows.jsonl").write_text(3 * (json.dumps(row) + "\n"))
    context = encoded(tmp_path / "run", model, tmp_path / "rows.jsonl").context
    context.assignment.artifact = Artifact(path=context.model.folder)
    assert Survey().answer(context).scored.count == 3
    assert TimeTokenizer(2).answer(context) > 0
    assert task_for(context).label_names(context.encoded) == shipped
