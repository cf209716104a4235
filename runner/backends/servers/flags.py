"""Turns a table of options into the flags of a command."""

import json
from collections.abc import Iterator, Mapping
from typing import Any


def flag_name(key: str) -> str:
    """A key that starts with a hyphen is taken as it is."""
    return key if key.startswith("-") else "--" + key.replace("_", "-")


def flags(options: Mapping[str, Any]) -> Iterator[str]:
    """A list gives several values, and a table gives JSON, as vLLM takes them."""
    for key, value in options.items():
        if isinstance(value, bool):
            yield flag_name(key) if value else "--no-" + flag_name(key).lstrip("-")
        elif value is not None:
            yield flag_name(key)
            for item in value if isinstance(value, list) else [value]:
                yield item if isinstance(item, str) else json.dumps(item)
