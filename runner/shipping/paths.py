"""Keeps the paths of this machine out of a folder that is to be shared."""

import os
import re
from typing import Any

_PATH = re.compile(r"(?<![\w./:~-])/[^\s\"'`,;()]+/[^\s\"'`,;()]*")


def without_paths(value: Any) -> Any:
    """JSON-like data, or a text, with only the last part of each path. Nodes have names such as `/layer/MatMul`."""
    if isinstance(value, dict):
        return {key: without_paths(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(without_paths, value))
    if not isinstance(value, str):
        return value
    if _is_path(value) and os.path.exists(os.path.dirname(value)):  # noqa: PTH110, PTH120 - it may hold spaces
        return _last_part(value)
    return _PATH.sub(lambda found: _last_part(found[0]) if _is_path(found[0]) else found[0], value)


def _is_path(text: str) -> bool:
    parts = text.split("/")
    return len(parts) > 2 and not parts[0] and bool(parts[1]) and os.path.isdir(f"/{parts[1]}")  # noqa: PTH112 - it never raises


def _last_part(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]
