"""An earlier commit's files, in a folder of ours. The user's working tree, index and refs are only read."""

import json
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from runner.core.errors import UserError
from runner.core.git import git
from runner.core.user_code import is_installed

_SUBMODULE = "160000"  # Its mode in git's index.


@dataclass(frozen=True)
class Checkout:
    root: Path  # Of the working tree.
    commit: str
    tree: Path  # What stands for `root` at the commit.

    def then(self, path: Path) -> Path:
        """Where a path of the working tree lies at the commit. Any other is the same on both sides."""
        is_inside = path.is_relative_to(self.root) and not path.is_relative_to(self.tree)
        return self.tree / path.relative_to(self.root) if is_inside else path

    def now(self, path: Path) -> Path:
        return self.root / path.relative_to(self.tree) if path.is_relative_to(self.tree) else path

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
        for distribution in distributions():  # An editable install may be found by a hook, and not through the path.
            source = json.loads(distribution.read_text("direct_url.json") or "{}")
            if source.get("dir_info", {}).get("editable"):
                project = Path(url2pathname(urlsplit(source["url"]).path)).resolve()
                folders += [project / "src", project]
        own = (each for each in folders if each.is_relative_to(self.root) and each.is_dir() and not is_installed(each))
        return list(dict.fromkeys(own))


def check_out(spec: Path, ref: str, folder: Path) -> Checkout:
    """The repository that holds `spec`, at `ref`, within the empty `folder`."""
    try:
        root = Path(git(spec.parent, "rev-parse", "--show-toplevel")).resolve()
    except UserError as error:
        raise UserError(f"--against needs a spec in a git repository, and {spec} is in none ({error})") from None
    try:
        commit = git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    except UserError:
        raise UserError(f"{root} has no commit `{ref}`; correct it, or in a shallow clone, `git fetch` it") from None
    tree = folder / "tree" / root.relative_to(root.anchor)
    _write(root, commit, tree, folder / "index")
    if "../" in spec.read_text(errors="replace"):  # Such a path may lead out of the repository.
        for real, ours in zip(root.parents, tree.parents, strict=False):
            with suppress(OSError):
                _link(real, ours, [entry.name for entry in real.iterdir()])
    return Checkout(root, commit, tree)


def _write(root: Path, commit: str, tree: Path, index: Path) -> None:
    """Through an index of our own. Unlike `git archive`, that keeps files marked `export-ignore`."""
    own = {"GIT_INDEX_FILE": str(index)}
    tree.mkdir(parents=True, exist_ok=True)
    try:
        git(root, "-c", "core.sparseCheckout=false", "read-tree", commit, variables=own)
        git(root, "checkout-index", "--all", f"--prefix={tree}/", variables=own)
    except UserError as error:
        raise UserError(f"{root} cannot be checked out at {commit[:10]} ({error}); fetch that commit") from None
    for entry in filter(None, git(root, "ls-files", "-z", "--stage", variables=own).split("\0")):
        facts, _, name = entry.partition("\t")
        if facts.startswith(_SUBMODULE) and (root / name / ".git").exists():
            _write(root / name, facts.split()[1], tree / name, index)
    # Weights and data that git ignores belong to no commit, so both sides share them.
    ignored = git(root, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    _link(root, tree, [name for name in ignored.split("\0") if name and "__pycache__" not in name])


def _link(source: Path, target: Path, names: list[str]) -> None:
    """Those of `names` that `target` lacks."""
    for name in sorted(names, key=len):
        if not os.path.lexists(link := target / name):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(source / name)
