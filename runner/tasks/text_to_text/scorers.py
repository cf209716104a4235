"""chrF and BLEU from sacrebleu, and ROUGE from rouge-score, each with its library's defaults."""

from functools import cached_property
from typing import Any

from runner.core.errors import UserError
from runner.core.metrics import Floats
from runner.core.records import Metric
from runner.tasks.common.scorers import Corpus, Scorer
from runner.tasks.common.spaces import lacks_spaces

_CHRF_COUNTS = 18  # For six orders of character n-grams: those written, expected and right.
_LONGEST_MEAN_WORD = 20  # Beyond it, a script has no spaces.
_MOST_UNREAD = 0.05


def scorer_of(task: str) -> Scorer:
    return Chrf() if task == "translation" else Rouge()


class Chrf(Corpus):
    """sacrebleu's own tests of significance resample through the same two private methods."""

    metric = Metric(name="chrf", higher_is_better=True, scale="share", formula="resampled")
    libraries = ("sacrebleu",)
    _characters = _words = _unspaced = 0

    @cached_property
    def _metrics(self) -> tuple[Any, Any]:
        from sacrebleu.metrics import BLEU, CHRF

        return CHRF(), BLEU()

    def tally(self, label: list[str], answer: str) -> tuple[float, ...]:
        self._characters, self._words = self._characters + len(label[0]), self._words + len(label[0].split())
        self._unspaced += lacks_spaces(label[0])
        references = [[reference] for reference in label]
        return tuple(
            count for each in self._metrics for count in each._extract_corpus_statistics([answer], references)[0]
        )

    def of_sums(self, sums: Floats) -> float:
        return float(self._metrics[0]._compute_score_from_stats(sums[:_CHRF_COUNTS].tolist()).score / 100)

    def finest(self) -> float:
        return 1 / max(self._words, self._characters / _LONGEST_MEAN_WORD)

    def metrics(self) -> dict[str, float]:
        sums = self.values.sum(axis=0)
        bleu = self._metrics[1]._compute_score_from_stats(sums[_CHRF_COUNTS:].astype(int).tolist()).score / 100
        has_words = self._unspaced < self.count / 2
        return {"chrf": self.of_sums(sums)} | ({"bleu": float(bleu)} if has_words else {})


class Rouge(Corpus):
    """The mean F-measure, each against the nearest reference, without stemming."""

    metric = Metric(name="rouge_l", higher_is_better=True, scale="share", formula="resampled")
    libraries = ("rouge_score.rouge_scorer",)
    _NAMES = {"rouge_l": "rougeL", "rouge_1": "rouge1", "rouge_2": "rouge2"}
    _letters = _unread = _words = 0

    @cached_property
    def _scorer(self) -> Any:
        from rouge_score.rouge_scorer import RougeScorer

        return RougeScorer(list(self._NAMES.values()))

    def tally(self, label: list[str], answer: str) -> tuple[float, ...]:
        letters, scores = list(filter(str.isalpha, label[0])), self._scorer.score_multi(label, answer)
        self._letters, self._words = self._letters + len(letters), self._words + len(label[0].split())
        self._unread += sum(not letter.isascii() for letter in letters)
        return (*(scores[name].fmeasure for name in self._NAMES.values()), 1)

    def of_sums(self, sums: Floats) -> float:
        return float(sums[0] / sums[-1])

    def finest(self) -> float:
        return 1 / self._words

    def metrics(self) -> dict[str, float]:
        if self._unread > _MOST_UNREAD * self._letters:
            raise UserError(
                "ROUGE reads only the letters a to z, and the references have many others; "
                'use task = "translation", which scores any script by chrF'
            )
        return dict(zip(self._NAMES, self.values.mean(axis=0).tolist(), strict=False))
