"""Whether an experiment is good enough, and whether it is faster. Advice, gates, `tune` and ranks all ask here."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from runner.results import wording
from runner.results.checks import Check, Outcome
from runner.results.collapse import collapses
from runner.results.evidence import Evidence
from runner.results.limits import LIMITS, can_fail, check_limits, check_timing
from runner.results.report import Report, config_table

# Where the gate has no `max_score_drop` that can fail. A loss that may be noise has to be twice as large to count.
DEFAULT_MAX_DROP = 0.01
# Where it has no such `min_agreement`: without a score, beside one that may miss its limit, and beside any share.
DEFAULT_MIN_AGREEMENT, _BESIDE_AN_UNSURE_SCORE, _BESIDE_A_SHARE = 0.95, 0.8, 0.5
# A baseline that gets less than this share right has little to lose, so its score vouches for no candidate.
_LEAST_TELLING_SCORE = 0.05
MORE_TIME = "set a finer timing.precision, with enough max_seconds, or use a quieter machine"
_NOT_COMPARED = {"labels_differ", "not_paired"}  # Codes of warnings.


@dataclass(frozen=True)
class Reason:
    """Why an experiment is not known to be good enough."""

    outcome: Outcome  # `fail` where that is certain, else `unclear`.
    text: str  # An objection follows the experiment's name. A doubt is a sentence.
    is_objection: bool = True  # Then the experiment is neither recommended nor ranked.


@dataclass(frozen=True)
class Decision:
    checks: list[Check]  # What its gate reports.
    reasons: list[Reason]
    is_vouched_for: bool  # Whether its answers were compared, or come from the baseline's own weights.

    @property
    def verdict(self) -> Literal["good", "undecided", "not good"]:
        if any(reason.outcome == "fail" for reason in self.reasons):
            return "not good"
        return "undecided" if self.reasons else "good"

    @property
    def objection(self) -> str | None:
        """The first reason to pass it over. None if it is good, or undecided with its estimates within the limits."""
        return next((reason.text for reason in self.reasons if reason.is_objection), None)


def decide(candidate: Evidence, baseline: Evidence | None) -> Decision:
    """Judge an experiment's quality, and hold it to its gate. Whether it is faster than the baseline is left aside.

    The baseline itself is judged with no `baseline`, and by the limits that need no comparison.
    """
    if candidate.is_baseline:
        candidate, baseline = replace(candidate, limits=_absolute(candidate.limits)), None
    checks, flaws = list(check_limits(candidate)), list(_flaws(candidate, baseline))
    # A baseline stays the one to keep at the shapes that fit. A candidate's gate holds at every shape, or not at all.
    excused = candidate.too_large if candidate.is_baseline else ()
    misses = [_miss(check) for check in checks if check.outcome != "pass" and check.unmeasured_at not in excused]
    defaults = list(_default_limits(candidate))
    reasons = [*_faults(candidate), *flaws, *misses, *defaults, *_unknowns(candidate, baseline)]
    # A gate on quality must not hold while the advice objects. Missing a default limit leaves it undecided.
    objections = [*flaws, *(replace(reason, outcome="unclear") for reason in defaults if reason.is_objection)]
    if objections and candidate.limits.keys() & {"max_score_drop", "min_agreement"}:
        worst = min(objections, key=lambda reason: reason.outcome != "fail")
        subject = candidate.spec, candidate.experiment, "quality"
        checks.append(Check(*subject, worst.outcome, f"it {worst.text}", strict=candidate.strict))
    is_vouched_for = candidate.drop or candidate.agreement or (baseline and candidate.weights == baseline.weights)
    return Decision(checks, reasons, bool(is_vouched_for) and not candidate.random_weights)


def check_gates(reports: Sequence[Report]) -> list[Check]:
    """The checks of every candidate. A baseline is held to limits of its own, or to all if it ran alone."""
    compared = {(report.spec, report.run) for report in reports if report.experiment != report.baseline}
    found = {(report.spec, report.run, report.experiment): Evidence.of(report) for report in reports}
    checks: list[Check] = []
    for report in reports:
        evidence = found[report.spec, report.run, report.experiment]
        if evidence.is_baseline and (report.spec, report.run) in compared:
            evidence = replace(evidence, limits=_absolute(config_table(report, "experiment").get("gate") or {}))
        if evidence.limits and report.status != "ok":
            detail = f"{report.status}, so its gate is not met"
            checks.append(Check(report.spec, report.experiment, "status", "fail", detail))
        elif evidence.is_baseline:
            checks += check_limits(evidence)
        else:
            checks += decide(evidence, found.get((report.spec, report.run, report.baseline))).checks
        checks += check_timing(evidence)
    return checks


def no_gain(candidate: Evidence, baseline: Evidence) -> str | None:
    """Why a candidate's speed is no reason to leave the baseline."""
    timed, too_large = candidate.timed, {*candidate.too_large, *baseline.too_large}
    if not timed or len(timed) + len(too_large) < len(candidate.rows):
        return "was not compared with the baseline at every shape"
    if row := next((row for row in timed if row["verdict"] == "slower"), None):
        return f"is slower{wording.at(row)} ({wording.speedup_phrase(row)})"
    if row := next((row for row in timed if row["verdict"] == "unclear"), None):
        return f"has an unclear speedup{wording.at(row)} ({wording.speedup_phrase(row)}); {MORE_TIME}"
    return None if any(row["verdict"] == "faster" for row in timed) else "is as fast as the baseline"


def _absolute(gate: Mapping[str, float]) -> dict[str, float]:
    """The limits that need no comparison with a baseline."""
    return {key: gate[key] for key, limit in LIMITS.items() if gate.get(key) is not None and not limit.relative}


def _faults(candidate: Evidence) -> Iterator[Reason]:
    if not candidate.finished or (candidate.too_large and candidate.limits and not candidate.is_baseline):
        shapes = (wording.size_name(row) for row in candidate.rows if row["status"] != "ok")
        yield Reason("fail", " at ".join(filter(None, ["did not finish", next(shapes, "")])))
    elif fault := candidate.presentation.fault(candidate):
        yield Reason("fail", fault)


def _flaws(candidate: Evidence, baseline: Evidence | None) -> Iterator[Reason]:
    """What no limit accepts, as the score and the agreement do not show it."""
    if not candidate.presentation.scores_examples:
        return
    if baseline and candidate.task and baseline.task and candidate.task != baseline.task:
        yield Reason("fail", f"is a model for {candidate.task}, and the baseline one for {baseline.task}")
    elif candidate.metric and candidate.score is None:
        own_fault = baseline and baseline.score is not None
        yield Reason("fail" if own_fault else "unclear", f"has an undefined {candidate.metric}")
    elif baseline and candidate.score is None and baseline.score is not None:
        yield Reason("fail", "has no score, though the baseline has one")
    elif not candidate.drop and _NOT_COMPARED.intersection(candidate.warnings):
        yield Reason("unclear", "has answers that were not compared with the baseline's")
    elif baseline:
        yield from (Reason(*collapse) for collapse in collapses(candidate, baseline))


def _miss(check: Check) -> Reason:
    what = f"{check.name}: {check.detail}"
    if check.is_disturbed:
        return Reason("unclear", f"It was not held to {what}.", is_objection=False)
    if not check.likely:
        return Reason(check.outcome, f"{'misses' if check.outcome == 'fail' else 'probably misses'} {what}")
    if check.strict:
        return Reason("unclear", f"may miss {check.name}, which a strict gate does not allow: {check.detail}")
    remedies = {"min_speedup": MORE_TIME, "max_latency_ms": "raise timing.launches, or use a quieter machine"}
    usual = "raise timing.seconds" if " at " in check.name else "score more examples"
    remedy = remedies.get(check.name.partition(" ")[0], usual)
    return Reason("unclear", f"It may miss {what}. To be sure, {remedy}.", is_objection=False)


def _default_limits(candidate: Evidence) -> Iterator[Reason]:
    """These stand in for a limit on quality that is not set, or that can never fail."""
    drop, agreement, has_limit = candidate.drop, candidate.agreement, can_fail(candidate, "max_score_drop")
    if drop and not has_limit:
        outcome, _ = drop.at_most(DEFAULT_MAX_DROP)
        if not drop.at_most(DEFAULT_MAX_DROP * (1 if drop.low is None or drop.low > 0 else 2))[1]:
            yield Reason(outcome, f"loses quality ({candidate.quality_phrase}); {_remedy(candidate, 'max_score_drop')}")
        elif outcome == "unclear" and drop.high and candidate.rows:
            row = candidate.rows[0]
            size = f"{100 * drop.high:.1f}{wording.change_unit(row)}"
            loss = "a large loss" if wording.change_is_too_wide(row) else f"a loss of {size}"
            text = f"{row['examples']:,} examples cannot rule out {loss}; score more to narrow that."
            yield Reason("unclear", text, is_objection=False)
    if agreement and not can_fail(candidate, "min_agreement"):
        outcome, likely = agreement.at_least(_least_agreement(candidate, has_limit))
        if not likely:
            what = f"only {agreement.value:.1%} of answers equal the baseline's"
            yield Reason(outcome, f"changes answers ({what}); {_remedy(candidate, 'min_agreement')}")
        elif outcome == "unclear" and not drop and agreement.low is not None:
            text = f"As few as {agreement.low:.1%} of its answers may equal the baseline's; score more to narrow that."
            yield Reason("unclear", text, is_objection=False)


def _least_agreement(candidate: Evidence, has_limit: bool) -> float:
    """The less the score proves, the more answers must be the baseline's. A clearly better score needs none."""
    if not (drop := candidate.drop):
        return DEFAULT_MIN_AGREEMENT
    if drop.high is not None and drop.high < 0:
        return 0
    traits, of_baseline = candidate.metric_traits, (candidate.score or 0) + drop.value
    if traits.scale == "share" and traits.higher_is_better and of_baseline < _LEAST_TELLING_SCORE:
        return DEFAULT_MIN_AGREEMENT
    if drop.at_most(candidate.limits["max_score_drop"] if has_limit else DEFAULT_MAX_DROP)[0] != "pass":
        return _BESIDE_AN_UNSURE_SCORE
    return _BESIDE_A_SHARE if candidate.metric_traits.scale == "share" else 0


def _remedy(candidate: Evidence, key: str) -> str:
    if key in candidate.limits:
        return f"gate.{key} = {candidate.limits[key]:g} can never fail, so it is ignored; set a limit that can"
    return f"set gate.{key} to accept that"


def _unknowns(candidate: Evidence, baseline: Evidence | None) -> Iterator[Reason]:
    if candidate.random_weights:
        text = "Its weights were random: measure the real model's quality before you ship it."
    elif candidate.is_baseline or not candidate.presentation.ships_model or candidate.drop or candidate.agreement:
        return
    elif baseline and candidate.weights == baseline.weights and candidate.rows[0]["dtype"]:  # It may be unknown.
        text = "It has the baseline's weights and dtype, but to be sure of its answers, score both on a [dataset]."
    else:
        text = "Its answers may differ from the baseline's: score both on a [dataset] before you ship it."
    yield Reason("unclear", text, is_objection=False)
