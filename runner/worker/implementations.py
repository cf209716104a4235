"""Imports the heavy half of the experiment's backend, task and scenario."""

from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

from runner.contracts.backend import Backend
from runner.contracts.context import Context
from runner.contracts.scenario import Scenario
from runner.contracts.task import Task
from runner.core.cache import Cache
from runner.core.errors import UserError
from runner.core.user_code import ignore_bytecode
from runner.machine import pinning
from runner.spec.features import BACKENDS, SCENARIOS, TASKS
from runner.spec.input_files import files_digest, stamps, what_changed
from runner.spec.registry import Registry


class PluginContext(Context):
    """A plugin's cache keys cannot be trusted to hold its own code, its files or the machine, so this adds them."""

    @property
    def cache(self) -> Cache:
        cache = super().cache
        before = stamps(self.job)

        def check_inputs() -> None:
            cache.check_inputs()
            if reason := what_changed(self.job, before):
                raise UserError(reason)

        return replace(cache, scope=[files_digest(self.job), self.assignment.machine], check_inputs=check_inputs)


def backend_for(context: Context) -> Backend:
    name = context.job.experiment.backend
    kind: type[Backend] = _heavy_half(BACKENDS, name, Backend)
    return kind(context if name in BACKENDS.built_in else PluginContext(context.assignment, context.emit))


def task_for(context: Context) -> Task:
    name, scoring = context.model.task, context.job.dataset and context.job.dataset.scoring
    if scoring and scoring not in TASKS[name].scorings:
        raise UserError(f'dataset.scoring = "{scoring}" is for generating text, and this is {name}; remove it')
    implementation = TASKS[name].scorings[scoring] if scoring else TASKS[name].implementation_for(context.model.config)
    kind: type[Task] = _heavy_half(TASKS, name, Task, implementation)
    return kind(context)


def scenario_for(context: Context) -> Scenario:
    """Making it loads the model."""
    return _scenario_class(context)(context)


def preload(context: Context) -> None:
    """Import the libraries that the job's scenario loads with."""
    # Under OMP_PROC_BIND, importing OpenMP binds this thread to one CPU, and every launch would inherit that.
    pinning.usable_cores()
    _scenario_class(context).preload(context, backend_for(context))
    pinning.unpin()


def _scenario_class(context: Context) -> type[Scenario]:
    job = context.job
    with_ranks = job.traits.implementation_with_ranks if job.ranks > 1 else ""
    kind: type[Scenario] = _heavy_half(SCENARIOS, job.scenario, Scenario, with_ranks)
    return kind


def _heavy_half(registry: Registry[Any], name: str, base: type, implementation: str = "") -> Any:
    implementation = implementation or registry[name].implementation
    if name in registry.built_in:
        return resolve_name(implementation)
    ignore_bytecode()
    named = f"the {registry.kind} `{name}` ({implementation})"
    try:
        found = resolve_name(implementation)
    except (Exception, SystemExit) as error:
        raise UserError(
            f"{named} cannot be imported where the worker runs ({type(error).__name__}: {error}); "
            "install its package and what that needs, in its `image` if it has one"
        ) from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(
            f"{named} is no subclass of runner.worker.plugin.{base.__name__}; repair or upgrade its package"
        )
    return found
