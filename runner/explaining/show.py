"""An explanation on the terminal, and as a page with a chart."""

from pathlib import Path

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup
from rich.console import Console

from runner.core.files import write_atomically
from runner.explaining.account import gap_cells, gap_title
from runner.explaining.explain import Explanation
from runner.results.render.html import STYLE
from runner.results.render.layout import line, print_table, say, say_path
from runner.results.rows import group_by

_LAYERS_ON_TERMINAL, _KINDS_NAMED = 8, 3


def print_explanation(console: Console, found: Explanation) -> None:
    def table(cells: list[list[str]], *, ends_in_words: bool = True) -> None:
        headings, *rows = cells
        texts = [[line(cell, "bold") for cell in headings], *(list(map(line, row)) for row in rows)]
        print_table(console, texts, ends_in_words=ends_in_words)

    for shape, (baseline, *others) in group_by(found.accounts, lambda each: each.shape).items():
        for account in (baseline, *others):
            console.print()
            say(console, f"{account.experiment} at {shape}", "bold")
            table(account.layer_cells(_LAYERS_ON_TERMINAL))
            say(console, " ".join([account.coverage, *account.remarks]))
            say_path(console, "Trace for Perfetto", account.trace)
        for other in others:
            console.print()
            say(console, gap_title(baseline, other), "bold")
            cells = gap_cells(baseline, other)
            table([row[:-1] for row in cells], ends_in_words=False)
            for kind, *_, operators in [row for row in cells[1:] if row[-1]][:_KINDS_NAMED]:
                say(console, f"{kind.capitalize()}: mostly {operators}.")


def write_page(found: Explanation) -> Path:
    template = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    ).from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    sums = [pair for account in found.accounts for pair in account.by_kind().items()]
    text = template.render(
        found=found,
        shapes=group_by(found.accounts, lambda each: each.shape),
        kinds=list(dict.fromkeys(kind for kind, _ in sorted(sums, key=lambda pair: -pair[1]))),
        gap_title=gap_title,
        gap_cells=gap_cells,
        style=Markup(STYLE.read_text(encoding="utf-8")),
    )
    write_atomically(page := found.folder / "explain.html", text)
    return page
