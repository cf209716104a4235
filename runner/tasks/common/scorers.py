"""A scorer takes examples one at a time, and keeps only counts or a few numbers for each."""

import math
from abc import ABC, abstractmethod
from array import array
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from runner.core.metrics import Floats, resampled
from runner.core.records import Metric, Notice
from runner.data.table import fold
from runner.tasks.common.labels import better_order

MICRO_F1 = Metric(name="f1", higher_is_better=True, scale="share", formula="f1")


class Scorer(ABC):
    """A subclass sets `metric`, and gives in `tally` the statistics that the metric's formula needs."""

    metric: Metric  # The main one.
    has_right_answers = True  # False where an answer is only nearer to its label or farther from it.
    libraries: tuple[str, ...] = ()  # The modules that `metrics` imports.

    def __init__(self) -> None:
        self.count = 0
        self._statistics = array("d")
        self.confusion = Counter[tuple[str, str]]()  # By label and answer.
        # For each class: how often it was answered rightly, answered at all, and expected.
        self.right, self.predicted, self.expected = Counter[str](), Counter[str](), Counter[str]()

    @abstractmethod
    def tally(self, label: Any, answer: Any) -> tuple[float, ...]:
        """Count one example, and give its row of statistics."""

    @abstractmethod
    def metrics(self) -> dict[str, float]:
        """The main metric and any others, by name."""

    def add(self, label: Any, answer: Any) -> None:
        """An answer with no label still shows whether the model gives every class."""
        self.predicted.update(self.classes_in(answer))
        if label is not None:
            self.count += 1
            self.expected.update(self.classes_in(label))
            self._statistics.extend(self.tally(label, answer))

    def classes_in(self, answer: Any) -> list[str]:
        """The classes that an answer or a label gives, if it gives any."""
        return []

    @property
    def seen(self) -> list[str]:
        return sorted(self.predicted | self.expected)

    def classes(self) -> dict[str, tuple[int, int, int]]:
        """The counts for `Quality.classes`. The names are folded, as two models may spell them differently."""
        return {fold(name): (self.right[name], self.predicted[name], self.expected[name]) for name in self.seen}

    @property
    def values(self) -> Floats:
        """The statistics of the metric's formula, with a row for each example that has a label."""
        return np.array(self._statistics).reshape(self.count, -1 if self.count else 0)

    def statistics(self, groups: list[Any], seed: int) -> Floats:
        """What the host gets. `groups` has each labelled example's independent unit."""
        return self.values

    def is_right(self, label: Any, answer: Any) -> bool:
        return self.has_right_answers and bool(label == answer)

    def notice(self) -> Notice | None:
        """A warning, if the scores suggest that the data was misread."""
        return better_order(self.confusion)

    def f1_scores(self, names: Sequence[str], average: str = "micro") -> dict[str, float]:
        """The F1, precision and recall over these classes. Each is 0 where there is nothing to divide by."""
        from sklearn.metrics import precision_recall_fscore_support

        # Each label and answer, and how often they met; -1 is no class. scikit-learn wants one count above 0.
        table = [(-1, -1, 1)]
        for index, name in enumerate(names):
            hits = self.right[name]
            missed, extra = self.expected[name] - hits, self.predicted[name] - hits
            table += [(index, index, hits), (index, -1, missed), (-1, index, extra)]
        labels, answers, counts = np.array(table).T
        precision, recall, f1, _ = precision_recall_fscore_support(
            labels, answers, sample_weight=counts, labels=range(len(names) or 1), average=average, zero_division=0
        )
        return {"f1": float(f1), "precision": float(precision), "recall": float(recall)}

    def macro_f1(self) -> float:
        return self.f1_scores(self.seen, "macro")["f1"]


class Corpus(Scorer):
    """A metric of counts that are summed over all examples. It is worked out anew for each resample of the groups."""

    has_right_answers = False

    @abstractmethod
    def of_sums(self, sums: Floats) -> float:
        """The main metric."""

    def finest(self) -> float:
        """About how far the least change moves it."""
        return 1 / self.count

    def statistics(self, groups: list[Any], seed: int) -> Floats:
        if not self.count:
            return self.values
        places = {group: place for place, group in enumerate(dict.fromkeys(groups))}
        sums = np.zeros((len(places), self.values.shape[1]))
        np.add.at(sums, [places[group] for group in groups], self.values)
        return resampled(
            lambda weights: np.array(list(map(self.of_sums, weights @ sums))), len(sums), self.finest(), seed
        )


class Classes(Scorer):
    """One class to an example. Of two classes, the second is the positive one."""

    metric = Metric(name="accuracy", higher_is_better=True, scale="share", formula="mean")
    libraries = ("sklearn.metrics",)

    def __init__(self, classes: list[str]) -> None:
        super().__init__()
        self._classes = classes

    def classes_in(self, answer: str) -> list[str]:
        return [answer]

    def tally(self, label: str, answer: str) -> tuple[float, ...]:
        self.confusion[label, answer] += 1
        self.right[label] += label == answer
        return (label == answer,)

    def metrics(self) -> dict[str, float]:
        return {
            "accuracy": self.right.total() / self.count,
            **(self.f1_scores(self._classes[1:]) if len(self._classes) == 2 else {}),
            "f1_macro": self.macro_f1(),
            "matthews_correlation": self._matthews(),
        }

    def _matthews(self) -> float:
        """From the counts by class. scikit-learn builds a matrix of all pairs, which is 3 GB for 20,000 classes."""
        by_chance = sum(self.predicted[name] * times for name, times in self.expected.items())
        sides = (self.predicted, self.expected)
        spread = math.prod(self.count**2 - sum(times**2 for times in side.values()) for side in sides)
        return (self.right.total() * self.count - by_chance) / math.sqrt(spread) if spread else 0.0


class Sets(Scorer):
    """Any number of classes to an example. `accuracy` counts the examples that have all of theirs and no other."""

    metric = MICRO_F1
    libraries = ("sklearn.metrics",)
    _exact = 0

    def classes_in(self, answer: list[str]) -> list[str]:
        return answer

    def tally(self, label: list[str], answer: list[str]) -> tuple[float, ...]:
        self._exact += label == answer
        right = [name for name in answer if name in label]
        self.right.update(right)
        self.confusion.update((name, name) for name in right)
        self.confusion.update((missed, extra) for missed in {*label} - {*right} for extra in {*answer} - {*right})
        return len(right), len(answer), len(label)

    def metrics(self) -> dict[str, float]:
        return self.f1_scores(self.seen) | {"f1_macro": self.macro_f1(), "accuracy": self._exact / self.count}


class Correlations(Scorer):
    """One number to an example, on another scale than its label, so that their difference would mean nothing."""

    metric = Metric(name="spearman", higher_is_better=True, scale="correlation", formula="spearman")
    has_right_answers = False
    libraries: tuple[str, ...] = ("scipy.stats",)

    def tally(self, label: float, answer: float) -> tuple[float, ...]:
        return answer, label

    def metrics(self) -> dict[str, float]:
        from scipy.stats import pearsonr, spearmanr

        if self.notice():
            return {"spearman": math.nan, "pearson": math.nan}
        return {"spearman": float(spearmanr(*self.values.T)[0]), "pearson": float(pearsonr(*self.values.T)[0])}

    def notice(self) -> Notice | None:
        if np.ptp(self.values, axis=0).all():
            return None
        message = "the labels or the answers are all the same, so their correlation is undefined"
        return Notice(code="constant_values", message=message, remedy="Check dataset.columns.label, and the model.")


class Numbers(Correlations):
    """One number to an example, on its label's scale."""

    libraries = ("scipy.stats", "sklearn.metrics")

    def metrics(self) -> dict[str, float]:
        from sklearn.metrics import mean_absolute_error, mean_squared_error

        errors = {"mse": mean_squared_error(*self.values.T), "mae": mean_absolute_error(*self.values.T)}
        return super().metrics() | errors
