"""A commit's files, and its requirements."""

import pytest

from runner.core.errors import UserError
from runner.core.git import git
from runner.regression.checkout import check_out
from runner.regression.libraries import pins_of
from tests.support.repositories import commit


def test_a_checkout_has_the_commits_files_and_shares_what_git_ignores(tmp_path):
    root, inner = tmp_path / "above" / "root", tmp_path / "above" / "root" / "inner"
    commit(inner, {"code.py": "old"})
    files = {"spec.toml": 'path = "../data.csv"', "kept.txt": "old", ".gitattributes": "kept.txt export-ignore"}
    commit(root, files | {".gitignore": "*.bin\n", "weights/big.bin": "shared", "../data.csv": "outside"})
    commit(inner, {"code.py": "new"})
    commit(root, {"kept.txt": "new", "added.txt": ""})
    (folder := tmp_path / "ours").mkdir()
    checkout = check_out(root / "spec.toml", "HEAD~", folder)
    names = ("kept.txt", "inner/code.py", "weights/big.bin", "../data.csv")
    assert [(checkout.tree / name).read_text() for name in names] == ["old", "old", "shared", "outside"]
    assert not (checkout.tree / "added.txt").exists()
    assert not git(root, "status", "--porcelain")
    moved = checkout.moved({"model": f"{root}/net.py:build", "other": [f"{root}-2/net.py", "a/b"]})
    assert moved == {"model": f"{checkout.tree}/net.py:build", "other": [f"{root}-2/net.py", "a/b"]}


def test_requirements_are_read_with_what_they_include(tmp_path):
    (tmp_path / "limits.txt").write_text("b<2\n")
    (file := tmp_path / "requirements.txt").write_text(
        "\ufeff# Pins\r\n-c limits.txt\r\n.[gpu]\r\na==1 \\\r\n  --hash=x # Why\r\n"
    )
    assert list(pins_of(file)) == [(True, "b<2"), (False, "a==1 --hash=x")]
    file.write_text("-r requirements.txt")
    with pytest.raises(UserError, match="circle"):
        list(pins_of(file))
