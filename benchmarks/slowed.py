"""A backend for `verdicts`: ONNX Runtime, but each call goes on working for a known share of its own time.

So the true slowdown is known. That of one more layer is not: time need not grow in proportion to the layers.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from runner.backends.onnxruntime.backend import OnnxRuntimeBackend
from runner.backends.onnxruntime.options import OnnxRuntime
from runner.contracts.backend import Session
from runner.contracts.signature import Batch, Signature
from runner.core.records import Artifact


class Slowed(OnnxRuntime):
    implementation = "benchmarks.slowed:SlowedBackend"
    backend: Literal["slowed"] = "slowed"
    slower_by: float = 0


class SlowedBackend(OnnxRuntimeBackend):
    def load(self, artifact: Artifact, signature: Signature) -> Session:
        session = super().load(artifact, signature)
        bind, share = session.bind, self.options.slower_by

        def slowed(call: Callable[[], Any]) -> Any:
            start, returned = time.perf_counter(), call()
            until = start + (1 + share) * (time.perf_counter() - start)
            while time.perf_counter() < until:
                pass
            return returned

        def bind_slowed(batch: Batch) -> Callable[[], Any]:
            return partial(slowed, bind(batch))

        session.bind = bind_slowed
        return session
