"""Writes one load's windows into its report: the figures, the comparison with the baseline, and the warnings."""

import math
from collections.abc import Iterator
from statistics import fmean

from runner.core.records import Cost, Notice
from runner.engine.disturbance import disturbance_of
from runner.engine.trial import Trial
from runner.results import speed, warnings, wording
from runner.results.load import LoadResult, Probe
from runner.results.report import Phase, ShapeResult
from runner.scenarios.serving import figures
from runner.scenarios.serving.loads import Load, table_of, window_s
from runner.scenarios.serving.windows import Taken
from runner.spec.serving import Limits, Serving

PHASE = "serve"
_LATENCIES_IN_A_WINDOW = 4  # With fewer, a queue has no time to form.
# Misses come in bursts, which a short window seldom holds. With room for fewer, simulated queues were overrated by 10%.
_MISSES_IN_A_WINDOW = 15


def conclude_load(
    trial: Trial, load: Load, result: ShapeResult, taken: Taken, partner: Taken | None, *, together: bool
) -> None:
    """`partner` is the baseline's."""
    windows, limits, phase = taken.windows, table_of(trial.job).limits, result.phases[PHASE]
    if not any(window.errors for window in windows):
        result.status, result.reason = "failed", "no request of the trace fell into a window; raise timing.seconds"
        return
    found = result.under_load = LoadResult(kind=load.kind, is_invalid=taken.is_invalid)
    found.concurrency = int(load.amount) if load.kind == "concurrency" else None
    found.rate = {"rate": load.amount, "trace": fmean(window.offered_per_s for window in windows)}.get(load.kind)
    figures.fill(found, windows, limits)
    _fill_phase(phase, taken)
    if load.kind == "capacity":
        _fill_capacity(found, taken, table_of(trial.job))
    if (price := trial.job.price_per_hour) and (found.capacity if load.kind == "capacity" else not found.overloaded):
        found.cost_per_million = figures.cost_of(windows, limits, price)
    result.status = "ok"
    result.disturbance = disturbance_of(side.conditions for side in (taken, partner) if side)
    if partner and not result.is_disturbed:
        _compare(found, phase, taken, partner, limits)
        result.pairing = ("interleaved" if together else "alternating") if phase.speedup else None
    for notice in _notices(trial, load, result, taken):
        trial.warn(notice)


def _fill_phase(phase: Phase, taken: Taken) -> None:
    windows = taken.windows
    phase.latency = figures.latency_of(windows)
    phase.throughput, phase.throughput_unit = fmean(window.per_s for window in windows), "requests/s"
    good = ([ms for ms, error in zip(each.latency_ms, each.errors, strict=True) if not error] for each in windows)
    phase.samples = [[[round(ms, 3) for ms in times]] for times in good]
    if all(joules := [window.energy_j or 0 for window in windows]):
        phase.cost = phase.cost or Cost()
        phase.cost.energy_j, phase.cost.methods["energy_j"] = fmean(joules), str(windows[0].energy_method)


def _fill_capacity(found: LoadResult, taken: Taken, serving: Serving) -> None:
    """Its windows were chosen for having held, so they cannot be judged as others are."""
    limits, in_a_window = serving.limits, found.requests // len(taken.windows)
    for rate, window, held in taken.probes:
        median_ms = figures.percentile_of([window], "latency", 50)
        found.probes.append(Probe(rate=rate, per_s=window.per_s, latency_p50_ms=median_ms, holds=held))
    if not all(taken.capacities):
        found.holds, found.likely_holds = "fail", False
        found.why = "; ".join(filter(None, ["in some launch even the lowest rate did not hold", found.why]))
    elif found.requests < (needed := _needed(limits)):
        found.holds, found.likely_holds = "unclear", False
        found.why = f"{found.requests:,} requests are too few to find it, which takes {needed:,}"
    else:
        found.holds, found.likely_holds, found.why = "pass", True, ""
        found.capacity = figures.figure_of(taken.capacities)
        if in_a_window < _needed_in_a_window(serving):
            found.holds = "unclear"
            found.why = f"{in_a_window:,} requests in a window are too few, so the capacity may be a tenth too high"


def _needed_in_a_window(serving: Serving) -> int:
    is_random = serving.arrivals == "poisson" and serving.limits.by_measure()
    return math.ceil(round(_MISSES_IN_A_WINDOW * 100 / (100 - serving.limits.percentile), 6)) if is_random else 0


def _needed(limits: Limits) -> int:
    return max(speed.SAMPLES_FOR_P90, figures.least_requests(limits.percentile) if limits.by_measure() else 0)


def _compare(found: LoadResult, phase: Phase, ours: Taken, partner: Taken, limits: Limits) -> None:
    if len(partner.windows) != len(ours.windows) or not any(window.errors for window in partner.windows):
        return
    figures.fill(theirs := LoadResult(kind=found.kind), partner.windows, limits)
    if any(figures.short_of_tokens(side.windows) for side in (ours, partner)):
        return
    if found.kind == "capacity":
        if found.capacity and theirs.requests >= _needed(limits):
            phase.speedup = figures.ratio_of(ours.capacities, partner.capacities)
        return
    if found.overloaded or theirs.overloaded:  # Its latencies then tell only how long the window was.
        return
    pairs = [pair for pair in zip(partner.windows, ours.windows, strict=True) if pair[0].errors]
    sides = [[pair[side] for pair in pairs] for side in (0, 1)]
    for name, percentiles in (("ttft", found.ttft), ("tpot", found.tpot)):
        if percentiles:
            percentiles.speedup = figures.ratio_of(*(figures.medians_of(side, name) for side in sides))
    if found.kind == "concurrency":
        phase.speedup = figures.ratio_of(*([window.per_s for window in side] for side in sides[::-1]))
    else:
        phase.speedup = figures.ratio_of(*(figures.medians_of(side, "latency") for side in sides))


def _notices(trial: Trial, load: Load, result: ShapeResult, taken: Taken) -> Iterator[Notice]:
    found, phase, timing = result.under_load, result.phases[PHASE], trial.job.timing
    assert found
    if taken.is_invalid and result.disturbance:
        message = f"At {load}, the result is invalid: {result.disturbance.seen}."
        remedy = "Lower the load, stop other work, or use a machine with four cores or more, where the client gets one."
        yield Notice(code="client_behind", message=message, remedy=remedy)
    else:
        yield from warnings.about_other_work(result, str(load), 0)
    yield from [warnings.DISTURBANCE_UNKNOWN] * taken.conditions.is_blind
    yield from [warnings.ALTERNATING] * (result.pairing == "alternating")
    if failed := sum(found.errors.values()):
        kind = max(found.errors, key=found.errors.__getitem__)
        said = next(window.first_errors[kind] for window in taken.windows if kind in window.first_errors)
        kinds = ", ".join(f"{count:,} {name}" for name, count in found.errors.items())
        message = f"At {load}, {failed:,} of {found.requests:,} requests failed ({kinds}). The server {said}"
        yield Notice(code="requests_failed", message=message, remedy="Lower the load, or see the log.", figure=failed)
    if "too few" in found.why and not result.is_disturbed:
        serving, is_search = table_of(trial.job), load.kind == "capacity"
        needed = max(_needed(serving.limits), is_search * timing.launches * _needed_in_a_window(serving))
        seconds = math.ceil(1.1 * timing.seconds * needed / found.requests)
        remedy = f"Set timing.seconds to {seconds}, or lower serving.limits.percentile."
        yield Notice(code="few_requests", message=f"At {load}, {found.why}.", remedy=remedy, figure=found.requests)
    latency_ms = phase.latency.p50_ms if phase.latency else 0
    if found.overloaded:  # The queue itself has made most of them long.
        latency_ms = min((ms for [times] in phase.samples for ms in times), default=0)
    if load.kind != "concurrency" and _LATENCIES_IN_A_WINDOW * latency_ms > 1000 * window_s(trial.job):
        message = f"At {load}, a request takes {wording.duration(latency_ms)}, so a queue has no time to form."
        seconds = math.ceil(2 * _LATENCIES_IN_A_WINDOW * latency_ms / 1000 * timing.launches)
        yield Notice(code="short_window", message=message, remedy=f"Set timing.seconds to {seconds}.")
    if 10 * (whole := sum(int(figures.in_one_piece(window).sum()) for window in taken.windows)) > found.requests:
        message = f"At {load}, {whole:,} of {found.requests:,} replies came in one piece, so their TPOT is unknown."
        yield Notice(code="buffered", message=message, remedy="Turn off buffering in the server or its proxy.")
    if cut := sum(window.cut for window in taken.windows):
        message = f"{cut:,} of the trace's {found.requests:,} requests were cut to the model's limit"
        yield Notice(code="truncated", message=message, remedy="Use a model with a longer context.", figure=cut)
