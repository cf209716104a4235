"""Asks git about a repository. Nothing here writes to one."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from runner.core.errors import UserError

# Inside a git hook, these would have every folder taken for the top of the hook's repository.
_OF_A_HOOK = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def git(folder: Path, *arguments: str | Path, variables: Mapping[str, str] | None = None) -> str:
    """Its output. Raises UserError with git's own words."""
    command = ["git", "--no-optional-locks", "-C", folder, *arguments]
    environment = {name: value for name, value in os.environ.items() if name not in _OF_A_HOOK} | dict(variables or {})
    try:
        done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, env=environment)
    except FileNotFoundError:
        raise UserError("git is not installed; install it") from None
    if done.returncode:
        raise UserError(os.fsdecode(done.stderr).strip().partition("\n")[0].removeprefix("fatal: "))
    return os.fsdecode(done.stdout).removesuffix("\n")
