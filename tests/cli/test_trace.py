import json

import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from runner.cli import main
from runner.scenarios.operators.traces.filters import FILTERS, filter_of
from runner.scenarios.operators.traces.load import load_trace
from tests.support.modules import save_images, save_modules

TRACE = """Operator: aten.mm.default
cnt: 2, ((T([64, 64], f32), T([64, 64], f32)), {})
cnt: 1, ((T([2, 3], f32), T([2, 3], f32)), {})
cnt: 1, ((T([999999, 999999], f32), T([999999, 999999], f32)), {})
Operator: aten.mul.Tensor
cnt: 1, ((T([99999], f32), 0), {})
Operator: aten.clone.default
cnt: 5, ((T([4], f32),), {})
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.txt").write_text(TRACE)


def trace(words, code=0):
    result = CliRunner().invoke(main, ["trace", *words.split()], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stderr if code else result.stdout


def test_convert_both_ways(tmp_path):
    assert trace("convert in.txt x.parquet") == "x.parquet: 4 entries, 5 calls\nx.dev.parquet: 5 entries, 10 calls\n"
    trace("convert x.dev.parquet back.txt")
    assert (tmp_path / "back.txt").read_text() == TRACE
    assert (
        trace("convert x.dev.parquet y.txt --keep views --exclude mm --included-only") == "y.txt: 2 entries, 6 calls\n"
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("convert in.txt out.csv", "end its name in"),
        ("convert in.txt in.txt", "is the source"),
        ("convert in.txt x.dev.parquet", "name x.parquet"),
        ("convert in.txt x.txt --exclude mm", "--included-only"),
        ("convert in.txt x.parquet --exclude mull", "did you mean `mul`"),
        ("convert in.txt x.parquet --drop constant --device tpu", "--device cannot be"),
        ("stats missing.txt", "no file or folder"),
        ("push x.parquet me/ops", "there is no file"),
    ],
)
def test_mistakes(words, message):
    assert message in trace(words, code=2)


def test_stats_and_filters():
    stats = json.loads(trace("stats in.txt --json"))
    assert (stats["calls"], stats["included"], stats["excluded_by"]) == (10, 4, {"views": 1})
    assert trace("stats in.txt").splitlines()[4].split()[:4] == ["clone.default", "5", "1", "0"]
    assert [line.split()[0] for line in trace("filters").splitlines()] == list(FILTERS)


def test_filters_that_run():
    drops = " ".join(f"--drop {name}" for name, one in FILTERS.items() if one.runs)
    trace(f"convert in.txt x.parquet {drops} --launcher process --device cpu")
    rows = pq.read_table("x.dev.parquet").to_pylist()
    reasons = [[name for name in map(filter_of, row["why_excluded"]) if name != "overhead"] for row in rows]
    assert reasons == [[], ["not-runnable"], [], ["near-zero", "constant"], ["views"]]
    assert [row["runnable"] for row in rows] == [True, False, True, True, True]
    assert [row["runtime_ms"] > 0 for row in rows] == [True, False, False, True, False]


def test_record(tmp_path, tiny_bert):
    (tmp_path / "tiny.toml").write_text(
        f'model = "{tiny_bert}"\nscenario = "training"\ntiming = {{ batch_size = 3, sequence_length = 16 }}\n'
        '[[experiment]]\nbackend = "pytorch"\n'
    )
    trace("record tiny.toml --launcher process")
    calls = {(entry.op_name, entry.args): entry.count for entry in load_trace("tiny.txt")}
    assert calls["aten.gelu.default", "((T([3, 16, 64], f32),), {})"] == 2  # One in each layer.
    assert "aten.gelu_backward.default" in {name for name, _ in calls}
    assert "exists" in trace("record tiny.toml", code=2)


def test_a_module_is_recorded_in_the_shapes_of_its_rows(tmp_path):
    save_modules(tmp_path)
    save_images(tmp_path / "rows.npz")
    (tmp_path / "own.toml").write_text(
        'model = "own_models.py:convolutional"\ndataset.path = "rows.npz"\ntiming.batch_size = 5\n'
        '[[experiment]]\nbackend = "pytorch"\n'
    )
    trace("record own.toml --launcher process")
    first = next(entry for entry in load_trace("own.txt") if entry.op_name == "aten.convolution.default")
    assert first.args.startswith("((T([5, 3, 12, 12], f32), T([16, 3, 3, 3], f32)")
