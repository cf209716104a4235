"""Decides what to measure next, and which candidates go on to the held-out rows. It measures nothing itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from runner.engine.worker import StageError
from runner.results.speed import REAL
from runner.tuning.deadline import OutOfTimeError
from runner.tuning.goal import Goal, Loss
from runner.tuning.measurements import DisturbedError, Measurer, UnavailableError
from runner.tuning.recipes import Recipe

# Each more that is tried on the held-out rows is one more chance to pass by luck.
MOST_FINALISTS = 3
# Excluding layers costs speed and many builds, so it must have this much of a lead to work with.
_LEAD_TO_REPAIR = 1.15
# A recipe that is far off is worth saving only if this share of its error lies in at most that share of its layers.
_MOST_ERROR, _FEW_LAYERS = 0.8, 0.25

Fate = Literal["within budget", "over budget", "too slow", "disturbed", "failed", "left out", "out of time"]


@dataclass
class Attempt:
    recipe: Recipe
    fate: Fate = "out of time"
    speedup: float | None = None
    loss: Loss | None = None
    reason: str = ""
    objection: str | None = None  # Why it is over budget.

    @property
    def risk(self) -> float:
        """The share of changed answers. Gains and losses cancel in the score by luck, but not here."""
        return 1 - self.loss.agreement.value if self.loss and self.loss.agreement else 1


class Search:
    def __init__(self, measurer: Measurer, goal: Goal) -> None:
        self._measurer, self._goal = measurer, goal
        self.attempts: list[Attempt] = []
        self.out_of_time = False

    def run(self, recipes: Sequence[Recipe]) -> None:
        try:
            for recipe in (each for each in recipes if not each.last_resort):
                self._try(recipe)
            for attempt in sorted(self.attempts, key=lambda attempt: -(attempt.speedup or 0)):
                self._exclude_layers(attempt)
            for recipe in (each for each in recipes if each.last_resort):
                self._try_last_resort(recipe)
        except OutOfTimeError:
            self.out_of_time = True
            begun = {attempt.recipe.label for attempt in self.attempts}
            self.attempts += [Attempt(recipe) for recipe in recipes if recipe.label not in begun]

    def finalists(self) -> list[Attempt]:
        """The fastest within the budget, then those to fall back on should the held-out rows disagree."""
        if chosen := self._leaders(self.attempts):
            return chosen
        # Only --strict leaves any here. The held-out rows may settle what the search's rows could not.
        likely = [each for each in self.attempts if each.loss and self._goal.is_likely(each.loss)]
        return [min(likely, key=lambda each: each.risk)] if likely else []

    def _reserve_time(self, finalists: Sequence[Attempt]) -> None:
        """The next candidate may join them. It is faster than the baseline, so it costs no more than a finalist."""
        self._measurer.reserve_time([each.recipe.label for each in [*finalists, *finalists[-1:]][:MOST_FINALISTS]])

    def _try(self, recipe: Recipe) -> Attempt:
        self._reserve_time(self.finalists())
        attempt = Attempt(recipe)
        self.attempts.append(attempt)
        if not recipe.excluded and (relative := self._far_off_relative(recipe)):
            attempt.fate, attempt.reason = "left out", f"{relative.recipe.label} rounds alike, and is far off"
            return attempt
        try:
            attempt.fate = self._examine(attempt)
        except DisturbedError as error:
            attempt.fate, attempt.reason = "disturbed", str(error)
        except StageError as error:
            attempt.fate, attempt.reason = "left out" if isinstance(error, UnavailableError) else "failed", str(error)
        return attempt

    def _far_off_relative(self, recipe: Recipe) -> Attempt | None:
        family = (each for each in self.attempts if recipe.family and each.recipe.family == recipe.family)
        return next(filter(self._is_far_off, family), None)

    def _is_far_off(self, attempt: Attempt) -> bool:
        return bool(attempt.loss and self._goal.is_far_off(attempt.loss))

    def _examine(self, attempt: Attempt) -> Fate:
        """The cheapest test comes first."""
        recipe = attempt.recipe
        attempt.speedup = self._measurer.speedup(recipe)
        if attempt.speedup <= self._speed_to_beat(recipe):
            return "too slow"
        if (few := self._measurer.screen(recipe)) and self._goal.is_ruled_out(few):
            attempt.loss = few
        else:
            attempt.loss = self._measurer.score(recipe)
        attempt.objection = self._goal.objection(attempt.loss)
        return "over budget" if attempt.objection else "within budget"

    def _try_last_resort(self, recipe: Recipe) -> None:
        if any(each.recipe.backend != recipe.backend for each in self._leaders(self.attempts)):
            self.attempts.append(Attempt(recipe, "left out", reason="slow to build, and another backend qualifies"))
        else:
            self._try(recipe)

    def _speed_to_beat(self, recipe: Recipe) -> float:
        rivals = self._leaders([each for each in self.attempts if each.recipe.name != recipe.name])
        return max(REAL, self._speed(rivals[-1])) if self._is_enough(rivals) else REAL

    def _exclude_layers(self, full: Attempt) -> None:
        leaders = self._leaders(self.attempts)
        repair = full.fate == "over budget" and all(
            self._speed(full) > _LEAD_TO_REPAIR * self._speed(leader) for leader in leaders
        )
        if not ((repair or self._needs_fallback(full.recipe)) and full.recipe.can_exclude):
            return
        self._reserve_time(leaders)
        try:
            errors = self._measurer.rank(full.recipe)
        except StageError as error:
            full.reason = f"its layers could not be ranked: {error}"
            return
        layers = list(errors)
        if repair and self._is_far_off(full):
            self._try_to_save(full, errors)
        elif repair:
            self._find_fewest(full.recipe, layers)
        while self._needs_fallback(full.recipe):
            last = max(self._variants(full.recipe), key=lambda each: len(each.recipe.excluded))
            count = _doubled(len(last.recipe.excluded), len(layers))
            if count is None or last.fate in ("too slow", "disturbed", "failed"):
                return
            self._try(full.recipe.excluding(layers[:count]))

    def _try_to_save(self, full: Attempt, errors: dict[str, float]) -> None:
        """One build shows whether the worst layers are to blame."""
        layers, most = list(errors), _MOST_ERROR * sum(errors.values())
        count = 1 + sum(error < most for error in accumulate(errors.values()))
        if count > max(1, _FEW_LAYERS * len(layers)) or count == len(layers):
            full.reason = "its error is spread over many layers, so none was excluded"
            return
        tried = self._try(full.recipe.excluding(layers[:count]))
        if self._is_far_off(tried):
            full.reason = f"it is far off without its {count} worst layers too, so no more were excluded"
        elif tried.fate == "over budget":
            self._find_fewest(full.recipe, layers, too_few=count)
        elif tried.fate in ("within budget", "too slow"):
            self._find_fewest(full.recipe, layers, enough=count)

    def _find_fewest(self, recipe: Recipe, layers: list[str], too_few: int = 0, enough: int | None = None) -> None:
        """Doubles the number of exclusions until that is enough or too slow, then bisects."""
        while enough is None or enough - too_few > 1:
            count = _doubled(too_few, len(layers)) if enough is None else (too_few + enough) // 2
            if count is None or (fate := self._try(recipe.excluding(layers[:count])).fate) in ("disturbed", "failed"):
                return
            too_few, enough = (count, enough) if fate == "over budget" else (too_few, count)

    def _needs_fallback(self, recipe: Recipe) -> bool:
        """What only just passed the search may well fail on other rows, and a safer variant then saves the day."""
        leaders = self._leaders(self.attempts)
        return {each.recipe.name for each in leaders} == {recipe.name} and not self._is_enough(leaders)

    def _leaders(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        """Of those within the budget, the fastest: as many as it takes to have one that is sure to pass."""
        chosen: list[Attempt] = []
        within = (each for each in attempts if each.fate == "within budget")
        for each in sorted(within, key=lambda each: (-self._speed(each), len(each.recipe.excluded))):
            if self._is_enough(chosen):
                break
            # The last place is kept for one that is clearly safer than the others.
            is_safer = self._is_sure(each) or all(each.risk <= other.risk / 2 for other in chosen)
            if len(chosen) < MOST_FINALISTS - 1 or is_safer:
                chosen.append(each)
        return chosen

    def _is_enough(self, leaders: Sequence[Attempt]) -> bool:
        return len(leaders) == MOST_FINALISTS or any(map(self._is_sure, leaders))

    def _is_sure(self, attempt: Attempt) -> bool:
        return bool(attempt.loss and self._goal.needs_no_fallback(attempt.loss))

    def _speed(self, attempt: Attempt) -> float:
        """More exclusions cannot be faster than fewer, whatever a quick timing says."""
        variants = self._variants(attempt.recipe)
        fewer = [each for each in variants if len(each.recipe.excluded) < len(attempt.recipe.excluded)]
        return min(each.speedup or 0 for each in [attempt, *(each for each in fewer if each.fate == "within budget")])

    def _variants(self, recipe: Recipe) -> list[Attempt]:
        return [each for each in self.attempts if each.recipe.name == recipe.name]


def _doubled(count: int, layers: int) -> int | None:
    """One layer at least must stay quantized."""
    more = min(max(1, 2 * count), layers - 1)
    return more if more > count else None
