"""What retrieval and ranking share: pytrec_eval's metrics, and answers that are scores by document id, best first."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from runner.contracts.context import Context
from runner.core.records import Metric, Notice
from runner.tasks.common.scored import Record
from runner.tasks.common.scorers import Scorer

# Our names, and trec_eval's.
_MEASURES = {
    "ndcg_at_10": "ndcg_cut.10",
    "recall_at_10": "recall.10",
    "recall_at_100": "recall.100",
    "mrr": "recip_rank",
    "accuracy_at_1": "success.1",
}
_COUNTED = {
    "unknown_documents": "relevant documents are not in the corpus, so no model can find them",
    "pairs_without_text": "pairs lack a query or a document, and were left out",
    "queries_in_corpus": "queries are documents too, and can find themselves. BEIR's own scores leave such hits out",
    "empty_documents": "documents have no text",
    "truncated_documents": "documents were longer than the model's input, and were cut",
}


class Relevance(Scorer):
    """The mean over the queries. A query counts as right if its first document is relevant."""

    metric = Metric(name="ndcg_at_10", higher_is_better=True, scale="share", formula="mean")
    libraries = ("pytrec_eval",)

    def __init__(self) -> None:
        super().__init__()
        self._sums = dict.fromkeys(_MEASURES, 0.0)

    def tally(self, label: dict[str, int], answer: dict[str, float]) -> tuple[float, ...]:
        from pytrec_eval import RelevanceEvaluator

        found = RelevanceEvaluator({"query": label}, set(_MEASURES.values())).evaluate({"query": answer})["query"]
        for ours, its in _MEASURES.items():
            self._sums[ours] += found[its.replace(".", "_")]
        return (found["ndcg_cut_10"],)

    def is_right(self, label: dict[str, int], answer: dict[str, float]) -> bool:
        return label.get(next(iter(answer)), 0) > 0

    def metrics(self) -> dict[str, float]:
        return {name: total / self.count for name, total in self._sums.items()}


def best_first(scores: Iterator[tuple[str, float]]) -> dict[str, float]:
    """trec_eval breaks a tie by the larger id."""
    return dict(sorted(scores, key=lambda pair: pair[::-1], reverse=True))


def same_first(baseline: Iterator[Record]) -> Callable[[Any, Any], bool]:
    return lambda ours, theirs: bool(next(iter(ours)) == next(iter(theirs)))


def warn_of(context: Context, counts: Counter[str]) -> None:
    for code, count in (+counts).items():
        remedy = "Raise dataset.max_length if the model allows." if code.startswith("truncated") else "Check the data."
        context.warn(Notice(code=code, message=f"{count:,} {_COUNTED[code]}", remedy=remedy, figure=count))
