"""The libraries of each side. Where a requirements file differs, each gets an environment on top of ours."""

import re
import site
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from runner.core.cache import Cache
from runner.core.errors import UserError
from runner.core.files import digest_of_files, visible_files
from runner.core.paths import cache_root
from runner.core.progress import Progress
from runner.regression.checkout import Checkout

USUAL_FILE = "requirements.txt"
_OTHER_FILES = (
    "uv.lock",
    "poetry.lock",
    "pdm.lock",
    "Pipfile.lock",
    "pylock.toml",
    "environment.yml",
    "pyproject.toml",
)
_INCLUDE = re.compile(r"(-r|--requirement|-c|--constraint)[ =]*(\S+)")
# The project's own code is taken from each commit's files.
_NOT_A_LIBRARY = re.compile(r"(-e|--editable)[ =]*(\.|file:)|\.\.?(\[|/?$)")
_MAX_DEPTH = 8
Pins = list[tuple[bool, str]]  # Each line, and whether it is only a constraint.


def find_file(checkout: Checkout, spec: Path, given: Path | None) -> Path | None:
    """The one that is given, else the nearest above the spec that either side has."""
    if given:
        if not given.resolve().is_relative_to(checkout.root):
            raise UserError(f"--requirements {given} lies outside {checkout.root}, so no commit has it; name another")
        return given.resolve()
    files = (folder / USUAL_FILE for folder in spec.parents if folder.is_relative_to(checkout.root))
    return next((file for file in files if file.is_file() or checkout.then(file).is_file()), None)


def unread_changes(checkout: Checkout) -> list[str]:
    """The files that may pin libraries, and differ, but that are not read."""

    def content(file: Path) -> bytes | None:
        return file.read_bytes() if file.is_file() else None

    return [name for name in _OTHER_FILES if content(checkout.root / name) != content(checkout.tree / name)]


def pins_of(file: Path, *, constrains: bool = False, depth: int = 0) -> Iterator[tuple[bool, str]]:
    if depth > _MAX_DEPTH:
        raise UserError(f"{file} is included more than {_MAX_DEPTH} files deep; remove the circle of -r lines")
    if not (depth or file.exists()):
        return
    try:
        text = file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UserError(f"{file} cannot be read ({error}); save it as UTF-8") from None
    for written in text.replace("\\\n", " ").splitlines():
        line = " ".join(re.sub(r"(^|\s)#.*", "", written).split())
        if included := _INCLUDE.fullmatch(line):
            is_constraint = constrains or included[1] in ("-c", "--constraint")
            yield from pins_of(file.parent / included[2], constrains=is_constraint, depth=depth + 1)
        elif line and not _NOT_A_LIBRARY.match(line):
            yield constrains, line


def python_with(pins: Pins, folder: Path, whose: str, progress: Progress) -> Path:
    """It sees our libraries, so pip installs only what differs. Paths in `pins` start from `folder`."""

    def make(home: Path) -> dict[str, Any]:
        progress.note(f"installing the libraries of {whose}; this is done once")
        venv.create(home, symlinks=True)
        own = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
        (own / "evenbench.pth").write_text("".join(f"import site; site.addsitedir({each!r})\n" for each in shared))
        for name, constrains in (("required.txt", False), ("constraints.txt", True)):
            (home / name).write_text("".join(f"{line}\n" for kind, line in pins if kind == constrains))
        files = [f"--requirement={home}/required.txt", f"--constraint={home}/constraints.txt"]
        # Bytecode would name this folder, which is renamed.
        command = [f"{home}/bin/python", "-m", "pip", "install", "--quiet", "--no-compile", *files]
        if (done := subprocess.run(command, cwd=folder, capture_output=True, text=True)).returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise UserError(f"the libraries of {whose} cannot be installed ({cause}); correct its requirements")
        return {}

    shared = site.getsitepackages()
    # What pip left out was here already, so the entry holds only while our own libraries stay as they are.
    ours = sorted(each.name for folder in shared for each in Path(folder).glob("*.dist-info"))
    local = [digest_of_files(visible_files(folder / line)) for _, line in pins if (folder / line[:200]).exists()]
    key = {"pins": pins, "python": sys.executable, "ours": ours, "local": local}
    return Cache(cache_root()).get("environments", key, make).folder / "bin" / "python"
