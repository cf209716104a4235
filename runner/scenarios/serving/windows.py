"""Takes the windows of one load from the loaded experiments, and takes again those that other work has spoilt."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from runner.contracts.requests import Sliced
from runner.engine.disturbance import WAITED, Conditions, RoundWatch
from runner.engine.trial import Trial
from runner.results.report import accepts_disturbed
from runner.scenarios.serving.requests import Serve, Served

_TRIES = 3
# A client and a server on the same cores always wait for each other a little. So waits count only beside this much
# other work, which is more than the kernel's own work on the connections.
_OTHERS_SHARE = 0.05


@dataclass
class Taken:
    """One experiment's windows at one load."""

    windows: list[Served] = field(default_factory=list)  # One for each launch. Of a search, the highest that held.
    probes: list[tuple[float, Served, bool]] = field(default_factory=list)  # The rate, its window, and whether it held.
    capacities: list[float] = field(default_factory=list)
    conditions: Conditions = field(default_factory=lambda: Conditions(causes=Counter()))
    is_invalid: bool = False


def take_window(trial: Trial, request: Serve, taken: Taken, gpu_troubles: Callable[[], Collection[str]]) -> Served:
    """Raises StageError. Once a load is lost, no window of it is taken again."""
    conditions = taken.conditions
    for tries_left in reversed(range(_TRIES)):
        watch = RoundWatch(trial.worker.needs.cpus, gpu_troubles)
        served = trial.worker.ask(request)
        watch.end_round({0: Sliced({}, 1000 * served.elapsed_s, served.cpu_s, served.waited_s)})
        [causes] = [set[str]()] if trial.job.remote else watch.causes()
        causes -= {WAITED} if watch.others_share < _OTHERS_SHARE else set()
        causes |= {served.behind} if served.behind else set()
        conditions.rounds, conditions.is_blind = conditions.rounds + 1, watch.is_blind
        conditions.causes.update(causes)
        if not causes or accepts_disturbed():
            break
        conditions.set_aside += 1
        if conditions.too_few_clean or not tries_left:
            conditions.too_few_clean, taken.is_invalid = True, taken.is_invalid or bool(served.behind)
            break
    return served
