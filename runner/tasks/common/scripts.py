"""Gathers the files of a task's script, which `runner export` ships."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from runner.contracts.assignment import Model
from runner.contracts.shipped import Shipped
from runner.contracts.task import TOKENIZER
from runner.core.errors import UserError

EXAMPLE_FILES = "examples"  # The folder of the images, clips and arrays that recorded examples name.
SAMPLE_TEXTS: Sequence[Mapping[str, Any]] = (
    {"text": "The train left on time, and the seats were clean."},
    {"text": "Nobody answered the phone."},
)


def script_beside(module_file: str) -> dict[str, Path]:
    return {"predict.py": Path(module_file).with_name("shipped.py")}


def text_script(model: Model, encoded: Path, files: dict[str, Path], settings: dict[str, Any], usage: str) -> Shipped:
    """For a script that imports `tokens`."""
    if not (encoded / TOKENIZER).is_file():
        raise UserError(f"{model.name} has only a Python tokenizer; for a script, save it with a tokenizer.json")
    return Shipped(
        files | {"tokens.py": Path(__file__).with_name("shipped_tokens.py")},
        settings={"input_names": model.input_names} | settings,
        requirements=("tokenizers",),
        usage=usage,
    )


def picked(table: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: table[key] for key in keys if key in table}
