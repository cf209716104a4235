"""Runs a folder's script on recorded inputs, and holds its answers against the recorded ones."""

import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from runner.core.errors import UserError
from runner.core.library_settings import NO_TELEMETRY

SCRIPT, EXAMPLES = "predict.py", "examples.jsonl"
# How far numbers may differ, as a share of their size. Rounding in int8 or 16 bits depends on the processor.
EXACT, ROUNDED = 1e-3, 5e-2


class ScriptError(UserError):
    """The script did not run to its end."""


def replay(folder: Path, python: str, inputs: Sequence[Any]) -> list[Any]:
    """What the script prints for each input."""
    done = subprocess.run(
        [python, SCRIPT],
        cwd=folder,
        input="".join(json.dumps(each) + "\n" for each in inputs),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env=os.environ | NO_TELEMETRY | {"PYTHONDONTWRITEBYTECODE": "1", "HF_HUB_OFFLINE": "1"},
    )
    lines = [line for line in done.stdout.splitlines() if line.startswith('{"answer"')]  # A model's code may print.
    if done.returncode or len(lines) != len(inputs):
        last = done.stderr.strip().rpartition("\n")[2][:400] or f"it ended with {done.returncode}"
        raise ScriptError(f"{SCRIPT} failed: {last}")
    return list(map(json.loads, lines))


def agrees(found: Any, expected: Any, tolerance: float) -> bool:
    """Whether `found` has all that `expected` has. Texts and whole numbers must be equal, and floats near."""
    if isinstance(expected, dict):
        return isinstance(found, dict) and all(
            agrees(found.get(key), each, tolerance) for key, each in expected.items()
        )
    if _holds_floats(expected):
        try:
            ours, theirs = np.array(found, float), np.array(expected, float)
        except (ValueError, TypeError):
            return False
        size = max(float(np.linalg.norm(theirs)), 1 if theirs.size == 1 else 0)  # A lone number may well be near zero.
        return ours.shape == theirs.shape and bool(np.linalg.norm(ours - theirs) <= tolerance * size)
    if isinstance(expected, list):
        alike = isinstance(found, list) and len(found) == len(expected)
        return alike and all(agrees(*pair, tolerance) for pair in zip(found, expected, strict=True))
    return bool(found == expected)


def difference(given: Any, found: Any, expected: Any) -> str:
    shown = [json.dumps(each, ensure_ascii=False) for each in (given, found, expected)]
    return "for {}, the answer is {}, and was {}".format(*(text[:100] + "..." * (len(text) > 100) for text in shown))


def _holds_floats(value: Any) -> bool:
    return _holds_floats(value[0]) if isinstance(value, list) and value else isinstance(value, float)
