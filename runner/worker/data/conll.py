"""Reads CoNLL columns: a word to a line, and a blank line after each sentence."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

from runner.errors import UserError
from runner.worker.data.table import Reading, Row, Table, fold
from runner.worker.data.text import TextFile

_TAG = re.compile(r"O|[BIESLU][-_]\S+", re.IGNORECASE)
_SAMPLE_LINES = 1000


def is_conll(file: TextFile) -> bool:
    """Whether a line is one word and its tag, and not a whole sentence and its tags."""
    lines = list(filter(None, islice(_records(file), _SAMPLE_LINES)))
    return sum(" " not in cells[0] and not set(cells[-1]) & set(" ]") for cells in lines) > len(lines) * 0.7


def read_conll(file: TextFile, reading: Reading) -> Table:
    """The first column is `tokens` and the last is `tags`. Those between go by their number."""
    sample = [cells for cells in islice(_records(file), _SAMPLE_LINES) if cells and not _is_marker(cells)]
    if not sample:
        raise UserError(f"{file.path} is empty; give a file with rows")
    width = Counter(map(len, reversed(sample))).most_common(1)[0][0]
    words = [cells for cells in sample if len(cells) == width]
    firsts = [cells[0] for cells in words if not cells[0].startswith("#")]
    numbered = width > 2 and sum(map(str.isdigit, firsts)) > len(firsts) * 0.9
    tagged = sum(bool(_TAG.fullmatch(cells[-1])) for cells in words) > len(words) / 2
    columns = [str(number) for number in range(1, width + 1)]
    columns[-1] = "tags"
    columns[numbered] = "tokens"

    def is_word(cells: list[str]) -> bool:
        if tagged:
            return len(cells) == width and bool(_TAG.fullmatch(cells[-1]))
        return len(cells) == width and not (width > 1 and {fold(cells[numbered]), fold(cells[-1])} <= reading.expected)

    def rows() -> Iterator[Row]:
        sentence: list[list[str]] = []
        begun = False  # Above the first word there may be a title or a header.
        for number, cells in enumerate(chain(_records(file), [[]]), 1):
            if not cells or _is_marker(cells):
                if sentence:
                    yield dict(zip(columns, map(list, zip(*sentence, strict=True)), strict=True))
                sentence = []
            elif is_word(cells) or (begun and len(cells) == width and not cells[0].startswith("#")):
                sentence.append(cells)
                begun = True
            elif begun and not cells[0].startswith("#"):
                raise UserError(
                    f"{file.path}, line {number}: {len(cells)} columns where {width} are expected; "
                    "give each word a line with its tag"
                )

    return Table(file.path.name, columns, rows)


def _records(file: TextFile) -> Iterator[list[str]]:
    """The cells of each line; none for a blank one."""
    start = "".join(islice(file.lines(), _SAMPLE_LINES))
    separator = max(",;\t", key=start.count) if ".csv" in file.path.name.lower() else None
    for line in file.lines():
        if separator:
            cells = next(csv.reader([line], delimiter=separator))
        else:
            cells = line.split("\t") if "\t" in line.strip() else line.split()
        yield (
            [cell.strip() for cell in cells] if separator and any(cells) else list(filter(None, map(str.strip, cells)))
        )


def _is_marker(cells: list[str]) -> bool:
    return cells[0].upper() == "-DOCSTART-"
