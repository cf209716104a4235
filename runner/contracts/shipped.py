"""What a task or a backend adds to a folder that `runner export` writes."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Shipped:
    """A task's files include `predict.py`. A backend's include `runtime.py`, which that imports, or else a command."""

    files: dict[str, Path] = field(default_factory=dict)  # By their names in the folder.
    texts: dict[str, str] = field(default_factory=dict)  # The content of further files.
    settings: dict[str, Any] = field(default_factory=dict)  # For `settings.json`, which the scripts read.
    requirements: tuple[str, ...] = ()  # The distributions that they import.
    usage: str = ""  # For the card: a task's input and answer, or what a backend's script leaves out.
