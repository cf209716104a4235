"""Reads the harness's results: each example's answer and value, and how those add up to a score."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.core.errors import UserError
from runner.core.metrics import Floats
from runner.core.records import Metric


@dataclass(frozen=True)
class Judged:
    """What is scored by: a metric of the tasks, on the outputs of one of their filters."""

    metric: str
    filter: str
    aggregation: str
    higher_is_better: bool | None

    @classmethod
    def of(cls, tasks: dict[str, Any], wanted: str | None) -> "Judged":
        """`wanted` is written as the harness prints it, such as `exact_match,strict-match`. Default: the first."""
        offers = [dict(_offers(task)) for task in tasks.values()]
        shared = {name: judged for name, judged in offers[0].items() if all(name in each for each in offers)}
        name = next((name for name in shared if wanted in (None, name, name.partition(",")[0])), None)
        if not name:
            raise UserError(
                f"not every task has that metric; set dataset.metric to one of: {', '.join(shared) or 'none'}"
            )
        if len(tasks) > 1 and shared[name].aggregation not in _ROWS:
            raise UserError(f"{name} cannot be added up over several tasks; set dataset.metric, or name one task")
        return shared[name]

    def statistics(self, samples: list[dict[str, Any]]) -> tuple[Metric, Floats | None]:
        """With a row for each example, unless the harness computes the score from all outputs at once."""
        metric = Metric(name=self.metric, higher_is_better=self.higher_is_better, scale="amount")
        if self.aggregation not in _ROWS:
            return metric, None
        if not all(self.metric in sample for sample in samples):
            raise UserError(f"the task gives {self.metric} for only some examples; set dataset.metric to another")
        values = np.array([_ROWS[self.aggregation](sample[self.metric]) for sample in samples], np.float64)
        if not np.isfinite(values).all():
            raise UserError(
                f"the task's {self.metric} is NaN or infinite for some example; set dataset.metric to another"
            )
        if self.aggregation != "mean":
            metric.formula = "perplexity"
        elif self.higher_is_better and values.min() >= 0 and values.max() <= 1:
            metric.formula, metric.scale = "mean", "share"
        else:
            metric.formula = "mean_amount"
        return metric, values


# By the name of the harness's aggregation: an example's value as a row for one of our formulas.
_ROWS: dict[str, Callable[[Any], list[float]]] = {
    "mean": lambda value: [value],
    "perplexity": lambda log_p: [-log_p, 1],
    "weighted_perplexity": lambda pair: [-pair[0], pair[1]],
}


def _offers(task: Any) -> Iterator[tuple[str, Judged]]:
    for metric, aggregate in task.aggregation().items():
        for ensemble in getattr(task, "_filters", None) or [None]:
            name = ensemble.name if ensemble else "none"
            kind = getattr(aggregate, "__name__", "") if aggregate.__module__.startswith("lm_eval.api") else ""
            yield f"{metric},{name}", Judged(metric, name, kind, task.higher_is_better().get(metric))


def answer_of(sample: dict[str, Any], output_type: str, metric: str) -> str | None:
    """For a person to read, and to hold against the baseline's. A text that is only read has none."""
    replies = sample["filtered_resps"]
    if output_type == "multiple_choice":
        pairs = [(reply[0], asked[1]) for reply, asked in zip(replies, sample["arguments"], strict=True) if asked[0]]
        pairs = pairs or [(reply[0], asked[1]) for reply, asked in zip(replies, sample["arguments"], strict=True)]
        # The choice's own text follows a space, which the harness does not count.
        scores = [log_p / max(1, len(text) - 1) if metric == "acc_norm" else log_p for log_p, text in pairs]
        place = int(np.argmax(scores))
        return f"{place}: {pairs[place][1].strip()}"
    if output_type == "loglikelihood":
        return "the target" if replies[0][1] else "another text"
    return None if output_type == "loglikelihood_rolling" else " | ".join(map(str, replies))
