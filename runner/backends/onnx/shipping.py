"""What the backends that run a graph add to an exported folder."""

from pathlib import Path
from typing import Any, cast

from runner.backends.onnx.session import GraphSession
from runner.contracts.backend import Backend
from runner.contracts.shipped import Shipped
from runner.contracts.signature import Signature
from runner.core.records import Artifact


def graph_runtime(
    backend: Backend, artifact: Artifact, signature: Signature, opener: Path, settings: dict[str, Any], library: str
) -> Shipped:
    """`opener` is the backend's script, which defines `Graph`."""
    session = cast(GraphSession, backend.load(artifact, signature))
    shared = {
        "file": Path(artifact.path).name,
        "threads": backend.context.threads,
        "outputs": session.outputs,
        "is_decoder": signature.stateful,
        "cache_void_after": signature.cache_void_after,
    }
    files = {"runtime.py": Path(__file__).with_name("shipped.py"), "graph.py": opener}
    return Shipped(files, settings=shared | settings, requirements=(library,))
