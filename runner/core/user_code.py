"""A user's own Python code, which has no version to go by: what it imports, and running it as it is written today."""

import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType
from typing import Any

from runner.core.errors import UserError
from runner.core.files import visible_files

_IMPORT = re.compile(rb"\bfrom[ \t]+(\w+)[\w.]*[ \t]+import\b|\bimport[ \t]+([\w., \t]+)")
_OURS_AND_PYTHONS = (Path(__file__).parents[1], Path(sysconfig.get_path("stdlib")))
# As it was before any of the user's code ran, so that code which adds to it does not seem to have changed.
_PYTHONS_PATH = [Path(folder).absolute() for folder in sys.path if folder]
_usual_get_code = SourceFileLoader.get_code


def imported_by(files: Iterable[Path], root: Path) -> list[Path]:
    """The user's modules that these files import, directly or in turn, from beside `root` or from Python's path."""
    unread = [file for file in files if file.suffix == ".py"]
    folders = [folder for folder in (root.parent, *_PYTHONS_PATH) if not is_installed(folder)]
    seen, helpers = {*sys.stdlib_module_names, "runner"}, []
    while unread:
        for name in set(imported_names(unread.pop())) - seen:
            seen.add(name)
            found = [file for folder in folders for file in _sources(folder / name)]
            helpers += found
            unread += found
    return helpers


def split_function(location: str) -> tuple[Path, str] | None:
    """The two parts of `file.py:name`."""
    found = re.fullmatch(r"(.+\.py):([^\W\d]\w*)", location)
    return (Path(found[1]), found[2]) if found else None


def top_of(file: Path) -> Path:
    """The outermost package that a file belongs to, or else the file. Imports start in the folder that holds it."""
    return top_of(file.parent) if file.with_name("__init__.py").is_file() else file


def code_files(file: Path) -> list[Path]:
    """The file, its package, and the user's modules that those import."""
    own = [each for each in visible_files(top_of(file)) if each.suffix == ".py"]
    return list(dict.fromkeys([*own, *imported_by(own, top_of(file))]))


def import_name(file: Path, name: str) -> Any:
    """What a user's file calls `name`. Call it inside `blaming`."""
    ignore_bytecode()
    if str(root := top_of(file).parent) not in sys.path:
        sys.path.insert(0, str(root))
    if root != file.parent:
        module = import_module(".".join(file.relative_to(root).with_suffix("").parts))
    else:  # By its path, as a library may have its name.
        spec = spec_from_file_location(file.stem, file)
        assert spec and spec.loader
        module = sys.modules[file.stem] = module_from_spec(spec)
        spec.loader.exec_module(module)
    if not hasattr(module, name):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise UserError(f"{file.name} has no `{name}`; name one of: {', '.join(own) or '(it defines nothing)'}")
    return getattr(module, name)


@contextmanager
def blaming(what: str, fix: str, where: Callable[[BaseException], list[str]] = lambda _: []) -> Iterator[None]:
    """Turns a fault in a user's code into a UserError that names their line. `where` finds one that is in no frame."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        if isinstance(error, SyntaxError):
            frames.append(traceback.FrameSummary(error.filename or "", error.lineno, ""))
        line = "".join(f"{each}: " for each in (users_lines(frames) or where(error))[-1:])
        cause = str(error).strip().partition("\n")[0].rstrip(".")[:400]
        raise UserError(f"{what} ({line}{type(error).__name__}: {cause}); {fix}") from error


def users_lines(frames: Iterable[traceback.FrameSummary]) -> list[str]:
    """Such as `models.py, line 12`, for the frames that are in no library, the innermost last."""
    files = ((Path(frame.filename), frame.lineno) for frame in frames)
    return [f"{file.name}, line {line}" for file, line in files if file.suffix == ".py" and not is_installed(file)]


def ignore_bytecode() -> None:
    """From now on, compile the user's modules from their source.

    Python trusts a `__pycache__` if the source's size and second of writing match, which a quick edit leaves alone.
    """
    SourceFileLoader.get_code = _get_code  # type: ignore[method-assign,assignment]


@contextmanager
def bytecode_ignored() -> Iterator[None]:
    """The same for a while only, as the host may be a user's program."""
    before = SourceFileLoader.get_code
    ignore_bytecode()
    try:
        yield
    finally:
        SourceFileLoader.get_code = before  # type: ignore[method-assign]


def _get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
    if is_installed(Path(loader.path)):
        return _usual_get_code(loader, name)
    return loader.source_to_code(loader.get_data(loader.path), loader.path)


def is_installed(path: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or any(
        map(path.is_relative_to, _OURS_AND_PYTHONS)
    )


def _sources(module: Path) -> list[Path]:
    """Those of a module or a package. A folder with no source at its top only happens to have that name."""
    place = module if any(module.glob("*.py")) else module.with_suffix(".py")
    return [] if is_installed(place) else [file for file in visible_files(place) if file.suffix == ".py"]


def imported_names(source: Path) -> Iterator[str]:
    """Top-level names. It does not parse, as a file with a syntax error must still get a digest."""
    with suppress(FileNotFoundError):
        for package, modules in _IMPORT.findall(source.read_bytes()):
            yield from (name.decode() for name in re.findall(rb"(?:^|,)[ \t]*(\w+)", package or modules))
