"""The client and the processes, against servers whose quirks and faults are scripted."""

import sys
import time

import numpy as np
import psutil
import pytest

import runner
from runner.contracts.served import Written
from runner.core.errors import HungError, UserError
from runner.scenarios.inference.streamed import StreamedStep, phases_of
from runner.tasks.text_generation.asking import Writer
from tests.support.servers import scripted_command

PROMPT = list(range(40, 104))


def server(timeout=None, **script):
    return {"backend": "server", "command": scripted_command(**script), "timeout": timeout}


def is_alive(pid):
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie"


def test_an_empty_first_chunk_is_no_token(open_session, warnings):
    session = open_session(server(ttft_ms=200, tpot_ms=5, opens_empty=True))
    phases = phases_of(session.stream([PROMPT], 16), 16)
    assert phases["prefill"][0] >= 200
    assert (len(phases["decode.token"]), warnings()) == (15, set())


def test_chunks_are_not_taken_for_tokens(open_session, warnings):
    session = open_session(server(tpot_ms=5, tokens_per_chunk=4))
    assert session.stream([PROMPT], 16).arrivals[0][-1][1] == 16
    assert warnings() == {"uncounted_chunks"}


@pytest.mark.parametrize("admits", [True, False])
def test_a_prompt_cache_that_we_cannot_turn_off_is_never_hit(open_session, admits):
    session = open_session(server(ttft_ms=100, caches=True, admits_cache=admits))
    assert min(phases_of(session.stream([PROMPT], 1), 1)["prefill"][0] for _ in range(3)) > 90


def test_a_prompt_repeats_when_the_cache_is_asked_for(open_session, scripted_server, warnings):
    running = scripted_server(caches=True)
    session = open_session({"backend": "endpoint", "url": running.url, "prompt_cache": True})
    session.runtime(), session.stream([PROMPT], 1), session.stream([PROMPT], 1)
    assert [each["body"]["prompt"] for each in running.seen[-2:]] == [PROMPT, PROMPT]
    assert warnings() == {"prompt_cache"}


def test_a_server_that_takes_no_ids_gets_texts_and_the_report_says_so(open_session, warnings):
    session = open_session(server(refuses=["ids", "ignore_eos"]))
    assert session.runtime().details["token_ids"] is False
    assert warnings() == {"prompt_as_text"}
    assert session.write([PROMPT], 3)[0].text == "aaa"


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ({"ends_after": 5}, "sent 5 tokens in place of 16; it must honour `ignore_eos`"),
        ({"counts": False, "tokens_per_chunk": 2}, "cannot be counted"),
        ({"words_per_token": True}, "another vocabulary"),
        ({"fault": "cut"}, "cut its stream after 1 chunk(.|\n)*scripted fault: cut"),
        ({"fault": "die"}, "exited with code 7(.|\n)*scripted fault: die"),
        ({"fault": "broken"}, "no JSON object: {oops"),
        ({"fault": "error"}, "sent an error"),
        ({"fault": "endless"}, "sent more than 1,064,000 bytes"),
        ({"fault": "429"}, "HTTP 429"),
    ],
    ids=lambda value: "-".join(map(str, *value.items())) if isinstance(value, dict) and len(value) == 1 else "",
)
def test_a_reply_that_cannot_be_timed_is_an_error(open_session, script, message):
    session = open_session(server(fault_after=2, **script))
    with pytest.raises(UserError, match=message):
        session.stream([PROMPT], 16)


def test_a_reply_that_a_proxy_holds_back_is_not_timed(open_session):
    batch = {"input_ids": np.array([PROMPT]), "attention_mask": np.ones((1, len(PROMPT)))}
    with pytest.raises(UserError, match="all at once"):
        StreamedStep(open_session(server(buffers=True, tpot_ms=3)), [batch], 16).run()


@pytest.mark.parametrize("fault", ["hang", "pings"])
def test_a_reply_that_never_ends_is_given_up(open_session, scripted_server, fault):
    running = scripted_server(fault=fault, fault_after=2)
    session = open_session({"backend": "endpoint", "url": running.url, "timeout": 2})
    with pytest.raises(HungError, match="did not finish a reply within 1 s"):
        session.stream([PROMPT], 16)


def test_a_server_that_ignores_echo_is_not_scored_on_likelihoods(open_session):
    with pytest.raises(UserError, match='scoring = "answers"'):
        open_session(server()).likelihoods(PROMPT, 3)


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        ("print('no such flag'); exit(2)", UserError, "did not start, and exited with code 2. Its log ends:\nno such"),
        ("import time; print('loading'); time.sleep(60)", HungError, "did not listen on its port(.|\n)*loading"),
    ],
)
def test_a_server_that_does_not_start_shows_its_log(open_session, code, error, message):
    before = psutil.Process().children(recursive=True)
    with pytest.raises(error, match=message):
        open_session({"backend": "server", "command": [sys.executable, "-c", code, "{port}"], "timeout": 2.5})
    assert psutil.Process().children(recursive=True) == before


def test_another_server_on_our_port_is_not_taken_for_ours(open_session, scripted_server, monkeypatch):
    other = scripted_server()
    monkeypatch.setattr("runner.backends.servers.backend.free_port", lambda: other.port)
    with pytest.raises(UserError, match="did not start"):
        open_session(server())
    assert other.seen == []


def test_an_endpoints_model_is_one_that_it_lists(open_session, scripted_server):
    endpoint = {"backend": "endpoint", "url": scripted_server(models=["a", "b"]).url}
    for named in (None, "c"):
        with pytest.raises(UserError, match="set `served_model` to one of those that it lists: a, b"):
            open_session(endpoint | {"served_model": named})
    assert open_session(endpoint | {"served_model": "b"}).runtime().device == "remote"


def run(tmp_path, model, *experiments, launcher="process"):
    timing = {"sequence_length": 16, "new_tokens": 4, "seconds": 0.05, "launches": 2}
    named = [{"name": str(place)} | {k: v for k, v in each.items() if v} for place, each in enumerate(experiments)]
    spec = {"model": str(model), "device": "cpu", "timing": timing, "launcher": {"name": launcher}, "experiment": named}
    return list(runner.run(spec, results=tmp_path / "results", check=False))


def test_each_fault_gives_a_status_and_leaves_no_process(tmp_path, tiny_chat):
    pids = tmp_path / "pids"
    faults = [{}, {"fault": "die", "fault_after": 3}, {"fault": "hang", "fault_after": 3, "timeout": 16}]
    reports = run(tmp_path, tiny_chat, *(server(tpot_ms=5, leaves_child=str(pids), **each) for each in faults))
    assert [report.status for report in reports] == ["ok", "failed", "timeout"], [each.reason for each in reports]
    assert all(
        f"scripted fault: {name}" in report.reason for name, report in zip(("die", "hang"), reports[1:], strict=True)
    )
    time.sleep(0.5)
    assert [pid for pid in pids.read_text().split() if is_alive(int(pid))] == []


@pytest.mark.parametrize("launcher", ["process", "docker"])
def test_an_endpoints_key_reaches_it_and_nothing_else(
    tmp_path, tiny_chat, scripted_server, monkeypatch, request, launcher
):
    if launcher == "docker":
        request.getfixturevalue("docker_engine")
    monkeypatch.setenv("OPENAI_API_KEY", "sesame-1\n")
    monkeypatch.setenv("WRONG", "sesame-2")
    endpoint = {"backend": "endpoint", "url": scripted_server(key="sesame-1", tpot_ms=2).url}
    right, wrong = run(tmp_path, tiny_chat, endpoint, endpoint | {"api_key_env": "WRONG"}, launcher=launcher)
    assert (right.status, wrong.status) == ("ok", "failed"), right.reason
    assert "HTTP 401" in wrong.reason and "set WRONG to its key" in wrong.reason
    assert [file for file in tmp_path.rglob("*") if file.is_file() and b"sesame" in file.read_bytes()] == []
    # This machine's memory and name say nothing of the server's.
    assert (right.load_s, right.shapes[0].phases["decode"].cost.peak_ram_mb) == (None, None)
    assert right.environment.hardware.startswith("remote: 127.0.0.1:")


def test_a_servers_text_starts_as_the_tokenizer_would_decode_it(open_session, monkeypatch):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    pieces = Tokenizer(models.WordLevel({"▁a": 0, "▁b": 1}, "▁a"))
    pieces.pre_tokenizer, pieces.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    session, batch = open_session(server()), dict.fromkeys(("input_ids", "attention_mask"), np.ones((1, 2), int))
    monkeypatch.setattr(session, "write", lambda *_: [Written(" b", False)])
    assert Writer(session, pieces, []).write(batch, 1)[0].text == pieces.decode([1]) == "b"
    assert Writer(session, session._prompting.tokenizer, []).write(batch, 1)[0].text == " b"
