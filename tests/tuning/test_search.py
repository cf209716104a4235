"""The search's decisions, on scripted figures."""

from hypothesis import given
from hypothesis import strategies as st

from runner.engine.worker import StageError
from runner.results.checks import Estimate
from runner.tuning.deadline import OutOfTimeError
from runner.tuning.goal import Goal, Loss
from runner.tuning.measurements import DisturbedError, UnavailableError
from runner.tuning.recipes import Recipe
from runner.tuning.search import MOST_FINALISTS, Search

LAYERS = [f"layer{index}" for index in range(20)]


def loss(drop, margin=0.02, changed=0.02):
    return Loss(400, Estimate(drop, drop - margin, drop + margin), Estimate.exactly(1 - changed))


SURE, LIKELY, OVER, BROKEN = loss(0, 0.005, 0), loss(0.005), loss(0.02), loss(0.3)


class Scripted:
    """For each name, a speedup and a loss. Either may be an error, or a function of the number of exclusions."""

    decay = 0.6  # Of the error, from each layer to the next: the worst four hold most of it.

    def __init__(self, script, calls_allowed=1000):
        self.script, self.calls, self.reserved, self.calls_allowed = script, [], [], calls_allowed

    def _answer(self, what, recipe, column):
        if len(self.calls) >= self.calls_allowed:
            raise OutOfTimeError
        self.calls.append((what, recipe.label))
        if isinstance(value := self.script[recipe.name][column], Exception):
            raise value
        return value(len(recipe.excluded)) if callable(value) else value

    def reserve_time(self, labels):
        self.reserved.append(labels)

    def speedup(self, recipe):
        return self._answer("speedup", recipe, 0)

    def screen(self, recipe):
        return self._answer("screen", recipe, 1)

    def score(self, recipe):
        return self._answer("score", recipe, 1)

    def rank(self, recipe):
        self._answer("rank", recipe, 0)
        return {name: self.decay**place for place, name in enumerate(LAYERS)}


def recipe_named(name):
    table = {"backend": "pytorch" if name.startswith("torch") else "onnxruntime"}
    quantization = (
        {"quantization": {"mode": "static", "exclude": [name.removesuffix("_bf16")]}} if "int8" in name else {}
    )
    return Recipe(name, table | quantization, last_resort="compile" in name)


def search(*, strict=False, calls_allowed=1000, **script):
    lab = Scripted(script, calls_allowed)
    done = Search(lab, Goal(0.01, strict=strict))
    done.run(list(map(recipe_named, script)))
    return done, lab


def finalists(done):
    return [attempt.recipe.label for attempt in done.finalists()]


def fates(done):
    return {attempt.recipe.label: attempt.fate for attempt in done.attempts}


def test_the_fastest_within_the_budget_leads_and_a_safe_one_follows():
    done, _ = search(a=(2, SURE), b=(5, LIKELY), c=(9, OVER), d=(7, LIKELY), e=(4, LIKELY))
    assert finalists(done) == ["d", "b", "a"]


def test_a_candidate_that_cannot_become_a_finalist_is_not_scored():
    done, lab = search(fast=(5, SURE), slow=(3, SURE), slower_than_baseline=(0.9, SURE))
    assert finalists(done) == ["fast"]
    assert [call for call in lab.calls if call[1] != "fast"] == [
        ("speedup", "slow"),
        ("speedup", "slower_than_baseline"),
    ]


def test_a_candidate_whose_timing_was_disturbed_is_neither_too_slow_nor_a_finalist():
    done, _ = search(a=(DisturbedError("other work"), SURE), b=(2, SURE))
    assert fates(done) == {"a": "disturbed", "b": "within budget"} and finalists(done) == ["b"]


def test_few_rows_drop_only_what_they_rule_out():
    done, lab = search(broken=(9, BROKEN), doubtful=(8, OVER))
    assert ("score", "broken") not in lab.calls and ("score", "doubtful") in lab.calls
    assert finalists(done) == []


def test_a_failure_ends_only_its_own_candidate():
    crashed, missing = StageError("failed", "crashed"), UnavailableError("failed", "not installed")
    done, _ = search(a=(crashed, SURE), b=(missing, SURE), c=(2, SURE))
    assert fates(done) == {"a": "failed", "b": "left out", "c": "within budget"}


@given(st.integers(1, len(LAYERS) - 1))
def test_it_excludes_the_fewest_layers_in_few_builds(needed):
    # The quick timings are wrong, and favour more exclusions.
    done, _ = search(int8=(lambda count: 6 + count / 100, lambda count: SURE if count >= needed else OVER))
    assert done.finalists()[0].recipe.excluded == tuple(LAYERS[:needed])
    assert len(done.attempts) <= 10


def test_excluding_ends_where_nothing_helps_or_the_speed_is_gone():
    done, _ = search(int8=(6, OVER))
    assert finalists(done) == [] and len(done.attempts[-1].recipe.excluded) == len(LAYERS) - 1
    done, _ = search(int8=(lambda count: 6 - count, lambda count: SURE if count > 9 else OVER), bf16=(4.5, SURE))
    assert finalists(done) == ["bf16"] and max(len(each.recipe.excluded) for each in done.attempts) == 2


def test_layers_are_not_ranked_for_a_candidate_with_no_lead():
    _, lab = search(int8=(6, OVER), other=(5.9, SURE))
    assert ("rank", "int8") not in lab.calls


def test_a_lone_recipe_that_only_just_passes_gets_safer_variants():
    done, _ = search(int8=(6, lambda count: SURE if count >= 4 else LIKELY))
    assert finalists(done) == ["int8", "int8-except-1", "int8-except-4"]


def test_a_strict_goal_that_is_only_just_met_gets_a_fallback():
    assert finalists(search(strict=True, a=(9, loss(0, 0.009)), b=(5, loss(0, 0.001, 0)))[0]) == ["a", "b"]


def test_strict_goes_by_the_bound():
    assert finalists(search(strict=True, a=(9, LIKELY), b=(2, SURE))[0]) == ["b"]
    assert finalists(search(strict=True, a=(9, LIKELY), b=(2, loss(0.005, changed=0.001)))[0]) == ["b"]


def test_compiling_is_a_last_resort():
    assert fates(search(ort=(2, SURE), torch_compile=(9, SURE))[0])["torch_compile"] == "left out"
    assert finalists(search(torch_compile=(9, SURE), torch_bf16=(2, SURE))[0]) == ["torch_compile"]


def test_when_time_runs_out_what_was_found_stands():
    done, lab = search(calls_allowed=4, a=(2, LIKELY), b=(9, SURE), c=(5, SURE))
    assert done.out_of_time and finalists(done) == ["a"]
    assert fates(done) == {"a": "within budget", "b": "out of time", "c": "out of time"}
    assert lab.reserved == [[], ["a", "a"]]  # The second stands for the candidate that may join it.


@given(st.lists(st.tuples(st.floats(0.5, 10), st.sampled_from([SURE, LIKELY, OVER, BROKEN])), max_size=8))
def test_dropping_early_never_loses_the_best(script):
    done, _ = search(**{f"c{index}": each for index, each in enumerate(script)})
    good = [speedup for speedup, found in script if found in (SURE, LIKELY) and speedup > 1.02]
    assert [each.speedup for each in done.finalists()[:1]] == sorted(good)[-1:]
    assert len(done.finalists()) <= MOST_FINALISTS


def test_a_family_that_is_far_off_is_dropped_after_one_try_to_save_it():
    done, lab = search(int8=(9, BROKEN), int8_bf16=(9, SURE), other=(2, SURE))
    assert fates(done) == {
        "int8": "over budget",
        "int8_bf16": "left out",
        "other": "within budget",
        "int8-except-4": "over budget",
    }
    assert "int8 rounds alike" in done.attempts[1].reason and "far off" in done.attempts[0].reason
    assert all(label != "int8_bf16" for _, label in lab.calls)


def test_an_error_that_is_spread_over_all_layers_gets_no_build(monkeypatch):
    monkeypatch.setattr(Scripted, "decay", 0.99)
    done, _ = search(int8=(9, BROKEN))
    assert fates(done) == {"int8": "over budget"} and "spread" in done.attempts[0].reason


def test_a_few_bad_layers_are_still_found():
    done, _ = search(int8=(9, lambda excluded: SURE if excluded >= 2 else BROKEN))
    assert finalists(done) == ["int8-except-2"]
