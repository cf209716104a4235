"""Finds the ONNX graph that a backend starts from: our export, checked and cached, or the user's own file."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from runner.backends.onnx.options import ExportSettings
from runner.backends.onnx.quantized_share import Layer, add_quantized_share
from runner.contracts.backend import Examples
from runner.contracts.context import Context, versions
from runner.contracts.signature import Signature
from runner.contracts.unchecked import unchecked_mark
from runner.core.cache import Entry, locked
from runner.core.errors import UserError
from runner.core.files import digest_of_file, digest_of_value
from runner.core.records import Artifact, Notice

FILE = "model.onnx"
# Raise this whenever a change to our code changes the ONNX graphs that it makes.
RECIPE = 6
# Rows by length, at which every export is checked. It is traced at neither, and the first has padding.
_ALWAYS_CHECKED = {21: 3, 5: 1}
# The check runs on the CPU, so a large batch is cut to these. Its rows keep their length.
_MOST_CHECKED_ROWS, _MOST_CHECKED_TOKENS = 32, 4096


def onnx_graph(context: Context, signature: Signature, examples: Examples, *, prune: bool = True) -> Artifact:
    """The cached export, or the user's own graph. Its `details["digest"]` changes whenever the content does.

    It is the very file that `onnxruntime` runs in fp32.
    """
    shared = Context(context.assignment, context.emit)  # A plugin's own context has a cache apart.
    return SourceGraph(shared, signature, examples, ExportSettings(prune=prune)).checked()


class SourceGraph:
    """The export is not even looked up until it is needed, so what was made from it may outlast it in the cache."""

    def __init__(self, context: Context, signature: Signature, examples: Examples, settings: ExportSettings) -> None:
        self._context, self._signature, self._examples, self._settings = context, signature, examples, settings
        own_file, model = context.own_graph, context.model
        self._own: Artifact | None
        self._own, self._quantized = _own_graph(context, own_file, settings.dtype) if own_file else (None, False)
        source = {"model": model.digest, "code": model.trust_remote_code, "signature": asdict(signature)}
        tools = versions("torch", "transformers", "onnx", "onnx-ir")
        self._export_key = {**source, **asdict(settings), "recipe": RECIPE, **tools}
        # For the cache's key of whatever is made from the graph.
        self.identity = self._own.details["digest"] if self._own else self._export_key

    @cached_property
    def unchecked(self) -> Artifact:
        return self._own or self._export()

    def checked(self) -> Artifact:
        """The graph as it is, once it has passed its check."""
        errors, artifact = self.check(), self.unchecked
        artifact.details |= errors
        if self._quantized:
            remedy = "Quantize those layers too, where you make the graph."
            add_quantized_share(self._context, artifact, self._examples, onnx_layers, remedy)
        return artifact

    def check(self) -> dict[str, float]:
        """For the report: the export's largest difference from PyTorch at the shapes in use, each checked only once."""
        if self._own:
            return {}
        cache, shapes = self._context.cache, _shapes_that_fit(self._context, self._examples)
        if not shapes:
            raise MemoryError("the export could not be checked at any length")
        with locked(cache.path("checked", self._export_key)):  # Else runs that start together all load the model.
            entries = {shape: cache.find("checked", self._check_key(*shape)) for shape in shapes}
            errors = [entry.details["error"] for entry in entries.values() if entry]
            if missing := [shape for shape, entry in entries.items() if not entry]:
                errors += self._check_at(missing)
        return {"export_error": float(max(errors))}

    def _check_at(self, shapes: list[tuple[int, int]]) -> list[float]:
        """One load of the model serves all the shapes, and the export too."""

        def compare(shape: tuple[int, int], _folder: Path) -> dict[str, Any]:
            with _marked(context, *shape):
                return {"error": check.error_at(*shape)}

        context = self._context
        # With the export cached, PyTorch is loaded for these shapes alone. If it does not fit, the others still stand.
        with _marked(context, *shapes[0]) if context.cache.find("exported", self._export_key) else nullcontext():
            from runner.backends.onnx.export_check import ExportCheck

            check = ExportCheck(context, self._signature, self._examples, self._settings.dtype)
        for shape in shapes:
            with _marked(context, *shape):
                check.ask_pytorch(*shape)
        self.unchecked = self._export(check.model)
        check.swap_model_for(Path(self.unchecked.path))
        entries = (context.cache.get("checked", self._check_key(*shape), partial(compare, shape)) for shape in shapes)
        return [entry.details["error"] for entry in entries]

    def _check_key(self, rows: int, length: int) -> dict[str, Any]:
        return self._export_key | {"rows": rows, "length": length}

    def _export(self, model: Any = None) -> Artifact:
        """From the cache, or else from `model`, which is loaded if there is none."""

        def make(folder: Path) -> dict[str, Any]:
            from runner.backends.onnx.export import export, load_for_export

            loaded = load_for_export(context, signature, settings.dtype) if model is None else model
            return export(context, signature, self._examples, settings, loaded, folder / FILE)

        context, signature, settings = self._context, self._signature, self._settings
        return as_artifact(context, context.cache.get("exported", self._export_key, make))


def as_artifact(context: Context, entry: Entry, file: str = FILE, **more_details: Any) -> Artifact:
    """The graph `file` in an entry of the cache. Also gives again the warnings that were found when it was made."""
    details = entry.details | more_details | {"digest": entry.folder.name}
    for notice in details.pop("notices", ()):
        context.warn(Notice.model_validate(notice))
    return _artifact(entry.folder / file, details, entry.cached)


def _artifact(path: Path, details: dict[str, Any], cached: bool | None) -> Artifact:
    files = [path, *(path.parent / name for name in details["external_data"])]
    size_mb = sum(file.stat().st_size for file in files) / 1e6
    return Artifact(path=str(path), size_mb=size_mb, cached=cached, details=details)


def onnx_layers(context: Context, path: Path, examples: Examples, length: int) -> list[Layer]:
    """Imports onnx only if the cache has no count."""
    from runner.backends.onnx.layers import layers_of

    return layers_of(context, path, examples, length)


def checked_shapes(context: Context, examples: Examples) -> set[tuple[int, int]]:
    """Each as a length and a number of rows."""
    shapes = set()
    for length, rows in (*_ALWAYS_CHECKED.items(), *examples.rows_by_length().items()):
        most_rows = min(_MOST_CHECKED_ROWS, max(1, _MOST_CHECKED_TOKENS // length))
        shapes.add((min(length, context.model.max_length or length), min(rows, most_rows)))
    return shapes


def _shapes_that_fit(context: Context, examples: Examples) -> list[tuple[int, int]]:
    """Each as a number of rows and a length. One that ran out of memory gets one row, and then none."""
    shapes = []
    # Longest first: after one short row, BigBird gives up sparse attention for good, and so agrees with its export.
    for length, most in sorted(checked_shapes(context, examples), reverse=True):
        shapes += [(rows, length) for rows in (most, 1) if not unchecked_mark(context, rows, length).exists()][:1]
    return list(dict.fromkeys(shapes))


@contextmanager
def _marked(context: Context, rows: int, length: int) -> Iterator[None]:
    """The mark stays if the work fails, or is killed."""
    (mark := unchecked_mark(context, rows, length)).touch()
    yield
    mark.unlink()


def _own_graph(context: Context, path: Path, dtype: str) -> tuple[Artifact, bool]:
    """The user's file, and whether it is quantized."""

    def make(_: Path) -> dict[str, Any]:
        from runner.backends.onnx import graphs

        model = graphs.load(path)
        return graphs.describe(model) | {"quantized": graphs.is_quantized(model)}

    if not path.is_file():
        raise UserError(f"{path} is not a file; name the .onnx file itself")
    digest = digest_of_file(path)
    details = context.cache.get("inspected", {"graph": digest, "recipe": RECIPE}, make).details
    weights = [path.parent / name for name in details["external_data"]]
    for file in weights:
        if not file.is_file():
            raise UserError(f"{path} keeps weights in {file}, which is missing; copy it there too")
    if details["dtype"] != dtype:
        raise UserError(f"{path} is in {details['dtype']}, but `dtype` is {dtype}; your own graph is never converted")
    content = digest_of_value([context.model.digest, digest, *map(digest_of_file, weights)])
    quantized = details.pop("quantized")
    return _artifact(path, details | {"digest": content[:20]}, cached=None), quantized
