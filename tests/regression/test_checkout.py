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
    checkout = check_out(root / "spec.toml", "HEAD~")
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


def test_links_lead_to_the_commits_files_and_nothing_is_written_through_one(tmp_path, monkeypatch):
    root = tmp_path / "root"
    (root / "store").mkdir(parents=True)
    (root / "data").symlink_to(root / "store")
    commit(root, {"spec.toml": "", "models/v.onnx": "old", ".gitignore": "/model.onnx\n*.npz\n"})
    (root / "data").unlink()
    commit(root, {"models/v.onnx": "new", "data/rows.npz": "", "data/README": ""})
    (root / "model.onnx").symlink_to("models/v.onnx")
    (tmp_path / "link").symlink_to(root)
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "of-a-hook"))
    checkout = check_out(root / "spec.toml", "HEAD~")
    assert [checkout.then(each).read_text() for each in (root / "model.onnx", tmp_path / "link/models/v.onnx")] == [
        "old"
    ] * 2
    assert not list((root / "store").iterdir())
