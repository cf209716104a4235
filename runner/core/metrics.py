"""What metrics mean, and the arithmetic that turns per-example statistics into a score. Host and worker share it."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from runner.core.records import Formula as Formula
from runner.core.records import Metric, Scale

Floats = NDArray[np.float64]

STATISTICS_FILE = "statistics.npz"
_RESAMPLES, _AT_ONCE = 1000, 50

# What no report declares: the metrics of older reports, those beside a task's main one, and the names and keys of the
# `evaluate` library's modules. By scale, and by whether higher is better.
_NAMES: dict[tuple[Scale, bool], str] = {
    ("share", True): """accuracy precision recall f1 f1_macro exact_match correctness roc_auc bleu google_bleu meteor
        rouge rouge1 rouge2 rougeL rougeLsum bertscore mauve mean_iou mean_accuracy seqeval poseval code_eval xnli
        overall_accuracy overall_precision overall_recall overall_f1 competition_math balanced_accuracy ndcg mrr
        recall_at_10 recall_at_100 accuracy_at_1 rouge_1 rouge_2 map_50 map_75""",
    ("share", False): "wer cer mer wil error_rate character cer_score charcut_mt brier_score",
    ("correlation", True): "spearman spearmanr pearson pearsonr matthews_correlation",
    ("amount", True): "sacrebleu chrf sari nist_mt bleurt comet frugalscore r_squared squad squad_v2",
    ("amount", False): """perplexity mean_perplexity mse rmse mae mape smape mase ter kl_divergence mahalanobis
        loss log_loss cross_entropy""",
}
_KNOWN = {name.lower(): kind for kind, names in _NAMES.items() for name in names.split()}


def metric_of(name: str | None, declared: Iterable[Metric] = ()) -> Metric:
    """The metric as its task declared it, or else as it is listed here. Any other has no known direction."""
    name = name or ""
    # `f1/PER` is the `f1` of a part of the data, and `mse/mse` is the `mse` of the module of that name.
    whole = name.partition("/")[0]
    by_name = {metric.name: metric for metric in declared}
    if metric := by_name.get(name) or by_name.get(whole):
        return metric.model_copy(update={"name": name})
    scale, higher = _KNOWN.get(whole.lower(), ("amount", None))
    return Metric(name=name, higher_is_better=higher, scale=scale)


def f1(right: float, predicted: float, expected: float) -> float:
    """From counts, which can be resampled. 0 where nothing is predicted or expected, as scikit-learn gives."""
    return float(2 * right / (predicted + expected)) if predicted + expected else 0.0


def _spearman(values: Floats) -> float:
    """NaN where either column is constant. The host resamples it, and has no SciPy."""
    import pandas as pd

    if not np.ptp(values, axis=0).all():
        return math.nan
    return float(np.corrcoef(pd.DataFrame(values).rank().to_numpy(), rowvar=False)[0, 1])


# Each takes a row for each example. Its columns are given beside it.
FORMULAS: dict[Formula, Callable[[Floats], float]] = {
    "mean": lambda values: float(values.mean()),  # A value from 0 to 1.
    "mean_amount": lambda values: float(values.mean()),  # A value on any scale.
    "f1": lambda values: f1(*values.sum(axis=0)),  # Right, predicted, expected.
    "spearman": _spearman,  # Prediction, label.
    "perplexity": lambda values: float(np.exp(values[:, 0].sum() / values[:, 1].sum())),  # Sum of -log p, tokens.
    "resampled": lambda values: float(values[0, 0]),  # Its rows are no examples: see `resampled`.
}


def resampled(score: Callable[[Floats], Floats], units: int, finest: float, seed: int) -> Floats:
    """The statistics of a corpus metric that only its library can work out, so that the worker must resample it.

    `score` takes a row of weights for each resample, which say how often each independent unit was drawn. All
    experiments draw alike, which pairs them. The first row has the score itself, the number of units, and the worth of
    the finest change, such as a word's. Each other row has a resample's score.
    """
    random, scores = np.random.default_rng(seed), [score(np.ones((1, units)))]
    for _ in range(_RESAMPLES // _AT_ONCE):
        scores.append(score(random.multinomial(units, np.full(units, 1 / units), _AT_ONCE).astype(np.float64)))
    values = np.zeros((1 + _RESAMPLES, 3))
    values[:, 0], values[0, 1:] = np.concatenate(scores), (units, finest)
    return values


@dataclass(frozen=True)
class Statistics:
    """What a worker leaves for the host to resample. Each array has a row per example."""

    formula: Formula
    values: Floats  # No rows where the data has no labels.
    identity: str = ""  # Two experiments are paired only if this is equal: a digest of what their examples are.
    # Answers equal to the baseline's, and answers in all. Only where an example has several, as a window has tokens.
    agreed: Floats | None = None

    def score(self) -> float:
        return FORMULAS[self.formula](self.values)

    def save(self, scratch: Path) -> None:
        np.savez(
            scratch / STATISTICS_FILE,
            formula=self.formula,
            values=np.asarray(self.values, np.float64),
            identity=self.identity,
            agreed=np.empty((0, 2)) if self.agreed is None else np.asarray(self.agreed, np.float64),
        )

    @classmethod
    def load(cls, scratch: Path) -> "Statistics | None":
        if not (scratch / STATISTICS_FILE).is_file():
            return None
        with np.load(scratch / STATISTICS_FILE) as saved:
            agreed = saved["agreed"] if len(saved["agreed"]) else None
            return cls(saved["formula"].item(), saved["values"], saved["identity"].item(), agreed)
