"""Opens a graph in OpenVINO, as it was measured."""

import os
from pathlib import Path
from typing import Any

import numpy as np

os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")

import openvino as ov

# One for all graphs: after two Cores are freed in the order that they were made, a signal crashes the process.
CORE = ov.Core()


class Graph:
    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        options = settings["compile_with"] | {"INFERENCE_NUM_THREADS": settings["threads"]}
        self.compiled = CORE.compile_model(path, "CPU", options)
        self.inputs = {}
        for port in self.compiled.inputs:
            shape = [size.get_length() if size.is_static else None for size in port.get_partial_shape()]
            self.inputs[port.get_node().get_friendly_name()] = port.get_element_type().to_dtype(), shape

    def run(self, feed: dict[str, Any]) -> dict[str, Any]:
        found = self.compiled([np.ascontiguousarray(feed[name], dtype) for name, (dtype, _) in self.inputs.items()])
        return {
            port.get_node().get_friendly_name().partition("/sink_port")[0]: found[port]
            for port in self.compiled.outputs
        }
