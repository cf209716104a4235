"""Runs a graph in ONNX Runtime on the CPU, which is how every backend checks an export and looks inside it."""

from pathlib import Path
from typing import Any

import onnxruntime as ort

from runner.core.errors import UserError

CPU = "CPUExecutionProvider"
OPTIMIZATION_LEVELS = {
    "none": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
Providers = list[tuple[str, dict[str, str]]]  # In order of preference, with their options.
# By default the pool spins for 45 ms after a call, and the next worker must wait that out. It must not stop at once
# either, as with `force_spinning_stop`: each call would pay for waking it, which a plain loop does not.
_SPIN_US = 2000


def plain_session(path: Path, threads: int) -> Any:
    return open_graph(path, session_settings(threads, "all"), [(CPU, {})])


def lean_session(path: Path, threads: int) -> Any:
    """For a few runs. It works on the weights as they lie in their file, and makes no quicker copies of them."""
    settings = session_settings(threads, "none")
    settings.add_session_config_entry("session.disable_prepacking", "1")
    return open_graph(path, settings, [(CPU, {})])


def session_settings(threads: int, optimization: str) -> Any:
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = threads  # Its default ignores the CPU mask and the quota.
    settings.inter_op_num_threads = 1
    settings.graph_optimization_level = OPTIMIZATION_LEVELS[optimization]
    settings.add_session_config_entry("session.intra_op.spin_duration_us", str(_SPIN_US))
    return settings


def open_graph(path: Path, settings: Any, providers: Providers, fix: str = "export it again") -> Any:
    try:
        return ort.InferenceSession(path, settings, providers, enable_fallback=False)
    except Exception as error:  # Its errors share no narrower base.
        raise UserError(f"{providers[0][0]} cannot load {path}: {str(error).strip().rstrip('.')}; {fix}") from error
