"""An earlier commit's files, in a folder of ours. The user's working tree, index and refs are only read."""

import json
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from runner.core.cache import Cache
from runner.core.errors import UserError
from runner.core.git import git
from runner.core.paths import cache_root
from runner.core.user_code import is_installed

_SUBMODULE = "160000"  # Its mode in git's index.


@dataclass(frozen=True)
class Checkout:
    root: Path  # Of the working tree.
    commit: str
    tree: Path  # What stands for `root` at the commit.

    def then(self, path: Path) -> Path:
        """Where a path of the working tree lies at the commit. Any other is the same on both sides."""
        for form in (path, path.resolve()):  # A link from outside may lead into the working tree.
            if form.is_relative_to(self.root) and not path.is_relative_to(self.tree):
                return self.tree / form.relative_to(self.root)
        return path

    def now(self, path: Path) -> Path:
        return self.root / path.relative_to(self.tree) if path.is_relative_to(self.tree) else path

    def share(self, paths: Iterable[Path]) -> None:
        """Give the commit's side those of these paths of the working tree that it lacks."""
        for path in sorted(paths):
            link, real = self.then(path), path.resolve()
            if link.parent.resolve().is_relative_to(self.tree):  # The commit's own links may lead to the user's files.
                _link(link, self.then(real) if path.is_symlink() else path)

    def moved(self, value: Any, *, back: bool = False) -> Any:
        """JSON-like data with its paths moved to the commit, or `back`."""
        if isinstance(value, dict):
            return {key: self.moved(each, back=back) for key, each in value.items()}
        if isinstance(value, list):
            return [self.moved(each, back=back) for each in value]
        if (
            isinstance(value, str)
            and value.startswith("/")
            and (path := Path(value)) != (other := self.now(path) if back else self.then(path))
        ):
            return str(other)
        return value

    def import_folders(self) -> list[Path]:
        """The working tree's folders that Python imports from. The commit's side must have its own in their place."""
        folders = [Path(entry).resolve() for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
        folders += [Path(entry).resolve() for entry in sys.path[1:] if entry]
        for distribution in distributions():  # The project may be installed, as a copy or through a hook.
            source = json.loads(distribution.read_text("direct_url.json") or "{}")
            if "dir_info" in source:
                project = Path(url2pathname(urlsplit(source["url"]).path)).resolve()
                folders += [project / "src", project]
        own = (each for each in folders if each.is_relative_to(self.root) and each.is_dir() and not is_installed(each))
        return list(dict.fromkeys(own))


def check_out(spec: Path, ref: str) -> Checkout:
    """The repository that holds `spec`, at `ref`."""
    try:
        root = Path(git(spec.parent, "rev-parse", "--show-toplevel")).resolve()
    except UserError as error:
        raise UserError(f"--against needs a spec in a git repository, and {spec} is in none ({error})") from None
    try:
        commit = git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    except UserError:
        raise UserError(f"{root} has no commit `{ref}`; correct it, or in a shallow clone, `git fetch` it") from None
    inside = Path("tree", root.relative_to(root.anchor))

    def make(folder: Path) -> dict[str, Any]:
        with TemporaryDirectory() as scratch:
            return {"repositories": _write(root, commit, folder / inside, Path(scratch, "index"))}

    # Kept, so that `explain` finds the commit's model. A submodule that is fetched later makes it another.
    fetched = sorted(
        str(each.parent) for each in Path(git(root, "rev-parse", "--absolute-git-dir")).glob("modules/**/HEAD")
    )
    key = {"root": str(root), "commit": commit, "submodules": fetched}
    entry = Cache(cache_root()).get("commits", key, make)
    checkout = Checkout(root, commit, entry.folder / inside)
    for folder in entry.details["repositories"]:  # Weights and data that git ignores belong to no commit.
        ignored = git(Path(folder), "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        checkout.share(Path(folder, name) for name in ignored.split("\0") if name and "__pycache__" not in name)
    if "../" in spec.read_text(errors="replace"):  # Such a path may lead out of the repository.
        for real, ours in zip(root.parents, checkout.tree.parents, strict=False):
            with suppress(OSError):
                for sibling in real.iterdir():
                    _link(ours / sibling.name, sibling)
    return checkout


def _write(root: Path, commit: str, tree: Path, index: Path) -> list[str]:
    """Through an index of our own: unlike `git archive`, that keeps files marked `export-ignore`.

    Returns the folders of the repository and its submodules.
    """
    own, repositories = {"GIT_INDEX_FILE": str(index)}, [str(root)]
    tree.mkdir(parents=True, exist_ok=True)
    try:
        git(root, "-c", "core.sparseCheckout=false", "read-tree", commit, variables=own)
        git(root, "checkout-index", "--all", f"--prefix={tree}/", variables=own)
    except UserError as error:
        raise UserError(f"{root} cannot be checked out at {commit[:10]} ({error}); fetch that commit") from None
    for entry in filter(None, git(root, "ls-files", "-z", "--stage", variables=own).split("\0")):
        facts, _, name = entry.partition("\t")
        if facts.startswith(_SUBMODULE) and (root / name / ".git").exists():
            repositories += _write(root / name, facts.split()[1], tree / name, index)
    return repositories


def _link(link: Path, target: Path) -> None:
    if not os.path.lexists(link):
        link.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):  # Another run may share the checkout.
            link.symlink_to(target)
