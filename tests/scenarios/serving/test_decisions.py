"""Specs, advice, gates and ranks under load, on windows that are known."""

from types import SimpleNamespace

import pytest

from runner.core.errors import UserError
from runner.results.advice import advise
from runner.results.compare import Limits, compare
from runner.results.decision import check_gates
from runner.results.leaderboard import Merged
from runner.results.report import Environment, Phase, Report, ShapeResult
from runner.results.rows import rows_of
from runner.scenarios.serving.conclude import conclude_load
from runner.scenarios.serving.loads import loads_of
from runner.scenarios.serving.windows import Taken
from runner.spec.load import specs_from_tables
from tests.support.loads import window_of

LIMITS = {"latency_ms": 100, "percentile": 90}


def spec_of(serving, *experiments, **keys):
    tables = {"model": "a/b", "scenario": "serving", "serving": serving, "task": "text-classification"} | keys
    tables["experiment"] = [{"backend": "pytorch"} | each for each in experiments or [{}]]
    return specs_from_tables({key: value for key, value in tables.items() if value}, "spec")[0]


def taken(latency, per_s=10.0, failed=0, count=100, grows=False):
    errors = ["http_500"] * failed + [""] * (count - failed)
    windows = [window_of([latency * scale] * count, errors=errors, per_s=per_s / scale) for scale in (0.99, 1, 1.01)]
    for window in windows:
        window.queue_grows, window.first_errors = grows, {"http_500": "answered with HTTP 500"}
    return Taken(windows, capacities=[window.per_s for window in windows])


def run(serving, sides, prices=None, **keys):
    """`sides` has each experiment's windows at each load."""
    named = [{"name": name} | ({"price_per_hour": prices[name]} if name in (prices or {}) else {}) for name in sides]
    spec, reports, baseline = spec_of({"limits": LIMITS} | serving, *named, **keys), [], next(iter(sides))
    for experiment in spec.experiment:
        job, name = spec.job(experiment), experiment.label
        names = {"spec": "spec", "run": "1", "experiment": name, "baseline": baseline, "backend": "pytorch"}
        where = Environment(runner_version="1", hardware="cpu")
        report = Report(
            **names, started_at="2026-01-01T00:00Z", status="ok", config=job.model_dump(mode="json"), environment=where
        )
        for load, own, theirs in zip(loads_of(job, job.task), sides[name], sides[baseline], strict=True):
            report.shapes.append(result := ShapeResult(load=str(load), phases={"serve": Phase()}))
            trial = SimpleNamespace(job=job, warn=report.warnings.append)
            conclude_load(trial, load, result, own, None if name == baseline else theirs, together=True)
        reports.append(Report.model_validate_json(report.model_dump_json()))
    return reports


@pytest.mark.parametrize(
    ("serving", "experiment", "keys", "message"),
    [
        (None, {}, {}, "needs a .serving. table"),
        ({"limits": LIMITS}, {}, {}, "needs a load"),
        ({"rate": 0}, {}, {}, 'must be requests a second, up to 100,000, or "max"'),
        ({"concurrency": 2, "arrivals": "constant"}, {}, {}, "no effect without `rate`"),
        ({"rate": 2, "limits": {"ttft_ms": 5}}, {}, {}, "are for generating text"),
        ({"rate": 2, "limits": {"percentile": 0.99}}, {}, {}, "greater than or equal to 50"),
        ({"rate": 2, "shared_prefix": 128}, {}, {}, "set timing.sequence_length above it"),
        ({"rate": 2}, {}, {"timing": {"batch_size": 8}}, "set `max_batch`"),
        ({"rate": 2}, {}, {"timing": {"precision": 0.02}}, "takes only"),
        ({"rate": 2}, {}, {"gate": {"min_capacity": 1}}, 'add "max"'),
        ({"rate": 2}, {}, {"gate": {"max_cost_per_million": 1}}, "set price_per_hour"),
        ({"rate": 2}, {"backend": "vllm", "max_batch": 2}, {"task": None}, "batches by itself"),
        ({"rate": 2}, {}, {"scenario": "inference"}, 'needs scenario = "serving"'),
        (None, {"instances": 2}, {"scenario": "inference"}, '`instances` has no effect without scenario = "serving"'),
        (None, {}, {"scenario": "inference", "price_per_hour": 1}, "`price_per_hour` has no effect"),
        (None, {}, {"scenario": "inference", "gate": {"min_goodput": 1}}, "`min_goodput` has no effect"),
    ],
)
def test_what_would_have_no_effect_is_refused(serving, experiment, keys, message):
    with pytest.raises(UserError, match=message):
        spec_of(serving, experiment, **keys)


def test_a_load_gets_a_minute_unless_the_spec_says_otherwise():
    assert spec_of({"rate": 1}).timing.seconds == 60
    assert spec_of({"rate": 1}, timing={"seconds": 3}).timing.seconds == 3


def test_the_cheapest_that_holds_is_advised_and_not_the_fastest():
    sides = {"base": [taken(50, 10)], "big": [taken(50, 40)], "small": [taken(50, 20)]}
    assert advise(run({"rate": "max"}, sides)).choice.experiment == "big"
    advice = advise(reports := run({"rate": "max"}, sides, {"base": 1, "big": 3.6, "small": 0.36}))
    assert advice.headline.startswith("Ship small: it holds the limits up to 20.0 (19.5 to 20.5) requests/s; 2.00x the")
    assert "a million requests cost 5.00" in advice.headline
    assert [row["rank"] for row in Merged(reports).rows()] == [3, 2, 1]
    assert "only some experiments have a price" in advise(run({"rate": "max"}, sides, {"big": 1})).headline


def test_at_set_rates_the_one_that_holds_the_highest_is_advised():
    sides = {
        "base": [taken(50), taken(500)],
        "quick": [taken(10), taken(20, grows=True)],
        "steady": [taken(80), taken(90)],
    }
    advice = advise(reports := run({"rate": [5, 10]}, sides))
    assert advice.choice.experiment == "steady"
    assert "quick misses the limits at 10/s (128): its queue grows." in advice.notes
    assert rows_of(reports[1])[1]["speedup"] is None
    assert [row["rank"] for row in Merged(reports).rows()] == [2, None, 1, None, 3, 1]


def test_the_baseline_is_kept_unless_another_is_clearly_better():
    assert advise(run({"rate": 5}, {"base": [taken(50)], "same": [taken(49.9)]})).headline.startswith("Keep base")
    assert advise(run({"rate": 5}, {"base": [taken(500)], "other": [taken(400)]})).choice is None


def test_one_that_is_quick_by_failing_is_not_advised_and_passes_no_gate():
    sides = {"base": [taken(50)], "shedding": [taken(5, failed=30)]}
    reports = run({"rate": 5}, sides, gate={"min_speedup": 2})
    assert advise(reports).choice.experiment == "base"
    outcomes = {check.name: check.outcome for check in check_gates(reports)}
    assert outcomes == {
        "min_speedup at 5/s (128)": "pass",
        "limits at 5/s (128)": "fail",
        "errors at 5/s (128)": "fail",
    }
    assert "requests_failed" in rows_of(reports[1])[0]["warnings"]


@pytest.mark.parametrize(
    ("gate", "outcome"),
    [
        ({"min_capacity": 19}, "pass"),
        ({"min_capacity": 20}, "unclear"),
        ({"min_goodput": 21}, "fail"),
        ({"max_cost_per_million": 6}, "pass"),
    ],
)
def test_gates_go_by_the_interval(gate, outcome):
    [check, _] = check_gates(run({"rate": "max"}, {"only": [taken(50, 20)]}, {"only": 0.36}, gate=gate))
    assert check.outcome == outcome


def test_too_few_requests_give_no_capacity():
    [report] = run({"rate": "max"}, {"only": [taken(50, count=20)]})
    assert (rows_of(report)[0]["capacity"], advise([report]).choice) == (None, None)
    assert report.warnings[0].remedy.startswith("Set timing.seconds to 825")


def test_an_invalid_result_has_no_times_no_speedup_and_no_advice(monkeypatch):
    monkeypatch.delenv("RUNNER_KEEP_DISTURBED")
    behind = taken(5)
    behind.is_invalid = behind.conditions.too_few_clean = True
    behind.conditions.rounds = behind.conditions.set_aside = behind.conditions.causes["our client fell behind"] = 3
    reports = run({"rate": 5}, {"base": [taken(50)], "other": [behind]})
    [row] = rows_of(reports[1])
    assert [row[key] for key in ("latency_p50_ms", "throughput", "goodput", "speedup")] == [None] * 4
    assert "the result is invalid: our client fell behind" in reports[1].warnings[0].message
    assert advise(reports).choice is None


def test_compare_fails_a_capacity_that_has_halved_though_its_latency_is_the_same():
    old, new = (
        {"spec": SimpleNamespace(reports=run({"rate": "max"}, {"a": [taken(50, n)]}), unreadable=[])} for n in (20, 10)
    )
    assert [check.outcome for check in compare(old, new, Limits())] == ["pass", "fail"]
    assert {check.outcome for check in compare(old, old, Limits())} == {"pass"}


def test_chance_on_either_side_of_a_limit_does_not_choose_a_twin():
    def missing(*counts):
        return Taken([window_of([200] * count + [50] * (100 - count)) for count in counts])

    reports = run(
        {"rate": [5, 10]}, {"a": [taken(50, 5), missing(8, 11, 13)], "twin": [taken(50, 5), missing(7, 10, 12)]}
    )
    assert advise(reports).headline.startswith("Keep a: it holds the limits at 5/s")


def test_failures_that_no_gate_accepts_are_never_advised():
    sides = {"a": [taken(50, count=200)], "sheds": [taken(50, 20, failed=18, count=200)]}
    advice = advise(run({"rate": "max"}, sides))
    assert advice.headline.startswith("Keep a") and "sheds failed up to 9.00% of the requests" in " ".join(advice.notes)
    assert "sheds: " in advise(run({"rate": "max"}, sides, gate={"max_error_rate": 0.1})).headline


@pytest.mark.parametrize(("count", "holds"), [(149, "unclear"), (150, "pass")])
def test_a_capacity_from_short_windows_is_only_likely(count, holds):
    [report] = run({"rate": "max"}, {"a": [taken(50, count=count)]})
    assert report.shapes[0].under_load.holds == holds
    assert [each.code for each in report.warnings] == ["few_requests"] * (holds == "unclear")


@pytest.mark.parametrize(("before", "outcome"), [(0, "fail"), (1, "fail"), (9, "pass")])
def test_compare_fails_on_more_failures(before, outcome):
    old, new = (
        {"spec": SimpleNamespace(reports=run({"rate": 10}, {"a": [taken(50, failed=n)]}), unreadable=[])}
        for n in (before, 9)
    )
    assert min(check.outcome for check in compare(old, new, Limits())) == outcome


def test_failures_in_a_single_launch_break_a_gate():
    windows = Taken([*taken(50).windows[:1], *taken(50, failed=77).windows[:1]])
    [report] = run({"rate": 10}, {"a": [windows]}, gate={"max_error_rate": 0})
    assert [check.outcome for check in check_gates([report]) if "max_error_rate" in check.name] == ["fail"]
