"""Seeded simulations of whole runs: a pilot, its plan, and the later launches."""

import math

import numpy as np
import pytest

from runner.results import speed
from runner.results.planning import Spread, make_plan
from runner.results.report import Plan

RUNS, PILOT, ROUNDS, TRUTH, PRECISION = 500, 5, 9, 3.0, 0.02


def simulate(random, between, within, launch_s, later_noise=1):
    def launch(rounds, noise=1):
        ratios = random.normal(random.normal(math.log(TRUTH), noise * between), noise * within, rounds)
        return [[ratio] for ratio in np.exp(ratios).tolist()]

    def ones(launches):
        return [[[1.0]] * len(launch) for launch in launches]

    launches = [launch(ROUNDS) for _ in range(PILOT)]
    plan = make_plan([Spread.of(launches, ones(launches))], PRECISION, launch_s=launch_s, rounds_s=1, left_s=1500)
    launches += [launch(ROUNDS * plan.stretch, later_noise) for _ in range(plan.launches - PILOT)]
    return speed.speedup_from(speed.launch_figures(launches, ones(launches)), plan)


@pytest.mark.parametrize(
    ("between", "within", "launch_s"),
    [(0.015, 0.01, 1), (0.03, 0.02, 1), (0.005, 0.06, 20), (0.015, 0.05, 20)],
    ids=["the pilot often suffices", "launches differ", "rounds differ", "both differ"],
)
def test_intervals_cover_after_a_pilot_and_have_the_precision(between, within, launch_s):
    random = np.random.default_rng(0)
    found = [simulate(random, between, within, launch_s) for _ in range(RUNS)]
    covered = np.mean([each.low <= TRUTH <= each.high for each in found])
    halves = [math.sqrt(each.high / each.low) - 1 for each in found]
    assert 0.95 - 2 * math.sqrt(0.95 * 0.05 / RUNS) <= covered <= 0.99
    assert np.quantile(halves, 0.75) <= PRECISION


def test_a_second_stage_that_is_noisier_than_the_pilot_widens_the_interval():
    random = np.random.default_rng(0)
    found = [simulate(random, 0.025, 0.01, 1, later_noise=3) for _ in range(RUNS)]
    assert np.mean([each.low <= TRUTH <= each.high for each in found]) >= 0.9


@pytest.mark.parametrize(("within", "launch_s", "longer"), [(0.0009, 60, True), (0.0009, 0, False), (0, 60, False)])
def test_launches_grow_longer_only_where_rounds_scatter_and_loading_is_slow(within, launch_s, longer):
    spread = Spread([-0.03, -0.03, 0, 0.03, 0.03], within)
    assert (make_plan([spread], PRECISION, launch_s=launch_s, rounds_s=1, left_s=9999).stretch > 1) == longer


def test_the_widest_of_several_speedups_decides():
    narrow, wide = (Spread([-size, 0, size], 0) for size in (0.001, 0.03))
    narrow_plan, *plans = (
        make_plan(spreads, PRECISION, launch_s=1, rounds_s=1, left_s=999)
        for spreads in ([narrow], [wide], [narrow, wide])
    )
    assert narrow_plan.launches == 3 < plans[0].launches == plans[1].launches


def test_the_degrees_of_freedom_are_the_pilots_whichever_interval_is_wider():
    plan, pilot = Plan(precision=0.02, pilot=5, launches=25, stretch=1, later_variance=1), [-0.02, 0, 0, 0, 0.02]
    assert {speed.speedup_from(pilot + [-later, later] * 10, plan).freedom for later in (0.001, 0.1)} == {4}
