"""Ranks the latest rows of the leaderboard, and finds their Pareto front."""

import math
from bisect import bisect_left

from runner.results.rows import COMPARABLE, Row, grouped, signed_score


def mark_standings(rows: list[Row]) -> None:
    """Fill in the columns `latest`, `rank` and `pareto`."""
    for row in rows:
        row["rank"] = row["pareto"] = None
    for history in grouped(rows, "spec", "experiment"):
        _mark_latest(history)
    contenders = (row for row in rows if row["latest"] and row["status"] == "ok" and row["hardware"])
    for group in grouped(contenders, *COMPARABLE):
        _mark_ranks(group)
        _mark_front(group)


def _mark_latest(history: list[Row]) -> None:
    """A run that failed before it learnt its hardware counts for the only machine known, if there is just one."""
    known = {row["hardware_id"] for row in history} - {None}
    assumed = next(iter(known)) if len(known) == 1 else None
    newest: dict[str | None, tuple[str, str]] = {}
    for row in history:
        for machine in (row["hardware_id"] or assumed, None):
            newest[machine] = max(newest.get(machine, ("", "")), (row["started_at"], row["run"]))
    for row in history:
        row["latest"] = (row["started_at"], row["run"]) == newest[row["hardware_id"] or assumed]


def _costs(row: Row) -> tuple[float, ...]:
    """Lower is better in each. What was not measured is no reason to prefer a row."""
    score = signed_score(row, "score")
    figures = (row["presentation"].rank_by(row), score and -score, row["peak_ram_mb"], row["peak_vram_mb"])
    return tuple(math.inf if value is None else value for value in figures)


def _mark_ranks(group: list[Row]) -> None:
    """By time, or if untimed, by score. A row with an objection gets no rank, and equal rows share one."""
    figures = [math.inf if row["objection"] else _costs(row)[0 if row["phase"] else 1] for row in group]
    in_order = sorted(figures)
    for row, value in zip(group, figures, strict=True):
        row["rank"] = bisect_left(in_order, value) + 1 if value < math.inf else None
        row["pareto"] = False if row["objection"] else None


def _mark_front(group: list[Row]) -> None:
    """In sorted order, only a row that is already on the front can dominate the next one."""
    front: dict[tuple[float, ...], None] = {}
    for row in sorted((row for row in group if row["rank"]), key=_costs):
        costs = _costs(row)
        beaten = any(all(a <= b for a, b in zip(other, costs, strict=True)) for other in reversed(front))
        row["pareto"] = costs in front or not beaten
        if row["pareto"]:
            front[costs] = None
