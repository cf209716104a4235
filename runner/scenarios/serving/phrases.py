"""What is said of a load. Advice, gates and tables word it alike."""

from runner.results import wording
from runner.results.load import Figure
from runner.results.rows import Row


def with_interval(figure: Figure) -> str:
    ends = None if figure.low is None or figure.high is None else map(wording.figure, (figure.low, figure.high))
    return wording.figure(figure.value) + (" ({} to {})".format(*ends) if ends else "")


def holding(row: Row) -> str:
    found = row["under_load"]
    if found.capacity:
        return f"it holds the limits up to {with_interval(found.capacity)} requests/s"
    rate = "" if row["rate"] else f", with {with_interval(found.goodput)} requests/s"
    return f"it holds the limits at {row['load']}{rate}"


def missing(row: Row) -> str:
    """It follows the experiment's name."""
    found = row["under_load"]
    if found.kind == "capacity":
        return f"has no capacity: {found.why}"
    return f"{'misses' if found.holds == 'fail' else 'probably misses'} the limits at {row['load']}: {found.why}"


def gain(row: Row) -> str | None:
    if not row["speedup"]:
        return None
    what = {"capacity": "the capacity", "concurrency": "the throughput"}.get(row["under_load"].kind, "the speed")
    return (
        f"{wording.figure(row['speedup'])}x {what}, {wording.speedup_interval(row['speedup_low'], row['speedup_high'])}"
    )


def cost(row: Row) -> str | None:
    unit = "tokens" if row["output_tokens_per_s"] else "requests"
    return f"a million {unit} cost {wording.figure(row['cost_per_million'])}" if row["cost_per_million"] else None
