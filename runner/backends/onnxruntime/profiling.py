"""Reads ONNX Runtime's profiler, which runs from the moment that a session is made."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from runner.contracts.profile import Span

_OF_A_NODE = "_kernel_time"
_HOLDING_GRAPHS = ("If", "Loop", "Scan")  # The nodes within them have events of their own.


@contextmanager
def profiled(session: Any) -> Iterator[list[Span]]:
    spans: list[Span] = []
    began_us = (time.time_ns() - session.get_profiling_start_time_ns()) / 1000
    yield spans
    for event in json.loads(Path(session.end_profiling()).read_bytes()):
        if event["cat"] == "Node" and event["name"].endswith(_OF_A_NODE) and event["ts"] >= began_us:
            name, operator = event["name"].removesuffix(_OF_A_NODE), event["args"]["op_name"]
            own = 0 if operator in _HOLDING_GRAPHS else event["dur"]
            spans.append(Span(name, operator, event["ts"] - began_us, event["dur"], own))
