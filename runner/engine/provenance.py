"""Where a run comes from: the commit of its spec's repository, the machine, and the user's tags."""

import re
import socket
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from runner.core.errors import UserError
from runner.core.files import digest_of_value
from runner.core.git import git
from runner.core.paths import PACKAGE
from runner.results.report import Provenance

MAX_TAGS, MAX_TAG_LENGTH = 32, 200
_MACHINE_ID = Path("/etc/machine-id")  # With it, a guess at the name cannot be tested against the hash.


def provenance_of(specs: Iterable[Path] = (), tags: Mapping[str, str] | None = None) -> Provenance:
    """Without the file of a spec of the user's, the working folder stands for it. Two repositories give no commit."""
    states = {_state(spec) for spec in specs if not spec.resolve().is_relative_to(PACKAGE)} or {_state(None)}
    commit, dirty = states.pop() if len({commit for commit, _ in states}) == 1 else (None, None)
    dirty = dirty or any(other for _, other in states) if commit else None
    host = digest_of_value([socket.gethostname(), _MACHINE_ID.exists() and _MACHINE_ID.read_text()])[:12]
    return Provenance(commit=commit, dirty=dirty, host_id=host, tags=_checked(tags or {}))


def parse_tags(texts: Iterable[str]) -> dict[str, str]:
    """From `KEY=VALUE`."""
    tags: dict[str, str] = {}
    for key, equals, value in (text.partition("=") for text in texts):
        if not equals:
            raise UserError(f"--tag {key} has no value; write it as KEY=VALUE")
        if tags.setdefault(key, value) != value:
            raise UserError(f"--tag {key} is given twice; keep one")
    return tags


def _checked(tags: Mapping[str, str]) -> dict[str, str]:
    if len(tags) > MAX_TAGS:
        raise UserError(f"there are {len(tags)} tags, and the limit is {MAX_TAGS}; drop some")
    for key, value in tags.items():
        if not re.fullmatch(r"\w[\w.-]{0,63}", key):
            raise UserError(f"`{key}` cannot name a tag; use up to 64 letters, digits, dots and hyphens")
        if len(str(value)) > MAX_TAG_LENGTH or not str(value).isprintable():
            raise UserError(f"the tag {key} must be one line of at most {MAX_TAG_LENGTH} characters; shorten it")
    return {key: str(value) for key, value in tags.items()}


def _state(spec: Path | None) -> tuple[str | None, bool | None]:
    """Of untracked files only the spec makes a tree dirty, or else the results of the last run would."""
    with suppress(UserError, OSError):
        folder = spec.resolve().parent if spec else Path.cwd()
        changed = git(folder, "status", "--porcelain", "--untracked-files=no")
        is_new = spec and not git(folder, "--literal-pathspecs", "ls-files", "--", spec.resolve().name)
        return git(folder, "rev-parse", "--verify", "HEAD"), bool(changed or is_new)
    return None, None
