"""Finds and runs an engine's own programs, in the environment that its image or its user gave it."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from runner.core.errors import UserError
from runner.core.library_settings import SAFE_TO_FORK

_OURS = (
    "/evenbench/"  # In an image, where the worker's Python and source lie. The engine must not take them for its own.
)
# llama.cpp's images keep the programs and their libraries here, and on no search path.
_APP = Path("/app")
_QUIET = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "PYTHONUNBUFFERED": "1"}
_TAIL_LINES, _TAIL_CHARACTERS = 8, 1200


def environment(given: Mapping[str, str]) -> dict[str, str]:
    """`LLAMA_ARG_*` stand for flags, so only those of the spec may count."""
    found = {
        name: value
        for name, value in os.environ.items()
        if not (name in SAFE_TO_FORK or name.startswith(("LLAMA_ARG_", "LLAMA_API_KEY", "VLLM_API_KEY")))
    }
    app = [str(_APP)] if (_APP / "llama-server").is_file() else []
    for name, more in (("PATH", app), ("LD_LIBRARY_PATH", app), ("PYTHONPATH", []), ("VIRTUAL_ENV", [])):
        if kept := [each for each in found.pop(name, "").split(":") if each and not each.startswith(_OURS)] + more:
            found[name] = ":".join(kept)
    return found | _QUIET | dict(given)


def find(name: str, variables: Mapping[str, str], fix: str) -> str:
    if not (path := shutil.which(name, path=variables.get("PATH"))):
        raise UserError(f"there is no program {name} where the worker runs; {fix}")
    return path


def run(command: Sequence[str | Path], variables: Mapping[str, str], fix: str) -> str:
    """Returns what it printed."""
    done = subprocess.run(
        command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    if done.returncode:
        print(done.stdout)
        raise UserError(f"{Path(command[0]).name} failed; {fix}. Its log ends:\n{tail(done.stdout)}")
    return done.stdout


def tail(log: str) -> str:
    return "\n".join([line.rstrip() for line in log.splitlines() if line.strip()][-_TAIL_LINES:])[-_TAIL_CHARACTERS:]
