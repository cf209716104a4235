"""The word error rate, from jiwer, after Whisper's normaliser on both sides."""

import math
import unicodedata
from collections.abc import Callable
from pathlib import Path

from runner.core.metrics import Floats
from runner.core.records import Metric
from runner.models.snapshots import read_settings
from runner.tasks.common.scorers import Corpus

SPELLINGS = "normalizer.json"  # From British to American. Whisper's models come with one.
WITHOUT_SPACES = ("zh", "yue", "ja", "th", "lo", "my", "km", "bo")  # In these, each character counts as a word.


def normaliser(language: str | None, folder: Path) -> Callable[[str], str]:
    from transformers.models.whisper.english_normalizer import BasicTextNormalizer, EnglishTextNormalizer

    if language == "en":
        english = EnglishTextNormalizer(read_settings(folder / SPELLINGS))
        return lambda text: str(english(text.replace("\u2019", "'")))  # It knows only the straight apostrophe.
    basic = BasicTextNormalizer(split_letters=language in WITHOUT_SPACES)
    basic.clean = _without_symbols
    return basic  # type: ignore[no-any-return]


def _without_symbols(text: str) -> str:
    """Whisper's own would also drop marks, which in Hindi or Thai are the vowels."""
    return "".join(
        " " if unicodedata.category(each)[0] in "SP" else each for each in unicodedata.normalize("NFKC", text)
    )


class WordErrors(Corpus):
    metric = Metric(name="wer", higher_is_better=False, scale="share", formula="resampled")
    libraries = ("jiwer",)

    def __init__(self, normalise: Callable[[str], str]) -> None:
        super().__init__()
        self._normalise = normalise

    def tally(self, label: str, answer: str) -> tuple[float, ...]:
        import jiwer

        found = jiwer.process_words(self._normalise(label), self._normalise(answer))
        return (
            found.substitutions + found.deletions + found.insertions,
            found.hits + found.substitutions + found.deletions,
        )

    def of_sums(self, sums: Floats) -> float:
        return float(sums[0] / sums[1]) if sums[1] else math.nan

    def finest(self) -> float:
        return 1 / max(1, float(self.values[:, 1].sum()))

    def metrics(self) -> dict[str, float]:
        return {"wer": self.of_sums(self.values.sum(axis=0))}
