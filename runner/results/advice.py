"""Chooses which experiment of a run to ship, and says why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from runner.results import disturbed, wording
from runner.results.decision import Decision, decide, no_gain
from runner.results.evidence import Evidence
from runner.results.picking import Field
from runner.results.report import Report

_FRACTIONS = {2: "half", 3: "a third of", 4: "a quarter of", 5: "a fifth of"}


@dataclass(frozen=True)
class Advice:
    choice: Report | None
    headline: str
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Candidate:
    report: Report
    evidence: Evidence
    decision: Decision

    @property
    def loss(self) -> float:
        if self.evidence.drop:
            return max(self.evidence.drop.value, 0)
        return 1 - self.evidence.agreement.value if self.evidence.agreement else 0


def advise(reports: Sequence[Report], left_out: Sequence[Report] = ()) -> Advice:
    """The advice on one run of one spec. Where a shape ran out of memory, it is for the others.

    `left_out` are the run's other candidates. They are not advised, but a pick must still allow for them.
    """
    found = [(report, Evidence.of(report)) for report in reports]
    reference = next((evidence for _, evidence in found if evidence.is_baseline), None)
    if reference is None or not reference.finished:
        return Advice(None, "No advice: the baseline did not finish, so there is nothing to compare with.")
    finished = [Candidate(report, each, decide(each, reference)) for report, each in found if each.finished]
    baseline = next(each for each in finished if each.evidence is reference)
    candidates = [each for each in finished if each is not baseline]
    if spoilt := disturbed.summary(each.evidence for each in finished):
        headline = f"No advice: {spoilt}. {disturbed.STOP_OTHER_WORK}, and run again with --resume."
        objected = (each for each in candidates if each.decision.objection)
        return Advice(None, headline, [f"{each.report.experiment} {each.decision.objection}." for each in objected])
    if own := reference.presentation.choose(baseline, candidates):
        return own
    if not any(candidate.evidence.timed for candidate in candidates):
        cause = "speed was not compared" if candidates else "no other experiment finished"
        headline = f"No advice: {cause if len(reports) > 1 else 'there is only one experiment'}."
        shapes = ", ".join(reference.too_large)
        return Advice(None, headline, [f"{reference.experiment} fits at every shape but {shapes}."] if shapes else [])
    return _choose(baseline, candidates, list(map(Evidence.of, left_out)))


def _choose(baseline: Candidate, candidates: list[Candidate], left_out: list[Evidence]) -> Advice:
    missed, everyone = baseline.decision.objection, [baseline, *candidates]
    rivals = Field.of([*(candidate.evidence for candidate in candidates), *left_out], baseline.evidence)
    objections = {
        c.report.experiment: c.decision.objection or (None if missed else _no_gain(c, baseline.evidence, rivals))
        for c in candidates
    }
    best = _best([candidate for candidate in candidates if not objections[candidate.report.experiment]])
    others = [c for c in candidates if c is not best and (best is None or c.evidence.speed > best.evidence.speed)]
    notes = [f"{c.report.experiment} {objections[c.report.experiment] or _second(c, best)}." for c in others]
    if missed:
        notes.insert(0, f"The baseline, {baseline.report.experiment}, {missed}.")
    if best:
        doubts = [reason.text for reason in best.decision.reasons if not reason.is_objection]
        caveats = best.evidence.presentation.caveats(best.report)
        close_call = filter(None, [rivals.close_call(best.evidence)])
        notes = [*_too_large([baseline, best], everyone), *caveats, *doubts, *close_call, *notes]
        return Advice(best.report, _headline(best, baseline), notes)
    notes = [*_too_large([baseline], everyone), *notes]
    if missed:
        return Advice(None, "None is good enough: no experiment meets the gate and keeps the quality.", notes)
    headline = f"Keep {_name(baseline)}: no candidate is clearly faster and good enough."
    return Advice(baseline.report, headline, notes)


def _too_large(concerned: list[Candidate], everyone: list[Candidate]) -> Iterator[str]:
    """Where the advice does not hold, and what fits there."""
    for shape in dict.fromkeys(shape for each in concerned for shape in each.evidence.too_large):
        short = [each.report.experiment for each in everyone if shape in each.evidence.too_large]
        fit = [each for each in everyone if each.report.experiment not in short and not each.decision.objection]
        others = f"; {', '.join(each.report.experiment for each in fit)} did not" if fit else ""
        yield f"The advice does not hold at {shape}, where {', '.join(short)} ran out of memory{others}."


def _name(chosen: Candidate) -> str:
    shapes = ", ".join(chosen.evidence.too_large)
    return chosen.report.experiment + (f", but not for {shapes}" if shapes else "")


def _no_gain(candidate: Candidate, baseline: Evidence, rivals: Field) -> str | None:
    evidence = candidate.evidence
    if reason := evidence.presentation.no_gain(candidate.report, evidence) or no_gain(evidence, baseline):
        return reason
    return (luck := rivals.luck(evidence)) and f"{luck}; to be sure, measure it and the baseline in a new run"


def _best(fit: list[Candidate]) -> Candidate | None:
    """The fastest of those that fit most shapes; but of those that are as fast as that, the one that loses least."""
    if not fit:
        return None
    fewest = min(len(candidate.evidence.too_large) for candidate in fit)
    fit = [candidate for candidate in fit if len(candidate.evidence.too_large) == fewest]
    fastest = max(fit, key=lambda candidate: candidate.evidence.speed)
    close = (candidate for candidate in fit if candidate is fastest or _overlap(candidate.evidence, fastest.evidence))
    return min(close, key=lambda candidate: (candidate.loss, -candidate.evidence.speed))


def _overlap(slower: Evidence, faster: Evidence) -> bool:
    pairs = zip(slower.timed, faster.timed, strict=False)
    return len(slower.timed) == len(faster.timed) and all(a["speedup_high"] >= b["speedup_low"] for a, b in pairs)


def _second(candidate: Candidate, best: Candidate | None) -> str:
    """Why one that is faster than the best, and good enough, was not chosen."""
    if best and len(shapes := candidate.evidence.too_large) > len(best.evidence.too_large):
        return f"is faster where it fits, but ran out of memory at {', '.join(shapes)}"
    return f"is not clearly faster than that, and loses more ({candidate.evidence.quality_phrase})"


def _headline(best: Candidate, baseline: Candidate) -> str:
    by_speed = sorted(best.evidence.timed, key=lambda row: row["speedup"])
    extremes = by_speed if len(by_speed) < 2 else [by_speed[0], by_speed[-1]]
    speeds = [wording.speedup_phrase(row, wording.at(row) if len(extremes) > 1 else "") for row in extremes]
    presentation = best.evidence.presentation
    quality = presentation.quality_phrase or best.evidence.quality_phrase or "quality not compared"
    memory = _memory(best, baseline, "peak_vram_mb", "GPU memory") or _memory(best, baseline, "peak_ram_mb", "memory")
    verb = "Use" if not presentation.ships_model else "Ship" if best.decision.is_vouched_for else "Try"
    return f"{verb} {_name(best)}: {'; '.join(filter(None, [*speeds, _gpus(best, baseline), quality, memory]))}."


def _gpus(best: Candidate, baseline: Candidate) -> str | None:
    """A gain that was bought with more GPUs must not pass for a free one."""
    mine, theirs = (len(each.report.environment.gpus) for each in (best, baseline))
    return f"on {mine} GPUs, where the baseline has {theirs or 'none'}" if mine > max(theirs, 1) else None


def _memory(best: Candidate, baseline: Candidate, column: str, noun: str) -> str | None:
    mine, theirs = best.evidence.peaks.get(column), baseline.evidence.peaks.get(column)
    if not mine or not theirs or best.evidence.too_large != baseline.evidence.too_large:  # Peaks of other shapes.
        return None
    ratio = mine / theirs
    if abs(ratio - 1) < 0.05:
        return f"the same {noun}"
    if ratio > 1:
        return f"{ratio:.1f}x the {noun}"
    parts = round(1 / ratio)
    if parts in _FRACTIONS and abs(ratio * parts - 1) < 0.05:
        return f"{_FRACTIONS[parts]} the {noun}"
    return f"{ratio:.0%} of the {noun}"
