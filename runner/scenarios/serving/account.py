"""Sums up one window from what happened to its requests. Pure arithmetic."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean, median

import numpy as np

from runner.results.rows import group_by
from runner.scenarios.serving.driver import Outcome
from runner.scenarios.serving.requests import Served

# A request was sent late if that took both this long and this share of its wait for the first response. Timers are
# coarse, and a thread that wakes may have to wait a few milliseconds for a busy core.
_LATE_S, _LATE_SHARE = 0.01, 0.1
_MOST_LATE, _MOST_STALLED, _MOST_BUSY = 0.02, 0.02, 0.85
# The queue grows if it never gets back within this many requests, or this share of all, of where it began.
_GROWTH, _GROWTH_SHARE = 2, 0.01
_STRAGGLERS = 0.1  # So many of the requests may be slow without telling of a backlog.


def open_account(outcomes: Sequence[Outcome], lead_s: float, end_s: float, *, is_trace: bool = False) -> Served:
    """Where requests came at set times. What was done late counts against the rate, so a backlog is never work.

    A trace's long replies end late on any server. So its requests leave the queue with their first token.
    """
    due, moment = [each for each in outcomes if each.due < end_s], _first if is_trace else _end
    # What leads in to a trace's window was counted in the one before.
    counted = [each for each in due if each.due >= lead_s] or ([] if is_trace else due[-1:])
    served, good = _listed(counted, lead_s), [each for each in due if each.answered]
    served.offered_per_s, served.queue_grows = len(due) / end_s, _grows(counted, due, moment)
    if good:
        # Work begins to come out only a latency after the start. In a growing queue, even the shortest is drawn out.
        shortest = min(moment(each) - each.due for each in good)
        start = min(lead_s, shortest) if served.queue_grows else shortest
        done = list(enumerate(sorted(map(moment, good)), 1))[math.ceil((1 - _STRAGGLERS) * len(good)) - 1 :]
        served.kept_up = min(1, max(count * end_s / len(good) / max(at - start, 1e-9) for count, at in done))
        served.per_s = served.kept_up * len(good) / end_s
        served.tokens_per_s = served.per_s * _tokens(good) / len(good)
    # A burst at the end of a trace's window is no overload.
    served.queue_grows &= not is_trace or served.kept_up < 1 - _STRAGGLERS
    return served


def closed_account(outcomes: Sequence[Outcome], lead_s: float, end_s: float) -> Served:
    """Where each user sends in turn. Each is busy all the time, so whole requests give its rate without an edge."""
    counted, per_s, tokens_per_s = list[Outcome](), 0.0, 0.0
    for own in group_by(outcomes, lambda each: each.user).values():
        after = [each for each in own if each.due >= lead_s]
        kept = after[:1] + [each for each in after[1:] if each.due < end_s]
        good, later = [each for each in kept if each.answered], after[len(kept) :]
        elapsed = (later[0].due if later else _end(kept[-1])) - kept[0].due
        counted, per_s, tokens_per_s = (
            counted + kept,
            per_s + len(good) / elapsed,
            tokens_per_s + _tokens(good) / elapsed,
        )
    served = _listed(sorted(counted, key=lambda each: each.due), lead_s)
    served.per_s, served.tokens_per_s = per_s, tokens_per_s
    return served


def how_far_behind(outcomes: Sequence[Outcome], stalled_s: float, busy_share: float) -> str | None:
    """None if our client kept up."""
    good = [each for each in outcomes if each.answered]
    waits = ((each.sent - each.due, _first(each) - each.due) for each in good)
    late = sum(lag > max(_LATE_S, _LATE_SHARE * wait) for lag, wait in waits)
    if any(each.error and each.error.kind == "client" for each in outcomes):
        return "our client ran out of connections"
    if late > max(1, _MOST_LATE * len(good)):
        return "our client fell behind its schedule"
    if busy_share > _MOST_BUSY or stalled_s > _MOST_STALLED * max(map(_end, outcomes), default=0):
        return "our client could not keep up with the replies"
    return None


def _listed(counted: Sequence[Outcome], lead_s: float) -> Served:
    served = Served()
    for each in counted:
        served.due_ms.append(1000 * (each.due - lead_s))
        served.ttft_ms.append(None if each.first is None else 1000 * (each.first - each.due))
        served.latency_ms.append(1000 * (_end(each) - each.due))
        served.tokens.append(each.answered.tokens if each.answered else 0)
        served.errors.append(each.error.kind if each.error else "")
        served.cut += each.request.is_cut
        if each.error:
            served.first_errors.setdefault(each.error.kind, str(each.error))
        if each.answered:
            served.asked_tokens += each.request.new_tokens or 0
            served.prompt_tokens += each.answered.prompt_tokens
            served.cached_tokens += each.answered.cached_tokens
    return served


def _grows(counted: Sequence[Outcome], everyone: Sequence[Outcome], moment: Callable[[Outcome], float]) -> bool:
    """By how many requests each one finds open. A queue that is stable comes back down, however long it gets."""
    if not (third := len(counted) // 3):
        return False
    times, waits = [each.due for each in counted], [moment(each) - each.due for each in counted]
    begun, ended = np.sort([each.due for each in everyone]), np.sort(list(map(moment, everyone)))
    found = np.searchsorted(begun, times) - np.searchsorted(ended, times)
    more_open = min(found[-third:]) - fmean(found[:third])
    # Slow replies also pile up, at the start or by chance. Only those count that longer waits explain, by Little's law.
    explained = abs(median(waits[-third:]) - median(waits[:third])) * len(counted) / max(times[-1] - times[0], 1e-9)
    return bool(min(more_open, explained) > max(_GROWTH, _GROWTH_SHARE * len(counted)))


def _first(outcome: Outcome) -> float:
    return outcome.first or _end(outcome)


def _end(outcome: Outcome) -> float:
    return outcome.ended or outcome.due


def _tokens(good: Sequence[Outcome]) -> int:
    return sum(each.answered.tokens for each in good if each.answered)
