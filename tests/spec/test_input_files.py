"""Which files identify an experiment, and that the cache never holds what was made of other ones."""

import os
import py_compile
import re
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from runner.backends.pytorch.options import PyTorch
from runner.contracts.assignment import Assignment
from runner.contracts.context import Context
from runner.contracts.requests import Encode, Fetch, Survey
from runner.core.errors import UserError
from runner.spec import registry
from runner.spec.input_files import files_digest, model_files
from runner.spec.model import Spec
from runner.spec.scenario import ScenarioTraits
from runner.worker.implementations import backend_for
from tests.support.contexts import context_for

PLUGIN = {
    "odd-1.dist-info/METADATA": "Name: odd\nVersion: 1\n",
    "odd-1.dist-info/entry_points.txt": "[evenbench.backends]\nodd = odd:Odd\n",
    "odd/__init__.py": "from runner.plugin import Options\nclass Odd(Options): implementation = 'odd.backend:Odd'\n",
    "odd/backend.py": """
from runner.worker.plugin import Backend
from odd_helper import VALUE
class Odd(Backend):
    preload = versions = load = None
    def build(self, signature, examples):
        return self.context.cache.get("odd", {"version": 1}, self.make)
    def make(self, folder):
        import sys
        sys.path.append(__file__.replace("backend.py", "../../vendor"))
        import odd_vendored
        return {"value": VALUE}
""",
    "../vendor/odd_vendored.py": "",
    "odd_helper.py": "VALUE = 1",
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def edit_beside_bytecode(file, old, new):
    """As an edit within the same second does: the size and the date stay."""
    py_compile.compile(file)
    stat = file.stat()
    file.write_text(file.read_text().replace(old, new))
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))


@pytest.fixture
def fetched(tmp_path):
    def fetched(experiment=None, **keys):
        spec = Spec.model_validate({**keys, "experiment": [experiment or {"backend": "pytorch"}]})
        job, cache = spec.job(spec.experiment[0]), str(tmp_path / "cache")
        context = Context(Assignment(job=job, device="cpu", cache=cache, scratch=str(tmp_path)))
        context.assignment.model = Fetch(online=False).answer(context).model
        return context

    return fetched


@pytest.fixture
def model(tmp_path):
    return write(tmp_path / "model", {"config.json": "{}", "model.safetensors": "1", "net.py": "import shared_layers"})


@pytest.fixture
def new_process(monkeypatch):
    """Call it to forget what was imported."""

    def forget():
        for name in [name for name in sys.modules if name.startswith(("odd", "evenbench_kernel"))]:
            del sys.modules[name]
        registry._load_plugin.cache_clear()
        registry._entry_points.cache_clear()

    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(SourceFileLoader, "get_code", SourceFileLoader.get_code)  # Puts it back afterwards.
    forget()
    yield forget
    forget()


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        *((name, True) for name in ("net.py", "layers/attention.py", "../shared_layers.py", "1_Pooling/config.json")),
        *((name, True) for name in ("tokenizer_config.json", "generation_config.json")),
        *((name, False) for name in ("model.safetensors", "README.md", "spec.toml", "../unrelated.py")),
    ],
)
def test_a_model_with_no_weights_is_known_by_all_else(fetched, model, name, counts):
    write(model, {"modules.json": '[{"path": "1_Pooling"}]'})
    before = fetched(model=str(model), no_weights=True, trust_remote_code=True).model.digest
    write(model, {name: "2"})
    assert (fetched(model=str(model), no_weights=True, trust_remote_code=True).model.digest != before) == counts


@pytest.mark.parametrize("own_code", [False, True])
@pytest.mark.parametrize("name", ["out.txt", "figures.json", "errors", "gate.xml", "notes/todo.txt", "spec.toml"])
def test_what_is_written_beside_a_model_is_no_change_to_it(fetched, model, name, own_code):
    before = fetched(model=str(model), trust_remote_code=own_code).model
    write(model, {name: "2"})
    assert fetched(model=str(model), trust_remote_code=own_code).model == before


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        *((name, True) for name in ("vocab.txt", "merges.txt", "spiece.model", "added_tokens.json", "tokenizer.json")),
        *((name, True) for name in ("preprocessor_config.json", "pool/config.json", "shards/one.safetensors")),
        *((name, False) for name in ("other/model.safetensors", "optimizer.pt", "my_config.json", "plot.pdf", "a.py")),
    ],
)
def test_a_model_is_known_by_the_files_that_its_libraries_read(fetched, model, name, counts):
    index = '{"weight_map": {"w": "shards/one.safetensors"}}'
    write(model, {"modules.json": '[{"path": ""}, {"path": "pool"}]', "model.safetensors.index.json": index})
    before = fetched(model=str(model)).model.digest
    write(model, {name: "2"})
    assert (fetched(model=str(model)).model.digest != before) == counts


def test_every_vocabulary_of_transformers_counts(fetched, model):
    import transformers

    sources = (file.read_text() for file in Path(transformers.__file__).parent.glob("models/*/tokenization_*.py"))
    tables = (table for source in sources for table in re.findall(r"VOCAB_FILES_NAMES = \{[^}]*", source))
    names = {name for table in tables for name in re.findall(r': "([^"]+)"', table)}
    write(model, dict.fromkeys(names, ""))
    assert "vocab.txt" in names and names <= {file.name for file in model_files(fetched(model=str(model)).job)}


@pytest.mark.parametrize("name", ["stop_words.txt", "scales.npy"])
def test_what_a_models_own_code_may_read_counts(fetched, model, name):
    write(model, {"net.py": 'open(f"{kind}.txt")'})
    before = fetched(model=str(model), trust_remote_code=True).model.digest
    write(model, {name: "2"})
    assert fetched(model=str(model), trust_remote_code=True).model.digest != before


@pytest.mark.parametrize("location", ["model.weights", "in/a/folder", ".hidden", "é" * 100])
@pytest.mark.parametrize("in_a_node", [False, True])
def test_a_graph_is_known_by_the_data_that_it_names(fetched, model, tmp_path, location, in_a_node):
    from onnx import external_data_helper, helper, numpy_helper

    tensor = numpy_helper.from_array(np.zeros(1, np.float32), "w")
    external_data_helper.set_external_data(tensor, location)
    nodes, weights = ([helper.make_node("Constant", [], ["w"], value=tensor)], []) if in_a_node else ([], [tensor])
    graph = write(tmp_path / "graphs", {location: "1111"}) / "model.onnx"
    graph.write_bytes(helper.make_model(helper.make_graph(nodes, "g", [], [], weights)).SerializeToString())

    def digest():
        return fetched({"backend": "onnxruntime", "model": str(graph)}, model=str(model)).model.digest

    before = digest()
    write(graph.parent, {"other.data": "2"})
    assert digest() == before
    write(graph.parent, {location: "2222"})
    assert digest() != before


def test_two_graphs_in_the_models_folder_are_two_models(fetched, model):
    write(model, {"a.onnx": "1", "b.onnx": "2"})
    a, b = (fetched({"backend": "onnxruntime", "model": str(model / f"{name}.onnx")}) for name in "ab")
    assert a.model.digest != b.model.digest


def test_nothing_is_cached_of_a_checkpoint_that_was_overwritten(fetched, model):
    def build(context):
        return context.cache.get("exported", {"model": context.model.digest}, lambda _: {"of": weights.read_text()})

    weights, context = model / "model.safetensors", fetched(model=str(model))
    weights.write_text("22")
    with pytest.raises(UserError, match="changed during the run"):
        build(context)
    weights.write_text("1")
    assert build(fetched(model=str(model))).details == {"of": "1"}


def test_nothing_is_cached_of_data_that_was_overwritten(tmp_path, tiny_bert):
    data, before = tmp_path / "rows.csv", "text,label\ngood,positive\nbad,negative\n"
    data.write_text(before)
    context = context_for(tmp_path, model=str(tiny_bert), dataset={"path": str(data)})
    with pytest.raises(UserError, match=r"rows\.csv changed during the run"):
        Encode().answer(Context(context.assignment, lambda event: data.write_text(before + "fine,positive\n")))
    data.write_text(before)
    context.assignment.encoded = Encode().answer(context).scored
    assert Survey().answer(context).scored.count == 2


def test_a_plugin_is_known_by_its_code_whatever_its_version(fetched, model, tmp_path, new_process):
    def build():
        new_process()
        context = fetched({"backend": "odd"}, model=str(model))
        entry = backend_for(context).build(None, None)
        return entry.details["value"], entry.cached, files_digest(context.job)

    sys.path.append(str(write(tmp_path / "site", PLUGIN)))
    value, cached, before = build()
    assert [(value, cached, before), build()] == [(1, False, before), (1, True, before)]
    edit_beside_bytecode(tmp_path / "site" / "odd_helper.py", "1", "2")
    value, cached, after = build()
    assert (value, cached) == (2, False) and after != before


@pytest.mark.parametrize(
    ("edited", "result"), [("kernels/relu/relu_implementation.py", 31), ("odd_shared.py", 13)], ids=["kernel", "helper"]
)
def test_a_kernel_runs_as_it_is_written_and_not_as_its_bytecode(tmp_path, new_process, edited, result):
    from runner.scenarios.operators.traces.kernels import find_kernels
    from runner.scenarios.operators.worker.scenario import load_kernel

    source = f"import sys\nsys.path.append({str(tmp_path)!r})\nimport odd_shared\n"
    source += "def relu_kernel_impl(): return (1) * 10 + odd_shared.ONES\n"
    write(tmp_path, {"kernels/relu/relu_implementation.py": source, "odd_shared.py": "ONES = (1)"})
    job = SimpleNamespace(
        experiment=PyTorch(kernels=tmp_path / "kernels"),
        model=None,
        onnx_file=None,
        dataset=None,
        scenario="operators",
        traits=ScenarioTraits,
        task=None,
    )
    before = files_digest(job)
    edit_beside_bytecode(tmp_path / edited, "(1)", "(3)")
    assert load_kernel(find_kernels(tmp_path / "kernels")[0]["aten.relu.default"])() == result
    assert files_digest(job) != before
