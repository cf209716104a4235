"""Reads CSV and TSV files as people save them. Every cell stays text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

from runner.errors import UserError
from runner.worker.data.table import Reading, Row, Table, fold
from runner.worker.data.text import MAX_LINE_CHARACTERS, TextFile, is_fence

_SEPARATORS = "\t;|,"  # Of two that fit, the earlier is less likely to be there by chance, as a decimal comma is.
_SAMPLE_ROWS = 200
_TITLE_ROWS = 20  # The header is looked for among so many rows that are not blank.
_NOT_A_NAME = re.compile(r"[-+]?[\d.,]+|.*[.!?]|(\S+\s+){4,}.*", re.DOTALL)

csv.field_size_limit(MAX_LINE_CHARACTERS)


@dataclass(frozen=True)
class _Dialect:
    file: TextFile
    separator: str
    quotes: Literal["strict", "loose", "none"] = "loose"

    def records(self) -> Iterator[tuple[int, list[str]]]:
        """Those that are not blank, each with the line where it starts."""
        reader = csv.reader(
            self.file.lines(),
            delimiter=self.separator,
            quoting=csv.QUOTE_NONE if self.quotes == "none" else csv.QUOTE_MINIMAL,
            strict=self.quotes == "strict",
            skipinitialspace=True,
        )
        line = 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)) and not (len(cells) == 1 and is_fence(cells[0])):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise UserError(
                f"{self.file.path}, line {line}: a quote is stray or never closed ({error}); "
                "put the text in quotes, and double each quote inside it"
            ) from error

    def sample(self) -> list[list[str]]:
        return [cells for _, cells in islice(self.records(), _SAMPLE_ROWS)]


def read_delimited(file: TextFile, reading: Reading, *, or_lines: bool = False) -> Table:
    """With `or_lines`, a file that has neither tabs nor a known header is one text to a line."""
    dialect = max((_Dialect(file, separator) for separator in _SEPARATORS), key=lambda one: _fit(one, reading))
    if dialect.separator == "\t" and _has_plain_tabs(dialect):
        dialect = replace(dialect, quotes="none")
    if not (sample := dialect.sample()):
        raise UserError(f"{file.path} is empty; give a file with rows")
    start, named = _find_start(sample, reading)
    width = _usual_width(sample[start:]) if not named else len(sample[start])
    is_table = (dialect.separator == "\t" and width > 1) or (named and _known_names(sample[start], reading))
    if or_lines and not is_table:
        return read_lines(file)
    if width == 1 and any(len(cells) > 1 for cells in _Dialect(file, ",").sample()):
        dialect = replace(dialect, quotes="loose" if _wholly_quoted(file) else "none")
    header = sample[start] if named else None
    columns = _column_names(header or [""] * width)
    dialect = _with_sound_quotes(dialect, start, width)
    return Table(file.path.name, columns, lambda: _rows(dialect, start, header, columns), named=named)


def read_lines(file: TextFile) -> Table:
    def rows() -> Iterator[Row]:
        return ({"text": line.removesuffix("\n")} for line in file.lines())

    return Table(file.path.name, ["text"], rows, facts={"format": "lines"})


def _fit(dialect: _Dialect, reading: Reading) -> tuple[int, float]:
    """A separator is better if it reveals a header, and then if it cuts all rows alike."""
    sample = dialect.sample()
    if not sample:
        return 0, 0
    known = max(_known_names(cells, reading) for cells in sample[:_TITLE_ROWS])
    width = _usual_width(sample)
    # The tab comes first, so a file of one column takes it, and keeps its commas.
    return known, round(sum(len(cells) == width for cells in sample) / len(sample), 1) if width > 1 else 0.6


def _has_plain_tabs(dialect: _Dialect) -> bool:
    """Many TSV files quote nothing. Read as quoted, one that starts a text with a quote would swallow rows."""
    plain = replace(dialect, quotes="none")
    width = _usual_width(plain.sample() or [[]])
    rows = sum(len(cells) == width for _, cells in plain.records())
    return width > 1 and rows > sum(len(cells) == width for _, cells in dialect.records())


def _wholly_quoted(file: TextFile) -> bool:
    return any(line.startswith('"') and line.rstrip().endswith('"') for line in islice(file.lines(), _SAMPLE_ROWS))


def _with_sound_quotes(dialect: _Dialect, start: int, width: int) -> _Dialect:
    """The strictest reading that the whole file passes."""
    if dialect.quotes == "none":
        return dialect
    try:
        strict = replace(dialect, quotes="strict")
        for _ in strict.records():
            pass
    except UserError:
        # Spaces after a closing quote, or quotes that are part of the text, do no harm if no row runs into another.
        for quotes in ("loose",) if _spaces_follow_quotes(dialect) else ("none",):
            other = replace(dialect, quotes=quotes)
            with suppress(UserError):
                if all(len(cells) == width for _, cells in islice(other.records(), start, None)):
                    return other
        raise
    return strict


def _spaces_follow_quotes(dialect: _Dialect) -> bool:
    padded = re.compile(f'"[ \xa0]+({re.escape(dialect.separator)}|$)')
    lines = (padded.sub(r'"\1', line) for line in dialect.file.lines())
    try:
        return all(True for _ in csv.reader(lines, delimiter=dialect.separator, strict=True, skipinitialspace=True))
    except csv.Error:
        return False


def _usual_width(sample: list[list[str]]) -> int:
    counts = Counter(map(len, sample))
    return max(counts, key=lambda width: (counts[width], width))


def _known_names(cells: list[str], reading: Reading) -> int:
    names = {fold(cell) for cell in cells if len(cell) < 100}
    return len({name for name in names & reading.expected if not name.isdigit()})


def _find_start(sample: list[list[str]], reading: Reading) -> tuple[int, bool]:
    """The first row below any title, and whether it is a header."""
    stated = reading.dataset.header
    known = [_known_names(cells, reading) if _could_be_header(cells, []) else 0 for cells in sample[:_TITLE_ROWS]]
    if max(known) and stated is not False:
        return max(range(len(known)), key=lambda index: (known[index], _filled(sample[index]), -index)), True
    width, filled = _usual_width(sample), min(2, max(map(_filled, sample)))
    start = next((index for index, cells in enumerate(sample) if len(cells) >= width and _filled(cells) >= filled), 0)
    return start, _could_be_header(sample[start], sample[start + 1 :]) if stated is None else stated


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _could_be_header(cells: list[str], below: list[list[str]]) -> bool:
    """Names are not numbers or sentences, and do not come again in their column as labels do."""
    names = {index: cell.strip() for index, cell in enumerate(cells) if cell.strip()}
    if not below:  # With a known name among them, the others may be anything but all data.
        return sum(bool(_NOT_A_NAME.fullmatch(name[:200])) for name in names.values()) < len(names) / 2
    repeated = any(fold(row[index]) == fold(names[index]) for row in below for index in names if index < len(row))
    return not repeated and not any(_NOT_A_NAME.fullmatch(name[:200]) for name in names.values())


def _column_names(header: list[str]) -> list[str]:
    """A column with no name goes by its number. Where names repeat, each gets its number too."""
    counts = Counter(map(fold, header))
    return [
        str(number) if not fold(cell) else cell.strip() if counts[fold(cell)] == 1 else f"{cell.strip()} ({number})"
        for number, cell in enumerate(header, 1)
    ]


def _rows(dialect: _Dialect, start: int, header: list[str] | None, columns: list[str]) -> Iterator[Row]:
    for line, cells in islice(dialect.records(), start, None):
        if cells == header:  # Files that were joined repeat it.
            continue
        if _filled(cells[len(columns) :]):
            raise UserError(
                f"{dialect.file.path}, line {line}: {len(cells)} cells where {len(columns)} are expected; "
                f"put any text that holds {dialect.separator!r} in quotes"
            )
        yield dict(zip(columns, cells + [""] * len(columns), strict=False))
