"""Asks git about a repository. Nothing here writes to one."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from runner.core.errors import UserError


def git(folder: Path, *arguments: str | Path, variables: Mapping[str, str] | None = None) -> str:
    """Its output. Raises UserError with git's own words."""
    command = ["git", "--no-optional-locks", "-C", folder, *arguments]
    try:
        done = subprocess.run(
            command, capture_output=True, stdin=subprocess.DEVNULL, env={**os.environ, **(variables or {})}
        )
    except FileNotFoundError:
        raise UserError("git is not installed; install it") from None
    if done.returncode:
        raise UserError(os.fsdecode(done.stderr).strip().partition("\n")[0].removeprefix("fatal: "))
    return os.fsdecode(done.stdout).removesuffix("\n")
