"""The ways in which load tests are known to lie, against a server whose truth is scripted.

Other tests run meanwhile, so these hold times only to what no delay of ours could make true.
"""

import time
from contextlib import ExitStack
from statistics import median

import numpy as np
import pytest

from runner.core.errors import UserError
from runner.results.load import LoadResult
from runner.scenarios.serving import figures
from runner.scenarios.serving.target import EngineTarget
from runner.spec.serving import Limits
from tests.support.loads import serving

EVENLY = {"rate": 20, "arrivals": "constant"}


@pytest.fixture
def against(tmp_path, tiny_chat, scripted_server):
    """Call it with a script and a [serving] table. It gives the server, and the call that serves a window."""
    with ExitStack() as stack:

        def start(script, table=EVENLY, experiment=None, **keys):
            server = scripted_server(**script)
            endpoint = {"backend": "endpoint", "url": server.url} | (experiment or {})
            return server, stack.enter_context(serving(tmp_path, tiny_chat, endpoint, table, **keys))

        yield start


def test_time_in_a_queue_counts_and_no_pool_holds_a_request_back(against):
    server, serve = against({"ttft_ms": 100, "slots": 1})
    served = serve()  # Of 20 a second it serves 10, so the last, which is the 24th, waits for 1.15 s.
    assert served.latency_ms[-1] >= 1250
    assert served.queue_grows and served.per_s <= 10.5
    came = [each["came"] for each in server.seen[-28:-4]]
    assert came[-1] - came[0] < 2


def test_hundreds_of_requests_are_open_at_once(against):
    server, serve = against(
        {"ttft_ms": 1500, "fault_after": 0}, {"concurrency": 1}, timing={"new_tokens": 1, "sequence_length": 4}
    )
    serve(0.1, lead_s=0, amount=150)
    last = server.seen[-150:]
    assert max(each["came"] for each in last) < min(each["first"] for each in last) + 1.5


@pytest.mark.parametrize("admits", [True, False])
def test_no_prompt_is_in_the_cache_not_even_a_warm_ups_or_an_earlier_windows(against, admits):
    _, serve = against({"ttft_ms": 100, "caches": True, "admits_cache": admits}, EVENLY | {"shared_prefix": 24})
    assert min(serve(0.4).ttft_ms + serve(0.4).ttft_ms) >= 90


def test_a_cache_that_is_asked_for_serves_the_shared_prefix_and_nothing_of_an_earlier_window(against):
    _, serve = against({"caches": True}, EVENLY | {"shared_prefix": 24}, {"prompt_cache": True})
    serve(0.4)
    served = serve(0.4)
    assert served.cached_tokens / served.prompt_tokens == pytest.approx(24 / 32, abs=0.02)


def test_a_cache_that_serves_all_the_same_fails_the_experiment(against, monkeypatch):
    monkeypatch.setattr(EngineTarget, "_fresh", lambda self: [])
    with pytest.raises(UserError, match="tokens from its cache"):
        against({"caches": True}, EVENLY | {"shared_prefix": 24})


@pytest.mark.parametrize("chat", [False, True])
def test_an_empty_first_chunk_is_no_first_token(against, chat):
    _, serve = against({"ttft_ms": 214, "opens_empty": True}, EVENLY | {"chat": chat})
    assert min(serve(0.3).ttft_ms) >= 214


def test_tokens_are_the_servers_count_and_not_its_chunks(against):
    _, serve = against({"tpot_ms": 2, "tokens_per_chunk": 3})
    served = serve(0.5)
    assert set(served.tokens) == {8}
    assert served.tokens_per_s == pytest.approx(8 * served.per_s)


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_counts_as_text(against, field):
    _, serve = against(
        {"tpot_ms": 100, "reasons": field}, EVENLY | {"chat": True}, timing={"new_tokens": 6, "sequence_length": 8}
    )
    served = serve(0.5)
    assert median(np.subtract(served.latency_ms, served.ttft_ms)) > 350  # Its content alone takes 200 ms.


def test_outputs_that_end_early_are_counted_as_they_are_and_hold_no_limit(against):
    _, serve = against({"ends_after": 3})
    served = serve(0.3)
    figures.fill(result := LoadResult(kind="rate"), [served, served], Limits())
    assert (set(served.tokens), result.holds) == ({3}, "fail")
    assert "only 38% of the tokens" in result.why


def test_a_client_that_falls_behind_says_so(against, monkeypatch):
    _, serve = against({})
    plain = EngineTarget.prepare
    monkeypatch.setattr(EngineTarget, "prepare", lambda *given: time.sleep(0.08) or plain(*given))
    served = serve(0.5)
    assert served.behind == "our client fell behind its schedule"
    assert served.latency_ms[-1] > 400  # From when it was due.


def test_the_counted_requests_follow_the_lead_with_no_pause_or_burst(against):
    server, serve = against({"ttft_ms": 300}, EVENLY, timing={"new_tokens": 1, "sequence_length": 4})
    before = len(server.seen)
    served = serve(0.5, lead_s=0.5)
    assert served.due_ms == pytest.approx([25 + 50 * place for place in range(10)])
    tenth, eleventh = server.seen[before + 9 : before + 11]
    assert eleventh["came"] < tenth["last"]


def test_a_stall_shows_in_the_tail(against):
    _, serve = against({"stall_s": 2, "fault_after": 25}, {"rate": 25, "arrivals": "constant"})
    windows = [serve(3)]
    assert max(windows[0].latency_ms) >= 2000
    assert figures.percentile_of(windows, "latency", 90) > 1500
    assert figures.percentile_of(windows, "latency", 99) is None


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("429", "http_429"),
        ("500", "http_500"),
        ("cut", "cut"),
        ("hang", "timeout"),
        ("pings", "timeout"),
        ("broken", "broken"),
        ("error", "error_event"),
        ("endless", "endless"),
    ],
)
def test_failures_are_counted_and_never_shorten_the_tail(against, fault, kind):
    table = {"rate": 10, "arrivals": "constant", "timeout": 1 if kind == "timeout" else 60}
    _, serve = against({"fault": fault, "fault_after": 13, "fault_every": 2}, table)
    served = serve(0.6)
    figures.fill(result := LoadResult(kind="rate"), [served, served], Limits(latency_ms=60_000, percentile=90))
    assert (result.requests, result.errors, result.holds) == (12, {kind: 6}, "fail")
    assert figures.percentile_of([served] * 11, "latency", 90) is None
    assert served.per_s <= 5.01


def test_every_experiment_gets_the_same_requests_at_the_same_times(against):
    (one, serve_one), (other, serve_other) = (against({}, {"rate": 30}) for _ in range(2))
    assert serve_one(0.5).due_ms == serve_other(0.5).due_ms != serve_one(0.5, launch=1).due_ms
    prompts = [{tuple(each["body"]["prompt"][3:]) for each in server.seen[13:]} for server in (one, other)]
    assert len(prompts[0] & prompts[1]) >= 21


def test_outputs_that_batching_changes_are_found(against):
    for changes in (False, True):
        _, serve = against({"ttft_ms": 20, "tpot_ms": 5, "batching_changes": changes}, {"concurrency": 4})
        served = serve(0.6, replays=12)
        assert served.replayed >= 4
        assert bool(served.changed) == changes or served.replayed < 8


def test_embeddings_are_served(against):
    server, serve = against({"ttft_ms": 30}, task="feature-extraction", timing={"sequence_length": 16})
    served = serve(0.3)
    assert (set(served.errors), set(served.ttft_ms), served.prompt_tokens) == ({""}, {None}, 16 * 6)
    assert min(served.latency_ms) >= 30 and len(server.seen[-1]["body"]["input"]) == 16


def test_a_request_that_connects_early_is_not_sent_early(against, monkeypatch):
    monkeypatch.setattr(EngineTarget, "ahead_s", 0.2)
    _, serve = against({"ttft_ms": 50})
    assert min(serve(0.4).ttft_ms) >= 50


def test_a_chat_server_that_reads_only_a_part_of_each_prompt_fails_them(against):
    _, serve = against({"reads_at_most": 100}, EVENLY | {"chat": True})
    assert (set(serve(0.2).errors), set(serve(0.2, length=200).errors)) == ({""}, {"other_prompt"})
