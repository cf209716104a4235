"""Chooses the cheapest set-up that holds the limits. Without prices, all cost the same by the hour."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from runner.results.advice import Advice, Candidate
from runner.results.picking import Field
from runner.results.rows import Row, grouped
from runner.results.speed import REAL
from runner.scenarios.serving import phrases


@dataclass(frozen=True)
class _Offer:
    """An experiment at the load at which it is cheapest, of those that it holds."""

    candidate: Candidate
    row: Row

    @property
    def name(self) -> str:
        return self.candidate.report.experiment

    @property
    def price(self) -> float:
        return float(self.row["price"] or 1)

    def cost(self, end: str = "") -> float:
        """For a request. At a set rate, all that hold it serve just that many."""
        rate = self.row["rate"] or self.row[f"goodput{end}"]
        return self.price / rate if rate else math.inf


def choose(baseline: Candidate, candidates: Sequence[Candidate]) -> Advice:
    everyone = [baseline, *candidates]
    if len({bool(each.evidence.rows[0]["price"]) for each in everyone}) > 1:
        return Advice(None, "No advice: only some experiments have a price. Set price_per_hour for all, or for none.")
    # Requests of other sizes are other work, so the advice is for the largest.
    sizes = [rows[0] for rows in grouped(baseline.evidence.rows, "sequence_length", "new_tokens")]
    # The baseline is held to no gate, but may fail as many requests as a candidate.
    tolerance = max(each.evidence.limits.get("max_error_rate", 0) for each in everyone)
    found = (_best_offer(each, sizes[-1], tolerance) for each in everyone if not each.decision.objection)
    offers = {offer.name: offer for offer in found if offer}
    reference = offers.get(baseline.report.experiment)
    rivals = Field.of((each.evidence for each in candidates), baseline.evidence)
    better = [
        each
        for each in offers.values()
        if each is not reference and _is_cheaper(each, _close_call(each, baseline) or reference, rivals)
    ]
    best = min(better, key=lambda each: (each.cost(), each.row["latency_p50_ms"] or math.inf), default=reference)
    notes = list(_notes(everyone, offers, best, sizes[-1]))
    if not best:
        return Advice(
            None, "None is good enough: no experiment is known to hold the limits and keep the quality.", notes
        )
    if len(sizes) > 1:
        notes.append("The advice is for that kind of request only.")
    if not best.row["price"] and len({each.report.environment.hardware for each in everyone}) > 1:
        notes.append("The hardware differs, and is taken to cost the same. Set price_per_hour on each experiment.")
    return Advice(best.candidate.report, _headline(best, best is reference, alone=not candidates), notes)


def _at_size(candidate: Candidate, size: Row) -> list[Row]:
    return [
        row
        for row in candidate.evidence.rows
        if all(row[key] == size[key] for key in ("sequence_length", "new_tokens"))
    ]


def _best_offer(candidate: Candidate, size: Row, tolerance: float) -> _Offer | None:
    tolerance = candidate.evidence.limits.get("max_error_rate", tolerance)
    held = (row for row in _at_size(candidate, size) if row["under_load"] and row["under_load"].likely_holds)
    return min(
        (_Offer(candidate, row) for row in held if row["error_rate"] <= tolerance), key=_Offer.cost, default=None
    )


def _close_call(offer: _Offer, baseline: Candidate) -> _Offer | None:
    """The baseline at the same load, if only chance may have put the two on either side of the limits."""
    row = next((row for row in baseline.evidence.rows if row["load"] == offer.row["load"]), None)
    is_close = row and row["under_load"] and row["under_load"].holds == offer.row["under_load"].holds == "unclear"
    return _Offer(baseline, row) if row and is_close and not baseline.decision.objection else None


def _is_cheaper(offer: _Offer, reference: _Offer | None, rivals: Field) -> bool:
    """For certain; or at a set rate and the same price, faster for certain."""
    if not reference:
        return True
    if offer.row["load"] != reference.row["load"]:
        return offer.cost("_low") < reference.cost("_high")
    paired = next((row for row in rivals.widened(offer.candidate.evidence) if row["load"] == offer.row["load"]), None)
    if offer.row["rate"] and offer.price != reference.price:
        return offer.price < reference.price
    return bool(paired and paired["speedup_low"] * reference.price / offer.price > REAL)


def _headline(best: _Offer, is_baseline: bool, *, alone: bool) -> str:
    row, evidence = best.row, best.candidate.evidence
    parts = [phrases.holding(row), phrases.gain(row), phrases.cost(row)]
    if is_baseline:
        parts.append(None if alone else "no candidate is clearly cheaper or faster, and good enough")
    else:
        parts.append(evidence.quality_phrase or "quality not compared")
    verb = "Keep" if is_baseline else "Ship" if best.candidate.decision.is_vouched_for else "Try"
    return f"{verb} {best.name}: {'; '.join(filter(None, parts))}."


def _notes(everyone: list[Candidate], offers: dict[str, _Offer], best: _Offer | None, size: Row) -> Iterator[str]:
    if best:
        if best.row["under_load"].holds != "pass":
            yield f"That is not certain: {best.row['under_load'].why}."
        yield from (reason.text for reason in best.candidate.decision.reasons if not reason.is_objection)
    for each in everyone:
        name = each.report.experiment
        missed = next((row for row in _at_size(each, size) if not row["under_load"].likely_holds), None)
        if each.decision.objection:
            yield f"{name} {each.decision.objection}."
        elif missed:
            yield f"{name} {phrases.missing(missed)}."
        elif name not in offers:
            worst = max(row["error_rate"] for row in _at_size(each, size))
            yield f"{name} failed up to {worst:.2%} of the requests. Set gate.max_error_rate to accept that."
        elif best and offers[name] is not best and offers[name].cost() < best.cost():
            row = offers[name].row
            yield f"{name} may be cheaper, but not for certain: {phrases.gain(row) or phrases.holding(row)}."
