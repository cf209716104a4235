"""URLs, Hub datasets and `push`, against a small Hub on loopback."""

import json

import pytest
from click.testing import CliRunner

from runner.cli import main
from runner.core.errors import UserError
from runner.scenarios.operators.traces.filters import apply_filters
from runner.scenarios.operators.traces.load import load_trace
from runner.scenarios.operators.traces.parquet import COLUMNS, write_both
from tests.support.hub_server import COMMIT

TEXT = b"""Operator: aten.relu.default
cnt: 3, ((T([4], f16),), {})
Operator: aten.t.default
cnt: 1, ((T([4], f16),), {})
"""


@pytest.fixture
def prod(tmp_path):
    (tmp_path / "t.txt").write_bytes(TEXT)
    write_both(apply_filters(load_trace(str(tmp_path / "t.txt"))), tmp_path / "t.parquet")
    return tmp_path / "t.parquet"


def trace(*arguments, **settings):
    return CliRunner().invoke(main, ["trace", *map(str, arguments)], env=settings, catch_exceptions=False)


def test_a_url_is_kept_until_a_refresh_succeeds(hub, prod):
    url, hub.files["t"] = f"{hub.url}/t?download=1", TEXT
    assert len(load_trace(url)) == 2
    del hub.files["t"]
    with pytest.raises(UserError, match="404"):
        load_trace(url, refresh=True)
    assert len(load_trace(url)) == 2
    hub.files["t"] = prod.read_bytes()
    assert len(load_trace(url, refresh=True)) == len(load_trace(url)) == 1


def test_half_a_download_is_refused(hub):
    with pytest.raises(UserError, match="IncompleteRead"):
        load_trace(f"{hub.url}/cut.txt")


def test_what_is_pushed_can_be_loaded(hub, prod):
    pushed = trace("push", prod, "me/ops", "--license", "mit")
    assert pushed.stdout == f"hf://datasets/me/ops@{COMMIT}/t.parquet\n", pushed.stderr
    assert sorted(hub.files) == ["README.md", "t.dev.parquet", "t.parquet"]
    card = hub.files["README.md"].decode()
    assert all(f"`{column}`" in card for column in COLUMNS)
    assert 'license: "mit"' in card
    assert json.loads(trace("stats", pushed.stdout.strip(), "--json").stdout)["calls"] == 3
    assert json.loads(trace("stats", "hf://me/ops", "--json").stdout)["calls"] == 4
    assert "no such revision" in trace("stats", "hf://datasets/me/ops@v9").stderr
    hub.files.clear()
    assert len(load_trace("hf://me/ops")) == 2


def test_push_spoils_nothing(hub, prod):
    hub.files, hub.private = {"README.md": b"Mine"}, False
    assert "HTTP 403" in trace("push", prod, "me/ops", "--public", HF_TOKEN="other").stderr
    assert "is public" in trace("push", prod, "me/ops").stderr
    assert list(hub.files) == ["README.md"]
    assert trace("push", prod, "me/ops", "--public").exit_code == 0
    assert hub.files["README.md"] == b"Mine"
    assert b"`uuid`" in hub.files["SCHEMA.md"]
