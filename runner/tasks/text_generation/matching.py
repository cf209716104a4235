"""From a model's output to its answer, and whether that is a right one."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

from runner.core.records import Metric
from runner.data.table import listing
from runner.tasks.common.scorers import Scorer

# Exact, as two large whole numbers may be one float.
_NUMBER = re.compile(r"([-+]?)\$?([1-9]\d{0,2}(?:[, ]\d{3})+|\d+|(?=\.))([.,]\d+)?(e[-+]?\d{1,2})?")


def until_stop(output: str, stops: Sequence[str]) -> tuple[str, bool]:
    """The output up to the first of `stops`, and whether there was one. Space before its first word ends nothing."""
    output = output.lstrip()
    ends = [output.index(stop) for stop in stops if stop in output]
    return output[: min(ends, default=None)].rstrip(), bool(ends)


def extracted(text: str, pattern: str | None) -> str | None:
    """The first match, or its group. None if there is no match, or a blank one."""
    if not pattern:
        return text.strip() or None
    match = re.search(pattern, text)
    return (match and (match[match.re.groups] or "").strip()) or None


def expected(reference: str, pattern: str | None) -> str:
    """A reference may be a worked solution, or the bare answer. Raises ValueError if it holds several answers."""
    found = {normalised(each) for each in re.findall(pattern, reference) if each.strip()} if pattern else set()
    if len(found) > 1:
        raise ValueError(f"dataset.extract finds {listing(sorted(found))} in its reference; make the pattern stricter")
    return extracted(reference, pattern) or reference.strip()


def normalised(answer: str) -> str:
    """Without its case, its choice of space and a closing full stop. A number also loses its style, as in $1,000.0."""
    text = " ".join(unicodedata.normalize("NFC", answer).casefold().replace("\u2212", "-").split())
    text = text.removesuffix(".") or text
    if not (number := _NUMBER.fullmatch(text)):
        return text
    sign, whole, fraction, exponent = number.groups("")
    digits = f"{Decimal(re.sub('[, ]', '', whole) + fraction.replace(',', '.') + exponent):f}"
    digits = digits.rstrip("0").removesuffix(".") if "." in digits else digits
    return "-" * (sign == "-" and digits != "0") + digits


class ExactMatch(Scorer):
    metric = Metric(name="exact_match", higher_is_better=True, scale="share", formula="mean")

    def is_right(self, label: list[str], answer: str) -> bool:
        return normalised(answer) in map(normalised, label)

    def tally(self, label: list[str], answer: str) -> tuple[float, ...]:
        return (self.is_right(label, answer),)

    def metrics(self) -> dict[str, float]:
        return {self.metric.name: float(self.values.mean())}
