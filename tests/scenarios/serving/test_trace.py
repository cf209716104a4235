"""Reading a trace of requests, and replaying it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.core.errors import UserError
from runner.scenarios.serving.loads import Load, Window, schedule_of
from runner.scenarios.serving.trace import fitted, read_trace
from runner.spec.model import Spec

CLEAN = (
    "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:15:46.5000000,374,44\n2023-11-16 18:15:50.7500000,96,0\n"
)


def read(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "trace.csv").write_bytes(text.encode(encoding))
    trace = read_trace(str(path))
    return trace.times, trace.lengths


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace("\n", "\r\n").replace(",", "\t"), "utf-16"),
        ("sep=;\n" + CLEAN.replace(",", ";") + ";;\n\n", "utf-8"),
        ("seconds;note;prompt_tokens;output_tokens\n104,25;é;96;1\n100;;374;44\n", "cp1252"),
        ('"time_ms","input_length","output_length"\n"0",374.0,44\n4250,96,1', "utf-8"),
    ],
)
def test_a_file_as_people_save_it_reads_as_a_clean_one(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == read(tmp_path, CLEAN) == ([0, 4.25], [(374, 44), (96, 1)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs one column each"),
        ("timestamp,input_length,output_length\n0,1,1\n5,1,1", "line 2: its time is a number of unknown unit"),
        (CLEAN.replace("374", '"1,374"'), "`1,374` is no number of tokens"),
        (CLEAN.replace("374", "1.374"), "`1.374` is no number of tokens"),
        (CLEAN.replace("374", "1,374"), "4 cells for 3 columns"),
        (CLEAN.replace("2023-11-16 18:15:46.5000000", "15:46.5"), "is no time"),
        (CLEAN.replace(":46.5000000", "").replace(":50.7500000", ""), "lost their seconds"),
        (CLEAN.rpartition("2023")[0], "fewer than two"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)


@given(st.text('0123456789,;."-:e\n\t ', max_size=60))
def test_any_text_gives_a_trace_or_a_message(tmp_path_factory, text):
    try:
        times, _ = read(tmp_path_factory.mktemp("trace"), f"seconds,prompt_tokens,output_tokens\n0,1,1\n{text}")
    except UserError as error:
        assert "trace" in str(error)
    else:
        assert times == sorted(times) and times[0] == 0


@given(st.integers(1, 5000), st.integers(1, 5000), st.integers(8, 4096))
def test_a_request_is_cut_to_fit_and_no_further(prompt, new_tokens, limit):
    cut = fitted(prompt, new_tokens, limit)
    assert 1 <= cut[0] <= prompt and 1 <= cut[1] <= new_tokens
    assert sum(cut) == min(prompt + new_tokens, limit - 2)


def test_each_launch_replays_the_next_stretch(tmp_path):
    (path := tmp_path / "t.csv").write_text(
        "seconds,prompt_tokens,output_tokens\n" + "".join(f"{n},{n + 1},2\n" for n in range(99))
    )
    serving = {"trace": path, "trace_speed": 2}
    spec = Spec(model="a/b", scenario="serving", serving=serving, experiment=[{"backend": "pytorch"}])
    end_s, schedule = schedule_of(spec.job(spec.experiment[0]), Window(Load("trace"), 2, 0.5, 1, 0), None)
    assert (end_s, [(due, request.length) for due, request in schedule]) == (2.5, [(n / 2, 4 + n) for n in range(9)])


def test_the_azure_traces_are_read_whole(data):
    trace = read_trace(str(data / "azure-llm-trace" / "conv.csv"))
    assert (len(trace.times), trace.lengths[1], round(trace.times[1], 6)) == (19366, (396, 109), 4.314579)
