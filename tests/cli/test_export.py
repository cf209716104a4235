"""From `init` to a folder that passes `verify`, as a user goes."""

import json
import shutil
from pathlib import Path

import pytest

from runner.core.paths import cache_root
from runner.results.store import find_reports, load_report
from tests.support.modules import save_images, save_modules
from tests.support.reports import runner

RELEASED = Path(__file__).parents[1] / "release/fixtures/project/tuned"
QUICK = ["--set", "timing={batch_size = 2, seconds = 0.02, launches = 2}", "--launcher", "process"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own project")
    save_modules(folder)
    save_images(folder / "rows.npz")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert runner("init", "own_models.py:convolutional", "--dataset", "rows.npz").exit_code == 0
        done = runner("run", "own_models.toml", "--only", "pytorch", "--only", "ort-int8", *QUICK)
        assert done.exit_code == 0, done.output
        [report] = folder.glob("results/*/*/ort-int8.json")
        done = runner("export", report, "out")
        assert done.exit_code == 0, done.output
        yield folder


def test_the_folder_holds_the_measured_file_and_no_path(project):
    report = next(each for each in map(load_report, find_reports(project / "results")) if each.quantization)
    assert [shape.sequence_length for shape in report.shapes] == [None]
    assert (project / "out/model.onnx").read_bytes() == Path(report.artifact.path).read_bytes()
    for file in filter(Path.is_file, (project / "out").rglob("*")):
        assert not any(str(place).encode() in file.read_bytes() for place in (project, cache_root())), file
    card = (project / "out/README.md").read_text()
    assert "| Median (ms) | Interval |" in card and "answers equal those of pytorch" in card


def test_a_moved_folder_is_verified_and_a_changed_one_is_not(project, tmp_path):
    folder = shutil.copytree(project / "out", tmp_path / "moved")
    done = runner("verify", folder)
    assert (done.exit_code, done.output.splitlines()[-1]) == (0, "pass: answers: all 8 hold on this machine")
    first, *others = map(json.loads, (folder / "examples.jsonl").read_text().splitlines())
    first["answer"]["output"][0] += 1
    (folder / "examples.jsonl").write_text("".join(json.dumps(each) + "\n" for each in (first, *others)))
    done = runner("verify", folder)
    assert done.exit_code == 3 and "examples.jsonl has changed" in done.output
    manifest = json.loads((folder / "export.json").read_text())
    del manifest["sha256"]["examples.jsonl"]
    (folder / "export.json").write_text(json.dumps(manifest))
    done = runner("verify", folder)
    assert done.exit_code == 3 and "1 of 8 differ" in done.output


def test_a_model_that_has_changed_is_not_exported(project):
    [report], source = project.glob("results/*/*/ort-int8.json"), (project / "own_models.py").read_text()
    (project / "own_models.py").write_text(source.replace("nn.ReLU()", "nn.Tanh()"))
    done = runner("export", report, "again")
    (project / "own_models.py").write_text(source)
    assert done.exit_code == 2 and "has changed since" in done.output and not (project / "again").exists()


def test_an_older_folder_is_told_what_it_lacks(tmp_path):
    done = runner("verify", RELEASED)
    assert done.exit_code == 3 and "lacks export.json" in done.output
    assert runner("verify", tmp_path).exit_code == 2
