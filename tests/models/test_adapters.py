"""PEFT adapters, held against PEFT's own outputs."""

import json

import numpy as np
import peft
import pytest
import torch
import transformers

from runner.core.errors import UserError
from runner.worker.implementations import backend_for, task_for
from tests.support.contexts import context_for
from tests.support.models import save_tiny_bert
from tests.support.modules import run_own


@pytest.fixture(scope="module")
def adapter(tmp_path_factory):
    """With a head of three classes, on a base that has none."""
    folder = tmp_path_factory.mktemp("adapted")
    base = transformers.AutoModelForSequenceClassification.from_pretrained(
        save_tiny_bert(folder / "base", "BertModel"), num_labels=3
    )
    settings = peft.LoraConfig(task_type="SEQ_CLS", target_modules=["query", "value"], init_lora_weights=False)
    model = peft.get_peft_model(base, settings).eval()
    model.save_pretrained(folder / "adapter")
    return folder / "adapter", model


@pytest.mark.parametrize(
    "experiment", [{"backend": "pytorch"}, {"backend": "pytorch", "merge_adapter": False}, {"backend": "onnxruntime"}]
)
def test_it_gives_the_outputs_that_peft_gives(tmp_path, adapter, experiment):
    folder, model = adapter
    context = run_own(tmp_path, folder, experiment).context
    task = task_for(context)
    session, batch = backend_for(context).load(context.assignment.artifact, task.signature()), task.synthetic(3, 9)
    tensors = {name: torch.tensor(array) for name, array in batch.items()}
    expected = model(**tensors).logits.detach().numpy()
    assert session.run(batch)["logits"] == pytest.approx(expected, abs=1e-4)
    with model.disable_adapter():
        assert np.abs(model(**tensors).logits.detach().numpy() - expected).max() > 0.01
    if experiment["backend"] == "pytorch":
        assert any("lora" in name for name, _ in session.model.named_modules()) == ("merge_adapter" in experiment)


def test_an_adapter_that_does_not_cover_its_base_is_refused(tmp_path, adapter):
    deeper = save_tiny_bert(tmp_path / "deeper", "BertModel", num_hidden_layers=3)
    with pytest.raises(UserError, match=r"has weights for bert\.encoder\.layer\.2"):
        context_for(tmp_path, model=adapter[0], base_model=deeper)


def test_a_base_that_is_not_here_is_named(tmp_path):
    (tmp_path / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": "/elsewhere/base"}))
    with pytest.raises(UserError, match=r"/elsewhere/base.*base_model"):
        context_for(tmp_path / "run", model=tmp_path)
