"""`runner push`, merging from a URL, and `--anonymous`."""

import json
from datetime import UTC, datetime

import pytest

import runner as api
from runner.core.records import Artifact
from runner.results.anonymous import anonymous_copies
from runner.results.store import find_reports, report_path
from tests.support.hub import fake_hub  # noqa: F401 - a fixture
from tests.support.reports import failed, report, runner, save

DONE = {"finished_at": datetime(2026, 1, 2, tzinfo=UTC)}


def test_runners_push_to_one_url_and_the_leaderboard_merges_them(tmp_path):
    url = f"memory://{tmp_path.name}/team"
    first = save(tmp_path / "one", report(**DONE), report("fast", 25, 4, **DONE), report("running"))
    second = save(tmp_path / "two", report(run=2, hardware="Other", **DONE))
    assert [runner("push", url, each).output for each in (first, second, first)] == [
        f"pushed {count} report(s)\n" for count in (2, 1, 2)
    ]
    rows = json.loads(runner("leaderboard", url, "--format", "json").stdout)
    assert {(row["experiment"], row["hardware"], row["speedup"]) for row in rows} == {
        ("base", "Chip", None),
        ("fast", "Chip", 4),
        ("base", "Other", None),
    }
    assert len(api.leaderboard(url)) == 3


def test_a_push_to_the_hub_is_one_commit(tmp_path, hub):
    results = save(tmp_path / "results", report(**DONE), report("fast", 25, 4, **DONE))
    assert runner("push", "hf://datasets/me/ops/nightly", results).exit_code == 0
    assert hub.files["nightly/demo/run-001/fast.json"] == (results / "demo/run-001/fast.json").read_bytes()


def test_a_hub_dataset_is_merged(fake_hub, tmp_path):  # noqa: F811
    files = {f"nightly/{report_path(tmp_path, each).name}": each.model_dump_json() for each in (report(), report("b"))}
    fake_hub.push("me/ops", files | {"README.md": ""}, kind="dataset")
    assert list(api.leaderboard("hf://datasets/me/ops/nightly")["experiment"]) == ["base", "b"]


@pytest.mark.parametrize(
    ("url", "message"),
    [("memory://nothing", "no reports at"), ("nope://me:secret@a/b", "nope://a/b"), ("hf://me/ops", "hf://datasets/")],
)
def test_a_url_that_gives_nothing_is_an_error(url, message):
    done = runner("leaderboard", url)
    assert (done.exit_code, message in done.output, "secret" in done.output) == (2, True, False)


@pytest.mark.parametrize("format_name", ["html", "csv"])
def test_anonymous_output_has_no_host_and_no_path_and_keeps_models_apart(tmp_path, format_name):
    private = {
        "artifact": Artifact(path="/home/Ann Lee/cache/model.onnx"),
        "hardware": "remote: gpu7.corp.example:8000",
    }
    reason = "http://ann:pw@gpu7.corp.example:8000/v1 refused /home/Ann Lee/a/net; gpu7.corp.example: /srv/ann/log"
    models = [report(name, model=f"/home/Ann Lee/{name}/net", **private) for name in ("base", "a")]
    results = save(tmp_path, *models, failed("broken", reason=reason, model="/home/Ann Lee/a/net", **private))
    flags = ("leaderboard", results, "--format", format_name)
    secrets = ("Ann Lee", "Lee/", "corp.example", "/srv/ann", "ann:pw")
    assert all(secret in runner(*flags).stdout for secret in secrets)
    text = runner(*flags, "--anonymous").stdout
    assert [secret for secret in secrets if secret in text] == []
    assert "net (2)" in text and "remote: host-1" in text


@pytest.mark.parametrize(
    "text",
    [
        *(f"{start}/home/alice/x/y" for start in ("file://", "vol:", "-I", "../..", "~", "in ")),
        *("HTTP://alice.corp/v1", "--host alice.corp", "alice.corp:8000 refused", "alice.corp:5000/team/img:1"),
    ],
)
def test_no_form_of_a_host_or_a_path_survives(tmp_path, text):
    copies = anonymous_copies([save(tmp_path / "results", failed("a", reason=text))], tmp_path / "copies")
    [copy] = map(api.Report.load, find_reports(copies))
    assert ("alice" in copy.reason, copy.model, copy.shapes) == (False, "org/model", [])


def test_names_that_hold_paths_still_find_their_baseline(tmp_path):
    first, second = (f"ort@model=/home/ann/{version}/model.onnx" for version in ("v1", "v2"))
    reports = [report(name, model=name.partition("=")[2], baseline=first) for name in (first, second)]
    copies = anonymous_copies([save(tmp_path / "results", *reports)], tmp_path / "copies")
    baseline, candidate = api.Comparison.load(copies)
    assert baseline.experiment == candidate.baseline != candidate.experiment
