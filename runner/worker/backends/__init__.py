"""Backends. Each is a module or package of its name that defines `BACKEND`."""

from importlib import import_module

from runner.worker.backends.base import Backend
from runner.worker.context import Context


def backend_for(context: Context) -> Backend:
    backend: Backend = import_module(f"{__name__}.{context.job.experiment.backend}").BACKEND(context)
    return backend
