"""What the backends that run a graph add to an exported folder."""

from pathlib import Path
from typing import Any, cast

from runner.backends.onnx.feeds import DECODER, ENCODER
from runner.backends.onnx.session import GraphSession
from runner.contracts.backend import Backend
from runner.contracts.shipped import Shipped
from runner.contracts.signature import Signature
from runner.core.records import Artifact


def graph_runtime(
    backend: Backend, artifact: Artifact, signature: Signature, opener: Path, settings: dict[str, Any], library: str
) -> Shipped:
    """`opener` is the backend's script, which defines `Graph`."""
    shared: dict[str, Any] = {"threads": backend.context.threads}
    if signature.decoding:
        shared |= {name: f"{name}/{artifact.details[name]['file']}" for name in (ENCODER, DECODER)}
    else:
        shared |= {
            "file": Path(artifact.path).name,
            "outputs": cast(GraphSession, backend.load(artifact, signature)).outputs,
        }
        shared |= {"is_decoder": signature.stateful, "cache_void_after": signature.cache_void_after}
    runtime = Path(__file__).with_name("shipped_parts.py" if signature.decoding else "shipped.py")
    return Shipped({"runtime.py": runtime, "graph.py": opener}, settings=shared | settings, requirements=(library,))
