from runner.tuning.verdict import judge
from tests.support.reports import failed, report, scored

GATE = {"max_score_drop": 0.01}
BASELINE = report(quality=scored(0.9), gate=GATE)


def finalist(name, speedup, delta=0.0, margin=0.005, gate=GATE):
    return report(name, 10, speedup, gate=gate, quality=scored(0.9 + delta, (delta, delta - margin, delta + margin)))


def winner(*finalists, strict=False):
    chosen = judge([BASELINE, *finalists], strict=strict).winner
    return chosen and chosen.experiment


def test_the_searchs_order_holds_unless_another_is_clearly_faster():
    assert winner(finalist("a", 6), finalist("b", 6.05)) == "a"
    assert winner(finalist("a", 6), finalist("b", 7)) == "b"


def test_a_miss_on_the_held_out_rows_passes_the_turn_to_the_next():
    reports = [BASELINE, failed("a", gate=GATE), finalist("b", 9, -0.011), finalist("c", 2)]
    verdict = judge(reports, strict=False)
    assert verdict.winner.experiment == "c"
    assert "crashed" in verdict.objections["a"] and "misses max_score_drop: 0.0110" in verdict.objections["b"]


def test_strict_demands_the_bounds():
    for doubtful in (finalist("a", 6, -0.008), finalist("a", (1.2, 0.9, 1.6))):
        assert winner(doubtful) == "a" and winner(doubtful, strict=True) is None


def test_a_winner_is_faster_and_meets_the_whole_gate():
    assert winner(finalist("a", 1.01), finalist("b", 0.5), finalist("c", 3, gate=GATE | {"max_ram_mb": 100})) is None


def test_nothing_wins_without_a_baseline():
    assert judge([failed("base"), finalist("a", 6)], strict=False).winner is None
