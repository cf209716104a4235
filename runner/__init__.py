"""evenbench: which way of running a model to ship, what it gains, what it costs, and how sure that is.

The names in `__all__` are the public API. Each is imported on first use, so that `import runner` is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from runner.api import (
        Comparison,
        Config,
        ExperimentError,
        Inference,
        Regressions,
        Training,
        Tuned,
        compare,
        launch,
        leaderboard,
        run,
        tune,
    )
    from runner.backends.onnxruntime.options import OnnxRuntime
    from runner.backends.openvino.options import OpenVino
    from runner.backends.pytorch.options import PyTorch
    from runner.core.errors import UserError
    from runner.results.report import Report
    from runner.spec.dataset import Dataset
    from runner.spec.gate import Gate
    from runner.spec.launcher import Launcher
    from runner.spec.model import Spec
    from runner.spec.operators import Operators
    from runner.spec.timing import Timing

__version__ = "0.2.0"
__all__ = [
    "Comparison", "Config", "Dataset", "ExperimentError", "Gate", "Inference", "Launcher", "OnnxRuntime", "OpenVino",
    "Operators", "PyTorch", "Regressions", "Report", "Spec", "Timing", "Training", "Tuned", "UserError", "compare",
    "launch", "leaderboard", "run", "tune",
]  # fmt: skip

_OUTSIDE_THE_API_MODULE = {
    "UserError": "core.errors",
    "Report": "results.report",
    "Spec": "spec.model",
    **{name: f"spec.{name.lower()}" for name in ("Dataset", "Gate", "Launcher", "Operators", "Timing")},
    **{name: f"backends.{name.lower()}.options" for name in ("OnnxRuntime", "OpenVino", "PyTorch")},
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'runner' has no attribute {name!r}")
    return getattr(import_module(f"runner.{_OUTSIDE_THE_API_MODULE.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
