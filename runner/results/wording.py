"""Figures and names as people read them. Tables, advice and checks all word them alike."""

import math
import re

from runner.results.rows import Row
from runner.results.speed import verdict

# Control characters would move a terminal's cursor or break XML; the others reorder text or cannot be encoded.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]+")
# Few launches or examples give ends such as "0.03 to 310", which tell of Student's t and not of the model.
_WIDEST_RATIO = 4  # Of a speedup's ends: twice the figure, and half of it.
_WIDEST_ABSOLUTE_CHANGE = 0.5  # Half of a share's scale.


def plain(text: str) -> str:
    """A user's text on one line."""
    return _UNPRINTABLE.sub(" ", text)


def figure(value: float, digits: int = 3) -> str:
    """So many significant digits, never with an exponent."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    magnitude = math.floor(math.log10(abs(float(f"{value:.{digits}g}"))))
    return f"{value:,.{min(9, max(0, digits - 1 - magnitude))}f}"


def duration(milliseconds: float) -> str:
    return f"{figure(milliseconds / 1000)} s" if milliseconds >= 10_000 else f"{figure(milliseconds)} ms"


def signed(share: float) -> str:
    """A share in hundredths, with enough digits that a change never reads as none."""
    hundredths = 100 * share
    if hundredths == 0:
        return "0.0"
    return (
        f"{hundredths:+.1f}" if abs(hundredths) >= 0.05 else f"{math.copysign(max(abs(hundredths), 0.01), share):+.2f}"
    )


def shape_name(row: Row) -> str:
    """Such as `8 x 128` or `1 x 32 + 16`, and then the phase; empty where nothing was timed."""
    if load := row.get("load"):
        return str(load)
    rows, length = row["batch_size"], row["sequence_length"]
    size = rows and (f"{rows} x {length}" if length else f"batch {rows}")
    tokens = f"+ {row['new_tokens']}" if row["new_tokens"] else ""
    return " ".join(filter(None, [size, tokens, row["phase"] != row["presentation"].unnamed_phase and row["phase"]]))


def at(row: Row) -> str:
    return f" at {size_name(row)}" if row["batch_size"] or row.get("load") else ""


def size_name(row: Row) -> str:
    """The shape without its phase."""
    return shape_name(row | {"phase": None})


def score(row: Row) -> str:
    return f"{row['score']:.1%}" if row["metric_traits"].is_absolute else figure(row["score"], 4)


def score_change(row: Row) -> tuple[float, float | None, float | None] | None:
    """The change from the baseline's score and its interval: absolute for shares and correlations, else relative."""
    if row["score_delta"] is None or row["score"] is None or row["metric"] is None:
        return None
    scale = 1.0 if row["metric_traits"].is_absolute else abs(row["score"] - row["score_delta"])
    if not scale:
        return None
    low, high = (None if row[end] is None else row[end] / scale for end in ("score_delta_low", "score_delta_high"))
    return row["score_delta"] / scale, low, high


def change_unit(row: Row) -> str:
    return " points" if row["metric_traits"].is_absolute else "%"


def ratio_is_too_wide(low: float, high: float) -> bool:
    return high > _WIDEST_RATIO * low


def speedup_interval(low: float, high: float) -> str:
    """Such as `5.21 to 5.83`. Of one that is too wide, only an end that proves a difference is kept."""
    if not ratio_is_too_wide(low, high):
        return f"{figure(low)} to {figure(high)}"
    words = {"faster": f"at least {figure(low)}", "slower": f"at most {figure(high)}"}
    return words.get(verdict(low, high), "too noisy")


def change_is_too_wide(row: Row) -> bool:
    """Whether its interval spans over half the scale or, where there is no scale, more than the larger score."""
    value, low, high = score_change(row) or (0, None, None)
    if low is None or high is None:
        return False
    return high - low > (_WIDEST_ABSOLUTE_CHANGE if row["metric_traits"].is_absolute else max(1, 1 + value))


def change_and_interval(row: Row, *, long: bool = False) -> tuple[str, str]:
    """Such as `-0.5` and `-1.4 to +0.5`; `long` names the unit also where that is points."""
    if not (change := score_change(row)):
        return "", ""
    value, low, high = change
    unit = change_unit(row) if long or not row["metric_traits"].is_absolute else ""
    if low is None or high is None:
        interval = ""
    elif not change_is_too_wide(row):
        interval = f"{signed(low)} to {signed(high)}"
    elif low <= 0 <= high:
        interval = "too little data"
    else:
        interval = f"{signed(low)} or higher" if low > 0 else f"{signed(high)} or lower"
    return signed(value) + unit, interval


def speedup_and_interval(row: Row) -> tuple[str, str]:
    """Such as `5.52x faster` and `5.21 to 5.83`. "0.50x slower" would mislead, so other verdicts stand apart."""
    suffix = " faster" if row["verdict"] == "faster" else f", {row['verdict']}"
    return f"{figure(row['speedup'])}x{suffix}", speedup_interval(row["speedup_low"], row["speedup_high"])


def where_speedup_lies(low: float, high: float) -> str:
    """Ends a sentence that begins with "the speedup"."""
    return "could be almost anything" if ratio_is_too_wide(low, high) else f"lies between {low:.2f} and {high:.2f}"


def coverage_and_perf(row: Row) -> tuple[str, str]:
    """Such as `88.9%` and `perf@1 0.25`."""
    coverage = "" if row["coverage"] is None else f"{row['coverage']:.1%}"
    return coverage, "" if row["perf_at_p"] is None else f"perf@{row['p']:g} {row['perf_at_p']:.2f}"


def quality_phrase(row: Row) -> str | None:
    """Such as `accuracy -0.5 points, -1.4 to +0.5`."""
    if score_change(row):
        return f"{row['metric']} {', '.join(filter(None, change_and_interval(row, long=True)))}"
    if row["agreement"] is not None:
        return f"{row['agreement']:.1%} of answers equal the baseline's"
    return None


def speedup_phrase(row: Row, where: str = "") -> str:
    """Such as `5.52x faster, 5.21 to 5.83`."""
    what = "faster" if row["verdict"] == "faster" else "the speed"
    return f"{figure(row['speedup'])}x {what}{where}, {speedup_interval(row['speedup_low'], row['speedup_high'])}"
