"""The Python API. It calls the same engine as the command line."""

from runner.api.comparing import Regressions, compare
from runner.api.config import Config, Inference, Training
from runner.api.results import Comparison, ExperimentError, leaderboard
from runner.api.running import launch, run
from runner.api.tuning import Tuned, tune

__all__ = [
    "Comparison", "Config", "ExperimentError", "Inference", "Regressions", "Training", "Tuned", "compare", "launch",
    "leaderboard", "run", "tune",
]  # fmt: skip
