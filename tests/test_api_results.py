"""What the API gives back: advice, tables, and comparisons of runs."""

import pytest

import runner
from runner import Comparison, UserError
from tests.support.reports import failed, report, save, scored


def run(ms, number=1):
    changed = scored(0.9, (0, -0.001, 0.001), changed=3, changed_file="fast.changed.csv")
    return [report(quality=scored(0.9), run=number), report("<fast>", ms, 100 / ms, quality=changed, run=number)]


def test_a_stored_run_gives_its_advice_and_a_table_for_notebooks(tmp_path):
    comparison = Comparison.load(save(tmp_path, *run(25)))
    assert comparison.advice.choice == comparison["<fast>"]
    html = comparison._repr_html_()
    assert "<b>Ship &lt;fast&gt;: 4.00x faster" in html and "<td>&lt;fast&gt;</td>" in html
    assert str(tmp_path / "demo") in repr(comparison)


def test_a_run_that_kept_no_files_names_none():
    text = repr(Comparison((*run(25), failed("broken"))))
    assert "<fast> changed 3 of the answers." in text
    assert "changed.csv" not in text and "nonexistent" not in text


def test_a_sweep_has_advice_for_each_spec():
    comparison = Comparison((*run(25), report(spec="other")))
    with pytest.raises(UserError, match="by_spec"):
        _ = comparison.advice
    assert [bool(each.advice.choice) for each in comparison.by_spec().values()] == [True, False]


def test_two_runs_are_compared_from_memory_or_from_disk(tmp_path):
    old, new = save(tmp_path, *run(25)), Comparison(tuple(run(50, 2)))
    found = runner.compare(new, old=old)
    assert (found.holds(), runner.compare(new, old=old, max_slowdown=1.5).holds()) == (False, True)
    assert list(found.to_dataframe().query("outcome == 'fail'")["name"]) == ["speedup at 1 x 128"]
    with pytest.raises(TypeError, match="holds"):
        bool(found)
