from pathlib import Path

import pytest

from runner.core.records import Notice
from runner.results.advice import advise
from runner.results.decision import check_gates
from runner.results.report import Report
from runner.results.wording import figure, signed
from tests.support.reports import failed, phase, report, scored, shape

BASE = report(quality=scored(0.91))
SAFE = report("safe", 50, 2, quality=scored(0.91, (0, -0.004, 0.004)))


def fast(change=(-0.005, -0.014, 0.005), speedup=(5.5, 5.2, 5.8), **fields):
    return report("fast", 18, speedup, ram=300, quality=scored(0.91 + change[0], change), **fields)


def test_the_fastest_is_shipped_with_its_gain_and_its_cost():
    advice = advise([BASE, SAFE, fast(), failed("broken")])
    assert advice.headline == (
        "Ship fast: 5.50x faster, 5.20 to 5.80; accuracy -0.5 points, -1.4 to +0.5; a third of the memory."
    )
    assert advice.notes == ["872 examples cannot rule out a loss of 1.4 points; score more to narrow that."]


@pytest.mark.parametrize(
    ("candidate", "why"),
    [
        (fast((-0.015, -0.02, -0.01)), "loses quality (accuracy -1.5 points, -2.0 to -1.0)"),
        (fast((-0.03, -0.07, 0.01)), "loses quality"),
        (fast(gate={"max_ram_mb": 200}), "misses max_ram_mb"),
        (fast(gate={"max_score_drop": 0.001}), "probably misses max_score_drop"),
        (fast(speedup=(3, 0.9, 10)), "has an unclear speedup"),
        (fast(shapes=[shape(forward=phase(1, 20)), shape(8, forward=phase(9, 0.8))]), "is slower at 8 x 128"),
        (report("fast", 18, 5.5), "has no score"),
        (fast(speedup=(2.01, 1.9, 2.1)), "is not clearly faster than that, and loses more"),
    ],
)
def test_a_faster_candidate_is_passed_over_with_the_reason(candidate, why):
    advice = advise([BASE, SAFE, candidate])
    assert advice.choice is SAFE
    assert advice.notes[-1].startswith(f"fast {why}")


def test_answers_that_were_never_compared_are_not_shipped():
    warnings = [Notice(code="labels_differ", message="", remedy="")]
    unlabelled = scored(None, metric=None)
    base, other = report(quality=unlabelled), report("fast", 18, 5.5, quality=unlabelled, warnings=warnings)
    advice = advise([base, other])
    assert advice.choice is base and "not compared with the baseline's" in " ".join([advice.headline, *advice.notes])


def test_a_gate_can_accept_a_loss_which_is_still_stated():
    advice = advise([BASE, SAFE, fast((-0.03, -0.06, -0.02), gate={"max_score_drop": 0.05})])
    assert advice.choice.experiment == "fast" and "accuracy -3.0 points" in advice.headline
    assert advice.notes[0].startswith("It may miss max_score_drop")


@pytest.mark.parametrize("speedup", [1.0, 0.5, (1.2, 0.9, 1.5)])
def test_without_a_clear_gain_the_baseline_stays(speedup):
    assert advise([BASE, fast(speedup=speedup)]).choice is BASE


def test_a_baseline_that_misses_the_gate_is_not_kept():
    base = report(quality=scored(0.91), gate={"max_ram_mb": 500})
    assert advise([base, fast(speedup=1.0, gate={"max_ram_mb": 500})]).choice.experiment == "fast"
    assert advise([base, fast(gate={"max_ram_mb": 100})]).choice is None


def test_unmeasured_quality_is_said_and_changed_answers_count():
    advice = advise([report(), report("fast", 20, 5)])
    assert "quality not compared" in advice.headline and "[dataset]" in advice.notes[0]
    unlabelled = report("fast", 20, 5, quality=scored(None, metric=None, agreement=0.8))
    assert advise([report(), unlabelled]).choice.experiment == "base"


@pytest.mark.parametrize("run", [[BASE], [failed("base"), fast()], [BASE, failed("x")], [BASE, fast(shapes=[])]])
def test_nothing_to_compare_gives_no_advice(run):
    assert advise(run).choice is None and advise(run).headline.startswith("No advice")


def test_one_wrong_operator_among_many_is_not_recommended():
    quality = scored(0.995, (-0.005,) * 3, "correctness")
    kernels = report("kernels", shapes=[shape(None, None, operators=phase(1, 2))], quality=quality)
    kernels.config["scenario"] = "operators"
    assert advise([report(), kernels]).notes == ["kernels has operators that are wrong, crash or hang."]


def test_figures_keep_their_digits_and_a_small_loss_its_sign():
    assert [figure(value) for value in (0.001234, 9.996, 87.14, 12345.6)] == ["0.00123", "10.0", "87.1", "12,346"]
    assert [signed(share) for share in (-0.0003, -1e-9, -0.0, 0.0123)] == ["-0.03", "-0.01", "0.0", "+1.2"]


def test_a_later_first_token_is_named():
    def generating(name, prefill, generate):
        return report(name, shapes=[shape(1, 32, 16, prefill=phase(9, prefill), generate=phase(90, generate))])

    advice = advise([generating("base", None, None), generating("fast", 0.5, 2)])
    assert advice.notes[0] == "Its first token comes later at 1 x 32 + 16 (0.500x the speed, 0.495 to 0.505)."


@pytest.mark.parametrize(
    ("fields", "verb", "said"),
    [
        ({}, "Ship", "the baseline's weights and dtype"),
        ({"quantization": "dynamic int8"}, "Try", "may differ"),
        ({"model": "org/other"}, "Try", "may differ"),
        ({"config": {"no_weights": True}}, "Try", "weights were random"),
    ],
)
def test_without_data_only_the_baselines_own_weights_are_shipped(fields, verb, said):
    advice = advise([report(), report("fast", 20, 5, **fields)])
    assert advice.headline.startswith(f"{verb} fast: ") and said in advice.notes[0]


def sized(name, speedup, fits, end="out_of_memory", **fields):
    """Timed at a small shape, and at a large one if it `fits`."""
    large = shape(64, forward=phase(640, None if fits == "alone" else speedup)) if fits else shape(64, status=end)
    return report(name, shapes=[shape(forward=phase(10, speedup)), large], status="ok" if fits else end, **fields)


@pytest.mark.parametrize(
    ("base_fits", "fits", "start", "note"),
    [
        (False, False, "Ship fast, but not for 64 x 128: 2.00x", "base, fast ran out of memory."),
        (True, False, "Ship fast, but not for 64 x 128: 2.00x", "fast ran out of memory; base did not."),
        (False, "alone", "Ship fast: 2.00x", "base ran out of memory; fast did not."),
    ],
)
def test_the_shapes_that_fit_get_advice(base_fits, fits, start, note):
    advice = advise([sized("base", None, base_fits), sized("fast", 2, fits)])
    assert advice.headline.startswith(start)
    assert advice.notes[0] == f"The advice does not hold at 64 x 128, where {note}"


@pytest.mark.parametrize("gate", [{"min_speedup": 1.5}, {"max_latency_ms": 1000}, {"max_ram_mb": 10**6}])
@pytest.mark.parametrize("base_fits", [True, False])
def test_a_candidate_whose_gate_fails_for_want_of_memory_is_not_advised(gate, base_fits):
    run = [sized("base", None, base_fits, gate=gate), sized("fast", 2, False, gate=gate)]
    assert [check.outcome for check in check_gates(run) if check.experiment == "fast"] == ["fail"]
    assert advise(run).choice is not run[1]


def test_a_candidate_that_fits_every_shape_is_preferred_and_a_crash_is_not_excused():
    run = [sized("base", None, True), sized("all", 2, True), sized("small", 5, False), sized("x", 9, False, "failed")]
    advice = advise(run)
    assert advice.choice is run[1]
    assert advice.notes[-1] == "small is faster where it fits, but ran out of memory at 64 x 128."


def test_a_real_baseline_that_ran_out_of_gpu_memory_at_one_shape():
    baseline = Report.load(Path(__file__).parents[1] / "fixtures" / "reports" / "oom" / "fp32.json")
    assert advise([baseline]).headline == "No advice: there is only one experiment."
    candidate = baseline.model_copy(update={"experiment": "twin"}, deep=True)
    candidate.shapes[0].phases["forward"].speedup = phase(1, 1.0).speedup
    advice = advise([baseline, candidate])
    assert advice.headline.startswith("Keep fp32, but not for 40000 x 512: ")
    assert advice.notes[0] == "The advice does not hold at 40000 x 512, where fp32, twin ran out of memory."


@pytest.mark.parametrize(("score", "choice"), [(0.0, "base"), (0.5, "fast")])
def test_a_score_with_nothing_to_lose_vouches_for_no_candidate(score, choice):
    quality = scored(score, (0, -0.004, 0.004), agreement=0.7, agreement_low=0.67, agreement_high=0.73)
    assert advise([report(quality=scored(score)), report("fast", 20, 5, quality=quality)]).choice.experiment == choice
