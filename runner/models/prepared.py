"""A model folder that we wrote into the cache, and that transformers cannot load alone. A marker says what it holds."""

import json
from pathlib import Path
from typing import Any

from runner.models.snapshots import read_settings

MARKER = "evenbench-model.json"
MODEL = "model"  # Within a cache entry, so that the entry's manifest is not shipped with it.
STATE, PROGRAM, CODE, ADAPTER = "weights.pt", "model.pt2", "code", "adapter"


def mark(folder: Path, **facts: Any) -> None:
    (folder / MARKER).write_text(json.dumps(facts, indent=2) + "\n")


def marker_of(folder: str | Path) -> dict[str, Any]:
    """Empty for any other folder."""
    return read_settings(Path(folder, MARKER))
