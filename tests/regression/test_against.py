"""`runner compare --against`, with real git and real workers."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from click.testing import CliRunner

import runner
from runner.cli import main
from runner.core.git import git
from tests.support.repositories import SPEC, commit, save_products

ROOT = Path(__file__).parents[2]
OWN_SPEC = """model = "models/net.py:build"
device = "cpu"
timing.seconds = 0
dataset.path = "rows.npz"
experiment = [{ backend = "pytorch" }]
"""
MODULE = """import torch
from shop.sizes import WIDTH
import pinned


def build():
    assert pinned.VERSION == WIDTH, "each side has its own package and its own library"
    return torch.nn.Linear(4, 2), torch.zeros(1, 4)
"""


def state_of(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and "results" not in file.parts)
    return {file: file.read_bytes() for file in files}


def test_the_action_fails_a_slower_commit_and_leaves_the_clone_as_it_was(tmp_path):
    (origin := tmp_path / "origin").mkdir()
    save_products(origin / "model.onnx", 2)
    base = commit(origin, {"my spec.toml": SPEC})
    save_products(origin / "model.onnx", 40)
    head = commit(origin, {"my spec.toml": SPEC.replace("threads = 1", 'threads = 1\noptimization = "basic"')})
    git(tmp_path, "clone", "--quiet", "--depth=1", origin.as_uri(), clone := tmp_path / "clone")
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    [step], inputs = action["runs"]["steps"], {name: each.get("default") for name, each in action["inputs"].items()}
    inputs |= {"spec": "my spec.toml", "against": base}
    variables = {
        name: inputs[value.removeprefix("${{ inputs.").removesuffix(" }}")] for name, value in step["env"].items()
    }
    variables |= {
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md"),
        "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
    }
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", step["run"]],
        cwd=clone,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 3, done.stdout + done.stderr
    summary = (tmp_path / "summary.md").read_text()
    assert "| fail | my spec | ort | time at batch 1 |" in summary
    assert "changed: model.onnx" in summary and 'optimization: "all", now "basic"' in summary
    commits = runner.leaderboard(clone / "results").set_index("experiment")["commit"]
    assert commits.to_dict() == {"before": base, "after": head}
    assert git(clone, "status", "--porcelain") == "?? results/"


def save_wheel(folder, version):
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"pinned-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("pinned.py", f"VERSION = {version}")
        about = f"pinned-{version}.dist-info"
        wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: pinned\nVersion: {version}\n")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{about}/RECORD", "")


def test_each_side_gets_its_own_code_and_libraries(tmp_path, monkeypatch):
    repository, options = tmp_path / "repository", f"--no-index\n--find-links {tmp_path / 'wheels'}\n-e .\n"
    files = {
        "spec.toml": OWN_SPEC,
        "models/net.py": MODULE,
        "src/shop/__init__.py": "",
        "src/shop/sizes.py": "WIDTH = 1",
    }
    repository.mkdir()
    np.savez(repository / "rows.npz", input=np.eye(4, dtype="f"))
    for version in (1, 2):
        save_wheel(tmp_path / "wheels", version)
    commit(repository, files | {"requirements.txt": f"{options}pinned==1\n"})
    (repository / "requirements.txt").write_text(f"{options}pinned==2  # Newer.\n")
    (repository / "src/shop/sizes.py").write_text("WIDTH = 2")
    monkeypatch.setenv("PYTHONPATH", str(repository / "src"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    before = state_of(repository)
    found = runner.compare(repository / "spec.toml", against="HEAD", tags={"job": "7"})
    assert [(check.name, check.outcome) for check in found.checks] == [("status", "pass"), ("answers", "pass")], found
    assert "spec/pytorch: requirements.txt had: pinned==1" in found.differences
    assert [(each.provenance.dirty, each.provenance.tags) for each in found.reports] == [
        (False, {"job": "7"}),
        (True, {"job": "7"}),
    ]
    assert state_of(repository) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--against", "nowhere", "spec.toml"], "has no commit `nowhere`"),
        (["--against", "--output=x", "spec.toml"], "has no commit `--output=x`"),
        (["--against", "HEAD", "a", "."], "or --against GIT_REF and one SPEC"),
        (["spec.toml"], "give two folders"),
        ([".", ".", "--set", "seed=1"], "--set is for --against"),
    ],
)
def test_a_wrong_command_is_told_before_anything_runs(tmp_path, monkeypatch, arguments, message):
    commit(tmp_path)
    save_products(tmp_path / "model.onnx", 1)
    commit(tmp_path, {"spec.toml": SPEC})
    monkeypatch.chdir(tmp_path)
    done = CliRunner().invoke(main, ["compare", *arguments])
    assert (done.exit_code, message in done.output) == (2, True), done.output


def test_a_renamed_experiment_cannot_pass_unmeasured(tmp_path):
    save_products(tmp_path / "model.onnx", 1)
    commit(tmp_path, {"spec.toml": SPEC})
    (tmp_path / "spec.toml").write_text(SPEC.replace('"ort"', '"other"'))
    found = runner.compare(tmp_path / "spec.toml", against="HEAD")
    assert [(check.experiment, check.outcome) for check in found.checks] == [("other", "unclear"), ("ort", "fail")]


def test_a_change_that_adds_the_spec_is_undecided(tmp_path):
    commit(tmp_path)
    save_products(tmp_path / "model.onnx", 1)
    (tmp_path / "spec.toml").write_text(SPEC)
    [check] = runner.compare(tmp_path / "spec.toml", against="HEAD").checks
    assert (check.outcome, check.detail) == ("unclear", "HEAD has no spec.toml, so it was not run")
