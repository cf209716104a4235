"""Builds on a real engine."""

import secrets
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from runner.cli import main
from runner.errors import UserError
from runner.launchers.docker import recipes
from runner.launchers.docker.images import build_images, list_images, named_image
from runner.progress import Progress
from runner.spec.launcher import Launcher


class Recorder(Progress):
    def __init__(self):
        self.built = []

    def step(self, label, done=None, total=None):
        if label.startswith("building") and done is None:
            self.built.append(label.split()[1])


@pytest.fixture
def unedited(docker_engine):
    return build_images(docker_engine, ["onnxruntime"], "cpu", Launcher(), Progress())[0]


def test_an_edit_rebuilds_the_last_layer_alone_and_once(docker_engine, unedited, tmp_path, monkeypatch):
    monkeypatch.setattr(recipes, "PACKAGE", shutil.copytree(recipes.PACKAGE, tmp_path / "runner"))
    (tmp_path / "runner/errors.py").write_text(f"# {secrets.token_hex()}")
    progress = Recorder()
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(build_images, docker_engine, ["onnxruntime"], "cpu", Launcher(), progress) for _ in "ab"]
    (edited,) = {run.result()[0] for run in runs}
    try:
        assert progress.built == [edited]
        before, after = (docker_engine.api.inspect_image(tag)["RootFS"]["Layers"] for tag in (unedited, edited))
        assert (before[:-1], before[-1] == after[-1]) == (after[:-1], False)
        current = {image.tag: image.current for image in list_images(docker_engine, Launcher())}
        assert (current[unedited], current[edited]) == (False, True)
    finally:
        docker_engine.api.remove_image(edited)


def test_a_failed_build_shows_its_output_and_leaves_no_container(docker_engine, unedited, tmp_path, monkeypatch):
    mark = secrets.token_hex(4)
    for name in ("pytorch", "source"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "Dockerfile").write_text(f"ARG BASE\nFROM $BASE\nRUN echo {mark} $((6 * 7)) && false\n")
    monkeypatch.setattr(recipes, "bundled", lambda _: tmp_path)
    with pytest.raises(UserError, match=rf"(?s)building evenbench-pytorch-libraries.* failed.*{mark} 42"):
        build_images(docker_engine, ["pytorch"], "cpu", Launcher(base_image=unedited), Progress())
    assert not [found for found in docker_engine.api.containers(all=True) if mark in found["Command"]]


def test_the_command_prints_what_it_built_and_lists_it(docker_engine):
    built = CliRunner().invoke(main, ["images", "build", "--device", "cpu"])
    tags = built.stdout.split()
    assert [tag.split(":")[0] for tag in tags] == [f"evenbench-{name}" for name in recipes.backends()], built.output
    rows = {row[0]: row for row in map(str.split, CliRunner().invoke(main, ["images", "list"]).stdout.splitlines())}
    for tag in tags:
        assert docker_engine.api.inspect_image(tag)["Id"].startswith(f"sha256:{rows[tag][1]}")
        assert rows[tag][-1] == "yes"


def test_an_image_that_cannot_be_pulled_is_explained(docker_engine):
    with socket.socket() as closed:  # A registry's address at which nothing listens.
        closed.bind(("127.0.0.1", 0))
        name = f"127.0.0.1:{closed.getsockname()[1]}/absent:1"
        with pytest.raises(UserError, match=f"could not get the image {name} .correct `image`"):
            named_image(docker_engine, name, Progress())


@pytest.mark.parametrize("name", ["Two Words", "../../info", "a?b#c"])
def test_a_name_that_is_no_images_is_refused(docker_engine, name):
    with pytest.raises(UserError, match="correct `image`"):
        named_image(docker_engine, name, Progress())
