"""Finds the libraries' versions, and so whether the backend is installed."""

import platform
from typing import Any

from runner.worker.backends import backend_for
from runner.worker.context import Context


def run(context: Context) -> dict[str, Any]:
    return {"python": platform.python_version(), **backend_for(context).versions()}
