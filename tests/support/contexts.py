"""Runs a worker's stages in the test's own process."""

from runner.contracts.assignment import Assignment
from runner.contracts.context import Context
from runner.contracts.requests import Describe, Fetch
from runner.core.paths import cache_root
from runner.spec.model import Spec


def context_for(scratch, experiment=None, *, events=None, device="cpu", **keys):
    """A context whose model is fetched and described. `keys` are a spec's; `events` collects what is emitted."""
    spec = Spec.model_validate({**keys, "experiment": [experiment or {"backend": "pytorch"}]})
    scratch.mkdir(parents=True, exist_ok=True)
    job = spec.job(spec.experiment[0])
    assignment = Assignment(job=job, device=device, cache=str(cache_root()), scratch=str(scratch))
    context = Context(assignment, ([] if events is None else events).append)
    fetched = Fetch(online=True).answer(context)
    assignment.data_digest, assignment.model = fetched.data_digest, fetched.model
    if fetched.model:
        assignment.model = Describe().answer(context)
    return context


def plain_job():
    """For a test that fakes the rest of a context."""
    spec = Spec(model="a/b", experiment=[{"backend": "pytorch"}])
    return spec.job(spec.experiment[0])
