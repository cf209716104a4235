"""Reads a trace of requests: when each came, and how many tokens it read and wrote."""

import csv
import math
import re
from bisect import bisect_left
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from itertools import chain
from pathlib import Path

from runner.core.errors import UserError
from runner.core.files import stamp_of_files, unicode_encoding

MOST_BYTES = 50 * 10**6
# A server wants these of a model's limit to spare.
_SPARE_TOKENS = 2
# By the letters of their names. A number's unit must be in its name: traces in use have both.
_SECONDS_IN = {"seconds": 1.0, "times": 1.0, "timestamps": 1.0, "timems": 0.001, "timestampms": 0.001}
_TIME = ("timestamp", "time", *_SECONDS_IN)
_PROMPT = ("contexttokens", "prompttokens", "inputtokens", "inputlength", "requesttokens")
_NEW = ("generatedtokens", "outputtokens", "completiontokens", "outputlength", "responsetokens", "newtokens")


@dataclass(frozen=True)
class Trace:
    name: str
    times: list[float]  # Seconds from its first request, in order.
    lengths: list[tuple[int, int]]  # The tokens of each prompt, and the new ones.

    def require_span(self, seconds: float) -> None:
        if self.times[-1] < seconds:
            raise UserError(
                f"the trace {self.name} spans {self.times[-1]:.3g} s, and the run would replay {seconds:.3g} s of it; "
                "lower timing.seconds or serving.trace_speed"
            )

    def between(self, start_s: float, end_s: float) -> range:
        return range(bisect_left(self.times, start_s), bisect_left(self.times, end_s))

    def longest(self, seconds: float, limit: int | None) -> int:
        return max(sum(fitted(*self.lengths[place], limit)) for place in self.between(0, seconds))


def fitted(prompt: int, new_tokens: int, limit: int | None) -> tuple[int, int]:
    """Within the model's limit. The new tokens keep up to half of it."""
    if not limit or prompt + new_tokens <= (room := limit - _SPARE_TOKENS):
        return prompt, new_tokens
    new_tokens = min(new_tokens, max(room // 2, room - prompt))
    return room - new_tokens, new_tokens


def read_trace(path: str) -> Trace:
    return _read(Path(path), stamp_of_files([Path(path)]))


@lru_cache(maxsize=4)
def _read(path: Path, _stamp: str) -> Trace:
    if not path.is_file() or path.stat().st_size > MOST_BYTES:
        raise UserError(f"the trace {path} is no file, or has over {MOST_BYTES // 10**6} MB; name a part of it as CSV")
    content = path.read_bytes()
    lines = content.decode(unicode_encoding(content[:4]), errors="replace").lstrip("\ufeff").splitlines()
    header = next((line for line in lines if re.search(r"\w", line) and not line.startswith("sep=")), "")
    reader = csv.reader(
        chain([header], lines[lines.index(header) + 1 :] if header else []), delimiter=max(",;\t", key=header.count)
    )
    requests, skipped = [], lines.index(header) if header else 0
    try:
        names = [re.sub("[^a-z]", "", name.lower()) for name in next(reader)]
        places = [_place(names, known) for known in (_TIME, _PROMPT, _NEW)]
        for cells in (cells for cells in reader if "".join(cells).strip()):
            if len(cells) <= max(places) or "".join(cells[len(names) :]).strip():
                raise ValueError(f"it has {len(cells)} cells for {len(names)} columns; correct it")
            time, prompt, new = (cells[place].strip() for place in places)
            requests.append((_seconds(time, names[places[0]]), (_count(prompt), _count(new))))
    except (ValueError, csv.Error) as error:
        raise UserError(f"the trace {path}, line {skipped + reader.line_num}: {error}") from None
    if len(requests) < 2:
        raise UserError(f"the trace {path} has fewer than two requests; name another")
    if names[places[0]] not in _SECONDS_IN and all(time % 60 == 0 for time, _ in requests):
        raise UserError(f"the times in {path} have lost their seconds, as in a spreadsheet; use the original file")
    requests.sort(key=lambda request: request[0])
    return Trace(path.name, [time - requests[0][0] for time, _ in requests], [lengths for _, lengths in requests])


def _place(names: list[str], known: tuple[str, ...]) -> int:
    if len(found := [place for place, name in enumerate(names) if name in known]) != 1:
        raise ValueError("it needs one column each named `timestamp` or `seconds`, `prompt_tokens` and `output_tokens`")
    return found[0]


def _seconds(cell: str, column: str) -> float:
    if is_number := re.fullmatch(r"\d+([.,]\d*)?([eE][-+]?\d+)?", cell):
        if column not in _SECONDS_IN:
            raise ValueError("its time is a number of unknown unit; name that column `seconds` or `time_ms`")
        if math.isfinite(seconds := float(is_number[0].replace(",", ".")) * _SECONDS_IN[column]):
            return seconds
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        raise ValueError(f"`{cell[:40]}` is no time; write it as 2025-01-31 18:17:03.979, or in seconds") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _count(cell: str) -> int:
    """A request that wrote nothing still had its prompt read, which gives one token."""
    if not (whole := re.fullmatch(r"(\d{1,7})(\.00?)?", cell)):
        raise ValueError(f"`{cell[:40]}` is no number of tokens; write it in plain digits")
    return max(1, int(whole[1]))
