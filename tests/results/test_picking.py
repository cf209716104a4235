"""Having picked the best of several: what is said, and in simulated runs, how often luck leads to `Ship`."""

import math
import random

import pytest

from runner.results.advice import advise
from runner.results.evidence import Evidence
from runner.results.picking import Field
from runner.results.render.summary import comparison_text
from runner.results.report import Plan
from runner.results.speed import REAL, speedup_from
from runner.tuning.search import MOST_FINALISTS
from runner.tuning.verdict import judge
from tests.support.reports import report, save, scored

BASE = report(quality=scored(0.9))
RUNS, LAUNCHES, NOISE = 200, 5, 0.03


def candidate(name, speedup, change=0.0, launches=LAUNCHES):
    quality = scored(0.9 + change, (change, change - 0.001, change + 0.001))
    return report(name, 10, speedup, quality=quality, config={"timing": {"launches": launches}})


def timed(truths, chance):
    """Each launch has its own luck, and the baseline's is shared by all."""
    shared = [chance.gauss(0, NOISE / 2) for _ in range(LAUNCHES)]
    found = (speedup_from([math.log(truth) + luck + chance.gauss(0, NOISE) for luck in shared]) for truth in truths)
    return [candidate(f"c{place}", (each.value, each.low, each.high)) for place, each in enumerate(found)]


def shipped(candidates):
    return advise([BASE, *candidates]).choice is not BASE


@pytest.mark.parametrize(("truth", "count", "most"), [(1, 50, 0), (REAL, RUNS, 0.045)])
def test_candidates_that_gain_nothing_real_are_rarely_shipped(truth, count, most):
    """At the border the rule allows 2.5%, and the rest is the simulation's own noise."""
    chance = random.Random(0)
    runs = [timed([truth] * 10, chance) for _ in range(count)]
    assert sum(map(shipped, runs)) <= most * count
    if truth == REAL:  # What each one's own interval would have led to.
        assert sum(any(each.flat()["forward.verdict"] == "faster" for each in run) for run in runs) > 0.12 * RUNS


def test_leaving_the_rivals_out_of_a_resumed_run_confirms_nothing(tmp_path):
    lucky, rivals = candidate("c0", (1.14, 1.03, 1.26)), [candidate(f"c{n}", (1, 0.9, 1.1)) for n in range(1, 5)]
    assert "Ship c0" in comparison_text([BASE, lucky], save(tmp_path / "alone", BASE, lucky))
    assert "one of 5" in " ".join(comparison_text([BASE, lucky], save(tmp_path / "all", BASE, lucky, *rivals)).split())


def test_a_real_gain_among_them_is_still_found():
    chance = random.Random(0)
    assert sum(advise([BASE, *timed([1.2, *[1] * 9], chance)]).headline.startswith("Ship c0") for _ in range(40)) >= 38


def test_tune_rarely_confirms_finalists_at_the_border():
    chance = random.Random(0)
    runs = (timed([REAL] * MOST_FINALISTS, chance) for _ in range(RUNS))
    assert sum(bool(judge([BASE, *run], strict=False).winner) for run in runs) <= 0.045 * RUNS


@pytest.mark.parametrize(("launches", "count", "factor"), [(5, 5, 4.604 / 2.776), (11, 25, 4.144 / 2.228)])
def test_intervals_widen_as_tables_of_t_say(launches, count, factor):
    one = Evidence.of(candidate("a", (2, 2 / 1.1, 2.2), launches=launches))
    [row] = Field([one] * count).widened(one)
    assert (row["speedup_low"], row["speedup_high"]) == pytest.approx((2 / 1.1**factor, 2 * 1.1**factor), rel=1e-4)


def test_a_speedups_own_degrees_of_freedom_come_before_the_specs_launches():
    made = candidate("a", 2, launches=2)
    made.shapes[0].phases["forward"].speedup.freedom = 30
    assert Evidence.of(made).timed[0]["freedom"] == 30


def test_a_narrow_lead_counts_alone_but_not_among_many_that_could_have_won():
    lucky = candidate("lucky", (1.06, 1.03, 1.09))
    advice = advise([BASE, lucky, *(candidate(f"c{place}", 1.0) for place in range(4))])
    assert advice.choice is BASE and advice.notes[0].startswith("lucky may look faster by luck, as one of 5 candidates")
    assert shipped([lucky]) and shipped([lucky, *(candidate(f"c{place}", 1.0, -0.2) for place in range(4))])


def test_a_close_call_names_the_runners_up_and_the_fair_interval():
    advice = advise([BASE, candidate("a", (3, 2.9, 3.1)), candidate("b", (2.9, 2.8, 3)), candidate("c", 2)])
    assert advice.notes == [
        "Its speed cannot be told apart from that of b. Allowing for a pick among 3: 3.00x faster, 2.86 to 3.14."
    ]
    assert not advise([BASE, candidate("a", 3), candidate("c", 2)]).notes


def test_a_fine_precision_lets_a_pick_be_faster_by_less():
    run = [candidate("a", (1.025, 1.021, 1.029)), candidate("b", 1.0)]
    assert not shipped(run)
    run[0].shapes[0].plan = Plan(precision=0.01, pilot=5, launches=5, stretch=1, later_variance=1)
    assert shipped(run)


def test_an_absurd_interval_does_not_overflow():
    assert not shipped([candidate(f"c{place}", (1e100, 2, 1e200), launches=2) for place in range(9)])
