"""The text of a starter spec for a module, a `.pt2` file or ready ONNX files."""

from dataclasses import dataclass, field
from pathlib import PurePosixPath

from runner.spec.features import TASKS
from runner.spec.sources import CUSTOM_TASK, Source
from runner.spec.starter import DYNAMIC_INT8, FP16, GATE, dataset_lines, quoted, timing_lines
from runner.spec.task import Config

_MOST_FILES = 12
_INPUTS = [
    "# Inputs come from the dataset's rows, or from the model if it tells. Else give each by its argument's name.",
    '# inputs.x = { shape = ["batch", 3, 224, 224], dtype = "fp32" }  # "sequence" is a length that varies.',
]
_SCORE = '# score = { function = "metrics.py:score", higher_is_better = true }  # Default: accuracy, for classes.'
_STATIC_INT8 = """
[[experiment]]  # Convolutions gain only from static int8. It calibrates on the dataset, unless it gets rows of its own.
name = "ort-int8"
backend = "onnxruntime"
quantization = { mode = "static" }
only_on = "cpu"
"""


@dataclass(frozen=True)
class Recognised:
    source: Source = "transformers"
    task: str | None = None
    config: Config = field(default_factory=dict)
    graphs: tuple[str, ...] = ()  # Of a repository that has only ONNX files.
    is_adapter: bool = False
    has_convolutions: bool = False


def own_starter(model: str, found: Recognised, *, dataset: str | None, schema: str | None) -> str:
    traits, is_custom = TASKS[found.task or CUSTOM_TASK], found.task == CUSTOM_TASK
    lines = [
        *([f"#:schema {schema}"] if schema else []),
        "# `runner check` validates this file, and `runner run` runs it.",
        "",
    ]
    lines += [f"model = {quoted(model)}", f'task = "{found.task}"', 'device = "auto"  # auto, cpu, cuda or cuda:N']
    if found.source == "function":
        lines.append('# weights = "checkpoint.pt"  # A state dict, unless the function loads its own.')
    if found.source == "program":
        lines.append(
            "# trust_remote_code = true  # A .pt2 file can hold code. If you trust this one, remove the first #."
        )
    lines += [
        *(_INPUTS if is_custom else []),
        "",
        *dataset_lines(dataset, traits),
        *([_SCORE] if is_custom else []),
        "",
    ]
    timing = timing_lines(traits, found.config)
    if is_custom and found.source != "function":
        timing[1] = "batch_size = 1  # Add others, as in [1, 8], if the file takes any."
    return "\n".join(lines + timing) + "\n" + _experiments(found, has_rows=bool(dataset)) + GATE


def _experiments(found: Recognised, *, has_rows: bool) -> str:
    if found.graphs:
        plain_first = sorted(found.graphs, key=lambda name: (len(name), name))[:_MOST_FILES]
        tables = [
            _table(PurePosixPath(name).stem, "onnxruntime", f"file = {quoted(name)}", *_of_file(name))
            for name in plain_first
        ]
        # Other files may be other parts of the model, or need kernels that this machine lacks.
        return tables[0] + "".join(
            table if _is_int8(name) else table.replace("\n", "\n# ").removesuffix("# ")
            for name, table in zip(plain_first[1:], tables[1:], strict=True)
        )
    first = "" if found.source == "graph" else _table("pytorch", "pytorch")
    int8 = (_STATIC_INT8 if has_rows else "") if found.has_convolutions else DYNAMIC_INT8
    return first + _table("ort", "onnxruntime") + int8 + ("" if found.source == "graph" else FP16)


def _is_int8(name: str) -> bool:
    return PurePosixPath(name).stem in ("model_quantized", "model_int8")


def _of_file(name: str) -> list[str]:
    if "f16" in name.replace("fp16", "f16"):
        return ['dtype = "fp16"', 'only_on = "cuda"']
    return ['only_on = "cpu"'] if _is_int8(name) else []


def _table(name: str, backend: str, *keys: str) -> str:
    return "\n".join(["", "[[experiment]]", f"name = {quoted(name)}", f'backend = "{backend}"', *keys, ""])
