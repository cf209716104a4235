import math
import random
from xml.etree import ElementTree

import pytest

from runner.results.compare import _excess
from runner.results.rows import rows_of
from runner.results.speed import speedup_from
from tests.support.reports import failed, phase, report, runner, save, scored, shape

OLD = [report(), report("fast", 20, 5)]


@pytest.fixture
def compare(tmp_path):
    def run(new, *flags, old=OLD):
        save(tmp_path / "new", *(each.model_copy(update={"run": "run-009"}) for each in new))
        done = runner("compare", save(tmp_path / "old", *old), tmp_path / "new", *flags)
        return done.exit_code, " ".join(done.output.split())

    return run


@pytest.mark.parametrize(
    ("new", "code", "said"),
    [
        (OLD, 0, "4 passed, 0 failed, 0 unclear"),
        ([report(), report("fast", 40, 2.5)], 3, "fail speedup at 1 x 128: 5.00x, now 2.50x: time +100.0%"),
        ([report(), report("fast", 10, 10)], 0, "pass speedup at 1 x 128: 5.00x, now 10.0x: time -50.0%"),
        ([report(), report("fast", 21, (4.7, 4.2, 5.2))], 0, "unclear speedup"),
        ([report(ms=120), report("fast", 24, 5)], 0, "unclear latency at 1 x 128 (unpaired)"),
        ([report(ms=200), report("fast", 40, 5)], 3, "fail latency at 1 x 128 (unpaired): 100 ms, now 200 ms"),
        ([report(ms=900, hardware="Old"), report("fast", 180, 5, hardware="Old")], 0, "3 passed, 0 failed, 0 unclear"),
        ([report()], 3, "not in the new one"),
        ([report(), failed("fast")], 3, "failed: the worker crashed"),
        ([*OLD, failed("added")], 3, "demo/added fail"),
        ([*OLD, report("added")], 0, "it is new"),
        ([report(), report("fast", shapes=[shape(8, forward=phase(20, 5))])], 3, "fail speed at 1 x 128"),
        ([report(baseline="fast", speedup=0.2), report("fast", 20, baseline="fast")], 0, "4 passed"),
        ([each.model_copy(update={"spec": "other"}) for each in OLD], 3, "not in the new one"),
    ],
)
def test_outcomes(compare, new, code, said):
    actual, text = compare(new)
    assert actual == code and said in text, text


def test_limits_can_be_set_and_strict_fails_the_unclear(compare, tmp_path):
    slower = [report(), report("fast", 22, 5 / 1.1)]
    assert [compare(slower, "--max-slowdown", limit)[0] for limit in ("5%", "15%", "0.15", "10%")] == [3, 0, 0, 0]
    assert compare(slower, "--max-slowdown", "10%", "--strict", "--junit", tmp_path / "j.xml")[0] == 3
    assert ElementTree.parse(tmp_path / "j.xml").getroot().get("failures") == "1"
    assert compare([report(ms=120), report("fast", 24, 5)], "--max-drift", "0")[0] == 3
    assert [compare(slower, "--max-slowdown", limit)[0] for limit in ("5", "-1%", "nan", "x")] == [2] * 4


def test_a_lone_experiment_on_other_hardware_is_not_passed(compare):
    assert compare([report(hardware="Other")], "--strict", old=[report()])[0] == 3


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (scored(0.91), {"quality": scored(0.90)}, "pass accuracy"),
        (scored(0.91), {"quality": scored(0.89)}, "fail accuracy"),
        (scored(0.91), {"quality": scored(0.5), "data": "d2"}, "unclear accuracy"),
        (scored(0.91), {}, "fail accuracy"),
        (scored(50, metric="perplexity"), {"quality": scored(50.4, metric="perplexity")}, "pass perplexity"),
        (scored(50, metric="perplexity"), {"quality": scored(51, metric="perplexity")}, "fail perplexity"),
    ],
)
def test_scores_are_compared_on_the_same_data(compare, old, new, said):
    assert said in compare([report(**new)], old=[report(quality=old)])[1]


def test_an_earlier_run_hides_neither_a_vanished_experiment_nor_a_damaged_run(compare, tmp_path):
    save(tmp_path / "new", *OLD)
    assert compare([report()])[0] == 3
    (tmp_path / "new" / "demo" / "run-009" / "base.json").write_text("{")
    code, text = compare([])
    assert code == 3 and "cannot be read" in text


def test_two_runs_of_differently_named_specs_can_be_compared(tmp_path):
    save(tmp_path, *OLD, *(each.model_copy(update={"spec": "renamed"}) for each in OLD))
    done = runner("compare", tmp_path / "demo" / "run-001", tmp_path / "renamed" / "run-001")
    assert done.exit_code == 0 and "4 passed" in done.stdout
    (tmp_path / "empty").mkdir()
    assert runner("compare", tmp_path / "empty", tmp_path).exit_code == 2


@pytest.mark.parametrize("noise", [0.03, 0.003])
def test_the_interval_of_a_change_covers_the_truth(noise):
    generator, [row] = random.Random(0), rows_of(report())

    def run(speedup, spread):
        measured = speedup_from([generator.gauss(math.log(speedup), spread) for _ in range(5)])
        return row | {"speedup": measured.value, "speedup_low": measured.low, "speedup_high": measured.high}

    changes = [_excess(run(5, 0.03), run(4, noise), "speedup") for _ in range(2000)]
    assert 0.94 < sum(change.low <= 0.25 <= change.high for change in changes) / 2000 < 0.99
