"""Holds what a loaded model really got against what the spec asked for."""

from runner.contracts.context import Context
from runner.core.errors import UserError
from runner.core.records import Runtime


def verify(context: Context, runtime: Runtime) -> None:
    """A number from another device, type or thread count would look right and be wrong."""
    asked: dict[str, object] = {"device": context.device, "threads": context.threads}
    # A user's own graph and a scenario without a model bring their own types.
    if context.job.traits.needs_model and not (context.job.has_own_graph and context.job.experiment.dtype == "fp32"):
        asked["dtype"] = context.job.experiment.dtype
    if service := context.job.experiment.service():  # It may not tell, and may have been left to choose.
        told = (key for key, value in asked.items() if value and getattr(runtime, key))
        asked = {} if service.remote else {key: asked[key] for key in told}
    for key, value in asked.items():
        if (got := getattr(runtime, key)) != value:
            raise UserError(f"the spec asks for {key} {value}, but the model got {got}; change `{key}`, or see the log")
