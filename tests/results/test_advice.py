import pytest

from runner.records import Notice
from runner.results.advice import advise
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
    base, other = report(quality=scored(None)), report("fast", 18, 5.5, quality=scored(None), warnings=warnings)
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
    assert advise([report(), kernels]).notes == ["kernels has operators that are wrong, crash or hang."]


def test_figures_keep_their_digits_and_a_small_loss_its_sign():
    assert [figure(value) for value in (0.001234, 9.996, 87.14, 12345.6)] == ["0.00123", "10.0", "87.1", "12,346"]
    assert [signed(share) for share in (-0.0003, -1e-9, -0.0, 0.0123)] == ["-0.03", "-0.01", "0.0", "+1.2"]


def test_a_later_first_token_is_named():
    def generating(name, prefill, generate):
        return report(name, shapes=[shape(1, 32, 16, prefill=phase(9, prefill), generate=phase(90, generate))])

    advice = advise([generating("base", None, None), generating("fast", 0.5, 2)])
    assert advice.notes[0] == "Its first token comes later at 1 x 32 + 16 (0.500x the speed, 0.495 to 0.505)."
