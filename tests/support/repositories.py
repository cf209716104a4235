"""A user's git repository, whose model is an ONNX file of matrix products."""

import numpy as np

from runner.core.git import git

SPEC = """model = "model.onnx"
device = "cpu"
launcher = { name = "process" }
timing = { seconds = 0.2, launches = 3, precision = 0.3, max_seconds = 1 }

[[experiment]]
name = "ort"
backend = "onnxruntime"
threads = 1
"""


def save_products(path, count, width=256):
    from onnx import TensorProto, helper, numpy_helper, save

    weights = numpy_helper.from_array(
        np.linalg.qr(np.random.default_rng(0).normal(size=(width, width)))[0].astype("f"), "w"
    )
    nodes = [helper.make_node("MatMul", [f"x{n}", "w"], [f"x{n + 1}"], f"product{n}") for n in range(count)]
    first, last = (helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, ["batch", 64, width]) for n in (0, count))
    graph = helper.make_graph(nodes, "products", [first], [last], [weights])
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)


def commit(folder, files=None):
    """Write these texts, and commit all that is there. Returns the commit."""
    for name, text in (files or {}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-qm", "Change", "--allow-empty")
    return git(folder, "rev-parse", "HEAD")
