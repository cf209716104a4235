import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.shipping.paths import without_paths
from runner.shipping.replay import agrees

ANSWERS = st.recursive(
    st.none() | st.text() | st.integers() | st.lists(st.floats(-1e6, 1e6)),
    lambda inner: st.dictionaries(st.text(), inner),
)


@given(ANSWERS)
def test_an_answer_agrees_with_itself(answer):
    assert agrees(answer, answer, 0)


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        ([1.0, 2.1], [1.0, 2.0]),
        ([1.0], [1.0, 1.0]),
        (float("nan"), 1.0),
        ("a", "A"),
        ({}, {"kind": "PER"}),
        ([], [{"a": 1}]),
        (None, 0.5),
        (3, 4),
    ],
)
def test_other_answers_do_not(found, expected):
    assert not agrees(found, expected, 1e-3)


def test_paths_lose_their_folders_and_names_of_nodes_do_not(tmp_path):
    (folder := tmp_path / "my models").mkdir()
    given = {
        "a": [str(folder / "x.onnx"), f"see {tmp_path}/rows.csv, then"],
        "b": "/layer.0/dense/MatMul",
        "c": "org/name",
    }
    assert without_paths(given) == given | {"a": ["x.onnx", "see rows.csv, then"]}
