import math
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from runner.core.errors import UserError
from runner.scenarios.operators.traces import load
from runner.scenarios.operators.traces.filters import apply_filters
from runner.scenarios.operators.traces.load import load_trace
from runner.scenarios.operators.traces.parquet import VERSION_KEY, write_both
from runner.scenarios.operators.traces.text import write_text

RELU = "((T([4, 8], f16),), {})"
TEXT = f"Operator: aten.relu.default\ncnt: 3, {RELU}\nOperator: aten.sum.SymInt\ncnt: 0, ((T([2], f32), [0]), {{}})\n"


def load_bytes(tmp_path, content):
    (tmp_path / "t.txt").write_bytes(content)
    return load_trace(str(tmp_path / "t.txt"))


def tally(entries):
    return Counter((entry.op_name, entry.args, entry.count) for entry in entries)


def test_all_published_traces_go_to_parquet_and_back(data, tmp_path):
    entries = apply_filters(load_trace(str(data / "traces")))
    write_both(entries, tmp_path / "all.parquet")
    write_text(load_trace(str(tmp_path / "all.dev.parquet")), tmp_path / "back.txt")
    back = (tmp_path / "back.txt").read_text().splitlines()
    written = [line for file in (data / "traces").rglob("*.txt") for line in file.read_text().splitlines()]
    assert Counter(line for line in back if line[0] == "c") == Counter(line for line in written if line[0] == "c")
    groups = [group.splitlines() for group in (tmp_path / "back.txt").read_text().split("Operator: ")[1:]]
    calls = Counter((name, line) for name, *lines in groups for line in lines)
    assert calls == Counter((entry.op_name, f"cnt: {entry.count}, {entry.args}") for entry in entries)
    assert (len(entries), sum(entry.count for entry in entries)) == (9956, 87873)
    prod = pq.read_table(tmp_path / "all.parquet")
    assert prod.num_rows == sum(entry.included for entry in entries)
    assert prod["op_name"].to_pylist().count("aten.gelu_backward.default") == 65


@pytest.mark.parametrize("model", ["DistilBertForQuestionAnswering", "fastNLP_Bert", "tts_angular"])
def test_we_agree_with_backendbench(data, tmp_path, model):
    entries = load_trace(str(next((data / "traces").rglob(f"{model}_training.txt"))))
    write_both(entries, tmp_path / "x.parquet")
    ours = pq.read_table(tmp_path / "x.dev.parquet")
    theirs = {name: data / "trace-parquet" / f"{model}.{name}.parquet" for name in ("prod", "dev", "current")}
    columns = ["uuid", "op_name", "args", "arg_size", "count", "is_synthetic"]
    assert ours.select(columns).to_pylist() == pq.read_table(theirs["dev"], columns=columns).to_pylist()
    assert all(ours.schema.field(field.name).type == field.type for field in pq.read_schema(theirs["current"]))
    assert (ours.num_columns, ours.schema.metadata[VERSION_KEY.encode()]) == (12, b"1")
    read = {name: load_trace(str(path)) for name, path in theirs.items()}
    assert tally(read["dev"]) == tally(read["current"]) == tally(entries)
    assert tally(read["prod"]) < tally(entries)
    flags = pq.read_table(theirs["current"])["included_in_benchmark"].to_pylist()
    assert [entry.included for entry in read["current"]] == flags


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        TEXT.replace("\n", " \r").strip().encode(),
        ("# caf\xe9\n" + TEXT.replace("\n", "\n\n\t").replace(": ", ":")).encode("latin-1"),
    ],
)
def test_text_as_people_save_it(tmp_path, content):
    relu, total = load_bytes(tmp_path, content)
    assert (relu.uuid, relu.count) == ("1c12113ba10ae0e8f95039d3b00fc16e670ea5d9ed5d20f8d8e677400fd3e699", 3)
    assert (total.op_name, total.count, total.bytes) == ("aten.sum.dim_IntList", 0, 8)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"cnt: 1, {RELU}", r"t\.txt:1: .*no `Operator:`"),
        (TEXT + "count 1", r"t\.txt:5: expected"),
        (TEXT + "cnt: 1, ((T([4", r"t\.txt:5: .*cannot be parsed"),
        (TEXT + "Operator: relu()", r"t\.txt:5: .*namespace"),
        (TEXT + "x" * 10**6, r"t\.txt:5: .*limit"),
        ("", "holds no operator calls"),
    ],
    ids=range(6),
)
def test_a_bad_line_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        load_bytes(tmp_path, text.encode())


def test_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(load, "MAX_ENTRIES", 1)
    with pytest.raises(UserError, match="beyond the limit"):
        load_bytes(tmp_path, TEXT.encode())
    monkeypatch.setattr(load, "MAX_BYTES", 10)
    with pytest.raises(UserError, match="larger than the limit"):
        load_bytes(tmp_path, TEXT.encode())


def test_a_folder_gives_each_row_once(tmp_path):
    entries = load_bytes(tmp_path, TEXT.encode())
    (tmp_path / "README.txt").write_text("Traces")
    (tmp_path / "._t.txt").write_bytes(b"\0")
    write_both(apply_filters(entries), tmp_path / "t.parquet")
    assert tally(load_trace(str(tmp_path))) == tally(entries)
    (tmp_path / "t.txt").unlink()
    assert tally(load_trace(str(tmp_path))) == tally(entries)


def load_table(tmp_path, metadata=None, **columns):
    table = pa.table({"op_name": ["aten.relu.default"], "args": [RELU], "count": [2]} | columns, metadata=metadata)
    pq.write_table(table, tmp_path / "t.parquet")
    return load_trace(str(tmp_path / "t.parquet"))


def test_parquet_from_other_tools(tmp_path):
    (entry,) = load_table(tmp_path, count=[2.0], runtime_ms=[None], extra=[1], included_in_benchmark=[False])
    assert (entry.count, entry.included, math.isnan(entry.runtime_ms)) == (2, False, True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"args": ["exit()"]}, "row 1: .*tuple and a dict"),
        ({"args": [RELU + "\ncnt: 1"]}, "row 1: .*line break"),
        ({"count": [None]}, "row 1: .*whole number"),
        ({"count": [-1]}, "row 1: .*whole number"),
        ({"included_in_benchmark": ["no"]}, "row 1: .*true or false"),
        ({"metadata": {VERSION_KEY: "2"}}, "upgrade"),
    ],
)
def test_bad_parquet(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        load_table(tmp_path, **changes)


def test_damaged_parquet(tmp_path):
    with pytest.raises(UserError, match="cannot be read as Parquet"):
        load_bytes(tmp_path, b"PAR1 and no more")
