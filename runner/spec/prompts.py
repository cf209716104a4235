"""The keys of `[dataset]` that put a question to a language model: its template, its examples, its answer's pattern."""

import re
from string import Formatter
from typing import Annotated

from pydantic import AfterValidator, Field, StringConstraints

from runner.spec.fields import Integer, Location, Table, Text

# Elsewhere in a spec the space around a text is dropped. Here the model reads it.
Verbatim = Annotated[str, StringConstraints(strip_whitespace=False, min_length=1)]
_BRACES = "write a column as {name}, and a brace of the text as {{ or }}"


def template_parts(template: str) -> list[tuple[str, str | None]]:
    """Each stretch of plain text, and the column after it. A name is only ever a column's, never Python's."""
    try:
        parts = list(Formatter().parse(template))
    except ValueError as error:
        raise ValueError(f"has a brace without its partner; {_BRACES}") from error
    for _, name, style, conversion in parts:
        if name is not None and (not name.strip() or style or conversion):
            raise ValueError(f"has braces that hold no column's name; {_BRACES}")
    return [(text, name and name.strip()) for text, name, _, _ in parts]


def _template(text: str) -> str:
    template_parts(text)
    return text


def _pattern(text: str) -> str:
    if "\b" in text:
        raise ValueError("holds a `\\b` that TOML read as a backspace; write the pattern in single quotes")
    try:
        groups = re.compile(text).groups
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"is not a regular expression ({error}); correct it") from error
    if groups > 1:
        raise ValueError(f"has {groups} groups; keep the answer's, and write the others as (?:...)")
    return text


Template = Annotated[Verbatim, AfterValidator(_template)]
Pattern = Annotated[Verbatim, AfterValidator(_pattern)]


class Shots(Table):
    """Solved examples, which precede each question."""

    count: Integer = Field(ge=1, le=1000, description="How many. They are the first rows.")
    path: Location | None = Field(None, description="A Hub id, a folder or a file. Default: the dataset's.")
    split: Text | None = Field(None, description="The split. Default: `train`, `dev` or the only one.")
