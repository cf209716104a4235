"""The arithmetic of windows, on simulated queues and on times that are known."""

import heapq
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.contracts.served import Answered
from runner.results.load import LoadResult
from runner.scenarios.serving import figures
from runner.scenarios.serving.account import closed_account, how_far_behind, open_account
from runner.scenarios.serving.driver import Outcome
from runner.scenarios.serving.loads import Request
from runner.scenarios.serving.search import FIRST_STEP, RESOLUTION, Search
from runner.spec.serving import Limits
from tests.support.loads import window_of

REQUEST, ANSWERED = Request((0,), 8, 4), Answered(0, 0, 4, 8)


def outcome(due, ended, user=0, sent=None):
    return Outcome(REQUEST, due, None, user, due if sent is None else sent, ended, ended, ANSWERED)


def through_queue(times, service_s, slots):
    free, outcomes = [0.0] * slots, []
    for due in times:
        heapq.heappush(free, ended := max(due, heapq.heappop(free)) + service_s)
        outcomes.append(outcome(due, ended))
    return outcomes


@given(st.floats(0.2, 3), st.integers(1, 8))
def test_throughput_is_what_is_offered_or_what_the_server_can_do(load, slots):
    rate = load * slots / 0.05
    times = np.arange(round(14 * rate)) / rate
    served = open_account(through_queue(times, 0.05, slots), 2, 12)
    assert served.per_s == pytest.approx(min(rate, slots / 0.05), rel=0.03)
    assert served.queue_grows == (load > 1) or 1 < load < 1.08


def test_a_stable_queue_is_seldom_taken_to_grow():
    random = np.random.default_rng(0)
    windows = (through_queue(np.sort(random.random(240)) * 12, 0.04, 1) for _ in range(100))  # Busy 80% of the time.
    assert sum(open_account(window, 2, 12).queue_grows for window in windows) <= 10


def test_a_server_that_shares_its_time_among_all_shows_no_more_than_it_did():
    """Ten times its capacity of 10 a second comes, and all end together."""
    served = open_account([outcome(due, 120.0) for due in np.arange(1200) / 100], 2, 12)
    assert served.per_s == pytest.approx(10, rel=0.02)


@given(st.integers(1, 8), st.floats(0.1, 30))
def test_users_in_turn_have_the_rate_of_littles_law_wherever_the_window_cuts(users, latency):
    turns = range(math.ceil(12 / latency) + 2)
    outcomes = [
        outcome(user / 7 + n * latency, user / 7 + (n + 1) * latency, user) for user in range(users) for n in turns
    ]
    assert closed_account(outcomes, 2, 12).per_s == pytest.approx(users / latency)


def test_the_client_is_behind_if_it_is_late_busy_or_stalled():
    prompt = [outcome(due, due + 0.05) for due in range(100)]
    late = [outcome(due, due + 0.05, sent=due + 0.02 * (due < 3)) for due in range(100)]
    assert how_far_behind(prompt, 0.1, 0.5) is None
    assert all(how_far_behind(*given) for given in ((late, 0, 0), (prompt, 3, 0), (prompt, 0, 0.9)))


@given(st.floats(0.5, 5000), st.floats(1, 1000))
def test_the_search_ends_just_below_the_capacity(capacity, guess):
    search, probes = Search(guess, FIRST_STEP, 0.4), 0
    while search.rate:
        search.tell(search.rate <= capacity)
        probes += 1
    assert capacity / RESOLUTION <= search.holds <= capacity and probes < 20


def test_the_search_gives_up_at_its_least_rate():
    search = Search(10, FIRST_STEP, 1)
    while search.rate:
        search.tell(False)
    assert (search.holds, search.fails) == (0, 1)


@pytest.mark.parametrize(("count", "p90", "p99"), [(63, None, None), (64, 58, None), (661, 595, None), (662, 596, 656)])
def test_too_few_requests_give_no_percentile(count, p90, p99):
    found = figures.percentiles_of([window_of(range(1, count + 1))], "latency")
    assert (found.p50_ms, found.p90_ms, found.p99_ms) == ((count + 1) / 2, p90, p99)


def test_the_time_for_each_token_leaves_out_the_first():
    assert figures.percentile_of([window_of([130], ttft=100, tokens=4)], "tpot", 50) == 10
    assert figures.percentile_of([window_of([100], ttft=100, tokens=1)], "tpot", 50) is None


def judged(*windows, **limits):
    figures.fill(result := LoadResult(kind="rate"), windows, Limits(**limits))
    return result


@pytest.mark.parametrize(
    ("latencies", "outcome", "likely", "why"),
    [
        ([10] * 40, "pass", True, ""),
        ([10] * 20, "unclear", True, "40 requests are too few for p90, which needs 64"),
        ([10] * 10 + [99] * 10, "fail", False, "50.0% of the requests exceeded 50.0 ms in latency, where 10% may"),
    ],
)
def test_limits_hold_only_with_enough_requests(latencies, outcome, likely, why):
    result = judged(window_of(latencies), window_of(latencies), latency_ms=50, percentile=90)
    assert (result.holds, result.likely_holds, result.why) == (outcome, likely, why)


def test_launches_that_disagree_leave_the_limits_unclear():
    assert (
        judged(window_of([10] * 100), window_of([10] * 90 + [99] * 10), latency_ms=50, percentile=90).holds == "unclear"
    )


def test_goodput_and_cost_count_only_what_kept_every_limit():
    window = window_of([130, 130, 190, 0], ttft=100, tokens=4, errors=["", "", "", "cut"], per_s=3)
    limits = {"ttft_ms": 100, "tpot_ms": 10}
    assert judged(window, window, **limits).goodput.value == 2
    assert figures.cost_of([window, window], Limits(**limits), 3.6).value == pytest.approx(3.6 / 3600 / 8 * 1e6)


def test_identical_servers_are_called_different_in_one_run_of_twenty_at_most():
    random = np.random.default_rng(0)
    verdicts = [figures.ratio_of(*random.lognormal(0, 0.2, (2, 5)).tolist()).verdict for _ in range(1000)]
    assert sum(verdict in ("faster", "slower") for verdict in verdicts) <= 50


@pytest.mark.parametrize("fails", [False, True])
def test_one_request_that_takes_long_costs_no_throughput(fails):
    outcomes = through_queue(np.arange(240) / 20, 0.04, 1)
    outcomes[200].ended, outcomes[200].answered = 70, None if fails else ANSWERED
    assert open_account(outcomes, 2, 12).per_s == pytest.approx(20, rel=0.01)


def test_replies_that_take_longer_than_the_lead_are_no_overload():
    served = open_account(through_queue(np.arange(144) / 10, 8, 1000), 2.4, 14.4)
    assert (served.per_s, served.queue_grows) == (pytest.approx(10), False)


def test_a_traces_long_replies_are_no_backlog_but_its_waits_are():
    free = through_queue(np.arange(240) / 20, 0.03, 1000)
    for each, seconds in zip(free, np.random.default_rng(0).exponential(6, 240), strict=True):
        each.ended += seconds
    served, slow = (
        open_account(each, 2, 12, is_trace=True) for each in (free, through_queue(np.arange(240) / 20, 0.15, 1))
    )
    assert (served.per_s, served.queue_grows) == (pytest.approx(20), False)
    figures.fill(result := LoadResult(kind="trace"), [slow] * 3, Limits())
    assert (slow.per_s, result.overloaded, result.holds) == (pytest.approx(1 / 0.15, rel=0.02), True, "fail")


def test_a_mild_overload_with_few_requests_is_not_said_to_hold():
    window = open_account(through_queue(np.arange(0.5, 20) / 2, 0.55, 1), 2, 10)
    figures.fill(result := LoadResult(kind="rate"), [window] * 5, Limits())
    assert (result.holds, result.likely_holds, result.overloaded) == ("unclear", False, False)


def test_the_cost_counts_no_token_of_a_reply_that_missed_a_limit():
    window = window_of([10] * 90 + [900] * 10, ttft=1, tokens=10)
    window.tokens[90:], window.tokens_per_s = [1000] * 10, 1090
    assert figures.cost_of([window], Limits(latency_ms=100), 3.6).value == pytest.approx(1000 / 90)


def test_a_clump_of_arrivals_is_no_queue_while_the_latency_stays():
    random = np.random.default_rng(0)
    for _ in range(50):
        outcomes = [outcome(due, due + random.normal(1, 0.01)) for due in np.sort(random.random(325)) * 6.5]
        assert not open_account(outcomes, 1.5, 6.5).queue_grows


@pytest.mark.parametrize(("latency", "holds"), [(400, "fail"), (100, "pass")])
def test_a_reply_in_one_piece_has_no_tpot_and_keeps_a_limit_only_by_its_whole_time(latency, holds):
    windows = [window_of([latency] * 50, ttft=latency, tokens=10)] * 2
    figures.fill(result := LoadResult(kind="rate"), windows, Limits(tpot_ms=20, percentile=90))
    assert (result.tpot.p50_ms, result.holds) == (None, holds)


def test_a_request_before_an_empty_window_of_a_trace_is_not_counted_twice():
    windows = [open_account([outcome(1, 1.1)], lead_s, lead_s + 2, is_trace=True) for lead_s in (0, 2)]
    figures.fill(result := LoadResult(kind="trace"), windows, Limits(latency_ms=500))
    assert result.requests == 1
