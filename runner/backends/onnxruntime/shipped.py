"""Opens a graph in ONNX Runtime, as it was measured."""

import os
from pathlib import Path
from typing import Any

import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime as ort

TYPES = {"float": "float32", "double": "float64"}


class Graph:
    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        options, providers = ort.SessionOptions(), list(map(tuple, settings["providers"]))
        options.intra_op_num_threads = settings["threads"]
        options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, settings["optimization"])
        if len(providers) > 1:
            ort.preload_dlls()
        self.session = ort.InferenceSession(path, options, providers)
        if self.session.get_providers()[0] != providers[0][0]:
            raise RuntimeError(f"{providers[0][0]} did not start; check the GPU and its libraries")
        kinds = {each: each.type.removeprefix("tensor(").removesuffix(")") for each in self.session.get_inputs()}
        self.inputs = {each.name: (TYPES.get(kind, kind), each.shape) for each, kind in kinds.items()}

    def run(self, feed: dict[str, Any]) -> dict[str, Any]:
        arrays = {name: np.ascontiguousarray(feed[name], dtype) for name, (dtype, _) in self.inputs.items()}
        return dict(
            zip((each.name for each in self.session.get_outputs()), self.session.run(None, arrays), strict=True)
        )
