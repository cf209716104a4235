"""Tells a model's task from its config."""

from collections.abc import Mapping
from typing import Any

_TASK_OF_HEAD = {
    "ForSequenceClassification": "text-classification",
    "ForTokenClassification": "token-classification",
    "ForQuestionAnswering": "question-answering",
    "ForImageClassification": "image-classification",
    "ForImageClassificationWithTeacher": "image-classification",
    "ForCausalLM": "text-generation",
    "LMHeadModel": "text-generation",
}


def task_of(config: Mapping[str, Any]) -> str | None:
    architectures = config.get("architectures")
    names = list(map(str, architectures)) if isinstance(architectures, list) else []
    headless = "vocab_size" in config and any(name.endswith("Model") for name in names)
    tasks = (task for head, task in _TASK_OF_HEAD.items() if any(name.endswith(head) for name in names))
    return next(tasks, "feature-extraction" if headless else None)
