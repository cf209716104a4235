"""Prose, paths and tables for a terminal or a pipe. No word is broken, and no line ends in a space."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from runner.results.wording import plain

# What is read or copied as one: a quoted command, an interval, a shape, or a figure with its unit.
_WORD = re.compile(r" *(?:`[^`]{1,120}`|(?<=[\dx]) (?:to|x|\+) (?=[-+\d])|(?<=\d) (?=(?:ms|s|[MG]B|points)\b)|[^ ])+")
_HANG = 2


def wrap(text: str, width: int, hang: int = _HANG) -> list[str]:
    """Later lines are indented by `hang` more than the first. A word that would fit on no line is not moved."""
    indent = " " * (len(text) - len(text.lstrip(" ")) + hang)
    lines = [""]
    for word in _WORD.findall(text):
        moved = indent + word.lstrip(" ")
        is_full = cell_len(lines[-1]) >= width
        if lines[-1] and cell_len(lines[-1] + word) > width and (is_full or cell_len(moved) <= width):
            lines.append(moved)
        else:
            lines[-1] += word
    return lines


def as_text(show: Callable[[Console], None]) -> str:
    """What `show` prints, without colour and 80 columns wide."""
    text = io.StringIO()
    show(Console(file=text, width=80, force_jupyter=False, color_system=None))
    return text.getvalue().strip("\n")


def say(console: Console, text: str, style: str = "", *, hang: int = _HANG) -> None:
    """Print a paragraph. It may hold a user's text, which is not read as markup."""
    for each in wrap(plain(text), console.width, hang):
        _print(console, Text(each, style))


def say_path(console: Console, label: str, path: Path | str) -> None:
    """The path stays whole, even if it has spaces, so that it can be copied."""
    *lines, last = wrap(plain(f"{label}:"), console.width)
    beside = plain(f"{last} {path}")
    below = " " * (len(label) - len(label.lstrip(" ")) + _HANG) + plain(str(path))
    for each in (*lines, *([last, below] if cell_len(below) <= console.width < cell_len(beside) else [beside])):
        console.print(Text(each), soft_wrap=True)


def line(text: str, style: str = "") -> Text:
    """A user's text for a cell: on one line, and not read as markup."""
    return Text(plain(text), style)


def print_table(console: Console, rows: Sequence[Sequence[Text]], *, ends_in_words: bool = False) -> None:
    """Names on the left and figures on the right. A name too long for the room that is left gets its own line.

    A cell may have several lines. A row of one cell is a title, and a row of none is blank.
    """
    cells = [[list(cell.split("\n")) for cell in row] for row in rows]
    full = [row for row in cells if len(row) > 1]
    columns = zip_longest(*(row[1:] for row in full), fillvalue=[Text()])
    widths = [max(each.cell_len for cell in column for each in cell) for column in columns]
    gap = 2 if sum(widths) + 2 * len(widths) <= console.width else 1
    room = console.width - sum(widths) - gap * len(widths)
    names = max((name.cell_len for row in full for name in row[0] if name.cell_len <= room), default=0)
    for row in cells:
        for name, *figures in _lines(row or [[Text()]], names):
            text = Text.assemble(name, " " * (names - name.cell_len))
            for index, (figure, width) in enumerate(zip(figures, widths, strict=False), 1):
                is_words = ends_in_words and index == len(widths)
                text += Text.assemble(" " * (gap + (0 if is_words else width - figure.cell_len)), figure)
            _print(console, text)


def _lines(row: list[list[Text]], room: int) -> Iterator[Sequence[Text]]:
    """A row's lines. Those of its name that are wider than `room` go above its figures, or below them."""
    name, *figures = row
    fitting = next((index for index, each in enumerate(name) if each.cell_len > room), len(name))
    alone = [[each] for each in name[fitting:]]
    beside = list(zip_longest(name[:fitting], *figures, fillvalue=Text()))
    yield from [*beside, *alone] if fitting else [*alone, *beside]


def _print(console: Console, text: Text) -> None:
    text.rstrip()
    console.print(text, soft_wrap=True)
