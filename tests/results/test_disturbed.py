"""What becomes of a timing that other work spoilt: nothing is advised, passed, ranked or tracked on it."""

import csv
import io
import json
from xml.etree import ElementTree

import pytest

from runner.api import Comparison
from runner.core.records import Speedup
from runner.engine.resume import was_disturbed
from runner.results.advice import advise
from runner.results.checks import holds
from runner.results.decision import check_gates
from runner.results.leaderboard import Merged
from runner.results.operators import OperatorResult, OperatorResults
from runner.results.render.checks import conclusion
from runner.results.render.job_summary import job_summary
from runner.results.render.junit import to_junit
from runner.results.report import Disturbance, Phase, ShapeResult
from tests.support.reports import SEEN, disturbed, failed, phase, report, runner, save, scored, shape


def pair(change=(0, -0.004, 0.004), **fields):
    quality = scored(0.91 + change[0], change)
    return [report(quality=scored(0.91), **fields), report("fast", 20, 5, quality=quality, **fields)]


def spoilt(**fields):
    return list(map(disturbed, pair(**fields)))


def kernels(*, clean, gate=None, broken=False):
    reports = []
    for name in ("base", "mine"):
        speedup = Speedup(value=2, low=1.9, high=2.1, verdict="faster") if clean and name == "mine" else None
        found = [OperatorResult(name="aten.add", status="correct", time_ms=1, speedup=speedup)]
        found += [OperatorResult(name="aten.mul", status="wrong")] if broken and name == "mine" else []
        made = report(
            name,
            gate=gate,
            config={"scenario": "operators"},
            quality=scored(1 / len(found), metric="correctness"),
            operators=OperatorResults(speedup=speedup, coverage=1, gb_per_s=3, operators=found),
            shapes=[ShapeResult(status="ok", phases={"operators": Phase(speedup=speedup)})],
        )
        reports.append(made if clean else disturbed(made))
    return reports


def outcomes(reports):
    return {check.name: check.outcome for check in check_gates(reports)}


def exported(tmp_path, reports, *arguments):
    return runner("leaderboard", save(tmp_path, *reports), "--format", *arguments)


@pytest.mark.parametrize("reports", [spoilt(), spoilt()[:1], spoilt(gate={"max_latency_ms": 1, "strict": True})])
def test_the_headline_says_what_was_seen_and_what_to_do(reports):
    advice = advise(reports)
    assert advice.choice is None and not advice.notes
    assert advice.headline == (
        f"No advice: the timing was disturbed at 1 x 128 ({SEEN}). "
        "Stop the other work or use another machine, and run again with --resume."
    )


def test_a_clean_candidate_is_not_shipped_while_a_disturbed_one_may_be_faster():
    advice = advise([*pair(), disturbed(report("other", 10, 10, quality=scored(0.91, (0, 0, 0)))), failed("broken")])
    assert advice.choice is None and "the timing of other was disturbed" in advice.headline


def test_a_loss_of_quality_is_still_told():
    assert advise(spoilt(change=(-0.1, -0.12, -0.08))).notes[0].startswith("fast loses quality")


def test_rounds_that_were_only_set_aside_change_nothing():
    reports = pair(gate={"min_speedup": 2})
    for each in reports:
        each.shapes[0].disturbance = Disturbance(rounds=20, set_aside=2, seen=SEEN)
    assert advise(reports).headline.startswith("Ship fast") and holds(check_gates(reports), strict=True)


@pytest.mark.parametrize(
    "gate", [{"min_speedup": 2}, {"max_latency_ms": 1}, {"max_latency_ms": 1000}, {"max_score_drop": 0.01}]
)
def test_a_gate_is_undecided_and_fails_only_if_strict(gate):
    reports = spoilt(gate=gate)
    checks = check_gates(reports)
    assert conclusion(checks, strict=False).startswith("The gate is undecided")
    assert holds(checks, strict=False) and not holds(checks, strict=True)
    assert not holds(check_gates(spoilt(gate=gate | {"strict": True})), strict=False)
    assert "The gate holds" not in job_summary(checks, reports, strict=False)
    for strict, tag in ((False, "skipped"), (True, "failure")):
        [case] = ElementTree.fromstring(to_junit(checks, strict=strict)).iter(tag)
        assert case.text == f"unclear: disturbed ({SEEN})"


def test_without_a_gate_there_is_no_check():
    assert not check_gates(spoilt())


def test_what_a_second_timing_cannot_mend_still_fails():
    gate = {"max_score_drop": 0.01, "min_speedup": 2, "max_ram_mb": 100}
    found = outcomes(spoilt(change=(-0.1, -0.12, -0.08), gate=gate))
    assert found == {"max_score_drop": "fail", "min_speedup at 1 x 128": "unclear", "max_ram_mb": "fail"}
    assert set(outcomes(spoilt(gate={"min_speedup": 2})[:1]).values()) == {"fail"}
    assert set(outcomes(kernels(clean=False, gate={"min_speedup": 2}, broken=True)).values()) == {"fail"}


def test_a_lone_experiment_does_not_pass_its_latency():
    assert outcomes(spoilt(gate={"max_latency_ms": 1000})[:1]) == {"max_latency_ms at 1 x 128": "unclear"}


def test_a_clean_shape_is_still_judged_and_ranked():
    shapes = [shape(forward=phase(20, 5)), shape(8, forward=phase(200, 5))]
    reports = [report(), disturbed(report("fast", shapes=shapes, gate={"min_speedup": 2}), 1)]
    assert outcomes(reports) == {"min_speedup at 1 x 128": "pass", "min_speedup at 8 x 128": "unclear"}
    assert [(row["verdict"], row["rank"]) for row in Merged(reports).rows()[1:]] == [("faster", 1), ("disturbed", None)]


def test_a_candidate_of_a_clean_group_keeps_its_speedup():
    base, fast = pair(gate={"min_speedup": 2})
    rows = Merged([disturbed(base), fast]).rows()
    assert [(row["verdict"], row["speedup"], row["rank"]) for row in rows] == [
        ("disturbed", None, None),
        ("faster", 5, 1),
    ]
    assert outcomes([disturbed(base), fast]) == {"min_speedup at 1 x 128": "pass"}


def test_the_leaderboard_gives_neither_a_rank_nor_a_place_on_the_front(tmp_path):
    others = [report(spec="clean", ms=500, quality=scored(0.8))]
    rows = list(csv.DictReader(io.StringIO(exported(tmp_path, [*spoilt(), *others], "csv").stdout)))
    assert [(row["rank"], row["pareto"]) for row in rows] == [("1", "True"), ("", "False"), ("", "False")]
    for row in rows[1:]:
        assert (row["verdict"], row["speedup"], row["decision"]) == ("disturbed", "", "undecided")
        assert row["objection"] == f"was disturbed at 1 x 128 ({SEEN})" and row["latency_p50_ms"]


def test_a_disturbed_time_sorts_last_and_no_condition_hides_it(tmp_path):
    reports = [*spoilt(), report("slow", 500, spec="clean")]
    rows = json.loads(exported(tmp_path, reports, "json", "--sort", "latency_p50_ms").stdout)
    assert rows[0]["experiment"] == "slow"
    rows = json.loads(exported(tmp_path, reports, "json", "--where", "speedup>2").stdout)
    assert [row["verdict"] for row in rows] == ["disturbed"] * 2


@pytest.mark.parametrize(
    ("kind", "cell"), [("table", "  disturbed"), ("markdown", "| disturbed |"), ("html", ">disturbed</td>")]
)
@pytest.mark.parametrize("reports", [spoilt(), kernels(clean=False)])
def test_every_table_has_the_verdict_in_place_of_the_speedup(tmp_path, reports, kind, cell):
    exported(tmp_path / "results", reports, kind, "--output", tmp_path / "out")
    text = (tmp_path / "out").read_text()
    assert cell in text and "Not ranked" in text


def test_trend_tools_get_the_score_but_no_time(tmp_path):
    result = exported(tmp_path, spoilt(), "bencher")
    assert set(json.loads(result.stdout)["demo/fast/1 x 128"]) == {
        "accuracy",
        "accuracy-delta",
        "peak-ram-mb",
        "file-size",
    }
    assert "times left out" in result.stderr and SEEN in result.stderr
    assert json.loads(exported(tmp_path, [], "github-action-benchmark").stdout) == []


def test_the_api_says_so():
    comparison = Comparison(tuple(spoilt(gate={"min_speedup": 2})))
    fast = comparison["fast"]
    assert fast.flat()["forward.verdict"] == "disturbed" and "forward.speedup" not in fast.flat()
    assert str(fast).startswith("fast at 1x128: ok, but disturbed")
    assert list(comparison.to_dataframe()["verdict"]) == ["disturbed"] * 2
    assert not comparison.passes_gates(strict=True)
    assert "No advice" in repr(comparison) and "Ship" not in repr(comparison) and "Keep" not in repr(comparison)
    assert "times and rates are unreliable" in repr(Comparison(tuple(kernels(clean=False))))


@pytest.mark.parametrize("side", ["old", "new"])
@pytest.mark.parametrize(
    ("clean", "other"),
    [(pair(), spoilt()), ([report(ms=1)], [disturbed(report(ms=100))]), (kernels(clean=True), kernels(clean=False))],
)
def test_compare_is_undecided_whichever_run_was_disturbed(tmp_path, side, clean, other):
    runs = [save(tmp_path / "a", *other), save(tmp_path / "b", *clean)][:: 1 if side == "old" else -1]
    result = runner("compare", *runs)
    assert result.exit_code == 0 and "The gate is undecided" in result.output
    assert f"the {side} run was disturbed" in result.output
    assert runner("compare", *runs, "--strict").exit_code == 3


def test_compare_still_fails_a_lower_score(tmp_path):
    runs = save(tmp_path / "a", *pair()), save(tmp_path / "b", *spoilt(change=(-0.1, -0.12, -0.08)))
    assert runner("compare", *runs).exit_code == 3


def test_rounds_that_were_kept_on_request_count_only_while_that_is_asked(monkeypatch):
    reports = pair(gate={"min_speedup": 1.1})
    for each in reports:
        each.shapes[0].disturbance = Disturbance(rounds=30, set_aside=0, seen=SEEN)
    assert advise(reports).choice is reports[1] and not was_disturbed(reports[1])
    monkeypatch.delenv("RUNNER_KEEP_DISTURBED")
    assert advise(reports).choice is None and was_disturbed(reports[1])
    assert set(outcomes(reports).values()) == {"unclear"}
