import pytest

from runner.core.errors import UserError
from runner.shipping.folder import check_folder, write_folder


def test_a_folder_with_files_or_among_the_reports_is_refused(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").write_text("mine")
    for folder in ("mine", "mine/notes.txt", "mine/notes.txt/inside", "out/results/ship", "out"):
        with pytest.raises(UserError, match="--output"):
            check_folder(tmp_path / folder, tmp_path / "out/results")
    check_folder(tmp_path / "new/deep", tmp_path / "results")
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]


def test_a_folder_that_was_filled_meanwhile_is_left_alone(tmp_path):
    for name in ("ship", "one", "two/1_Pooling"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "two/1_Pooling/config.json").write_text("first")
    folder = tmp_path / "ship"
    assert write_folder(folder, tmp_path / "one", {"spec.toml": "first"}, {}) == folder
    other = write_folder(folder, tmp_path / "two", {"spec.toml": "second"}, {})
    assert (folder / "spec.toml").read_text() == (other / "1_Pooling/config.json").read_text() == "first"
    assert (other / "spec.toml").read_text() == "second"


def test_a_failure_leaves_no_half_of_a_folder(tmp_path):
    with pytest.raises(FileNotFoundError):
        write_folder(tmp_path / "ship", tmp_path / "gone", {}, {})
    assert not any(tmp_path.iterdir())
