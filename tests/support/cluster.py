"""A real Slurm, a real Apptainer, and a small project to run on them."""

import os
import shutil
from pathlib import Path

import pytest

SENTENCE = "a dull plot saved by 2 warm and very funny leads who never meet"
AWKWARD = 'it\'s "a" $(touch pwned) `touch pwned` 100%j, é: x'


def _lacking(name, reason):
    if os.environ.get(f"RUNNER_REQUIRE_{name}") == "1":
        pytest.fail(f"RUNNER_REQUIRE_{name} is set, but {reason}")
    pytest.skip(reason)


@pytest.fixture(scope="session")
def slurm():
    """Only the private cluster: tests must not queue jobs on a real one that happens to be at hand."""
    if not os.environ.get("RUNNER_TEST_SLURM"):
        _lacking("SLURM", 'this needs the cluster of `eval "$(.ci/slurm start)"`')


@pytest.fixture(scope="session")
def sif():
    """Our image for ONNX Runtime."""
    if not (shutil.which("apptainer") and Path(os.environ.get("RUNNER_TEST_SIF", "")).is_file()):
        _lacking("APPTAINER", 'this needs Apptainer and the image of `eval "$(.ci/apptainer)"`')
    return Path(os.environ["RUNNER_TEST_SIF"])


@pytest.fixture
def awkward_project(tmp_path, tiny_bert):
    """A folder with a model and 24 rows, under a name that a shell, Slurm or Apptainer could misread."""
    folder = tmp_path / AWKWARD
    shutil.copytree(tiny_bert, folder / "model")
    words = SENTENCE.split()
    rows = (f"{' '.join(words[row % 7 : 8 + row % 6])},{('negative', 'positive')[row % 5 < 2]}\n" for row in range(24))
    (folder / "rows.csv").write_text("text,label\n" + "".join(rows))
    return folder
