"""The text of a starter spec."""

import json

from runner.spec.features import TASKS
from runner.spec.starter_fast_paths import fast_paths, is_convolutional
from runner.spec.task import Config, TaskTraits

_EXAMPLE_TASK = next(iter(TASKS.built_in))
_EXPERIMENTS = """
[[experiment]]  # The first one is the baseline.
name = "pytorch"
backend = "pytorch"
align_weights = true  # Unaligned weights would slow it on a CPU, and flatter the others.

[[experiment]]
name = "ort"
backend = "onnxruntime"
# sweep = { threads = [1, 2] }  # One experiment for each value.
"""
DYNAMIC_INT8 = """
[[experiment]]
name = "ort-int8"
backend = "onnxruntime"
quantization = { mode = "dynamic" }
only_on = "cpu"  # Left out on a GPU.
"""
_WEIGHT_ONLY = """
# Dynamic int8 also rounds the activations, which often ruins a language model. These round only the weights.
[[experiment]]
name = "ort-int8"
backend = "onnxruntime"
quantization = { mode = "weight-only", bits = 8 }

[[experiment]]
name = "ort-int4"
backend = "onnxruntime"
quantization = { mode = "weight-only", bits = 4 }
"""
_STATIC_INT8 = """
# Convolutions gain only from static int8. Calibrate it on images that are not scored.
# [[experiment]]
# name = "ort-int8"
# backend = "onnxruntime"
# quantization = { mode = "static", calibration = { path = "other-images" } }
# only_on = "cpu"
"""
_UNMERGED = """
[[experiment]]  # The others merge the adapter into the weights of its base.
name = "pytorch-unmerged"
backend = "pytorch"
merge_adapter = false
"""

FP16 = """
[[experiment]]
name = "ort-fp16"
backend = "onnxruntime"
dtype = "fp16"
only_on = "cuda"  # Left out on a CPU.
"""
GATE = """
# Limits for CI. The exit code is 3 when a candidate misses one.
[gate]
strict = true  # A limit that the measurements leave undecided counts as missed.
# min_speedup = 1.5
# max_score_drop = "1%"  # Needs a [dataset].
"""


def starter(
    model: str, task: str | None, config: Config, *, dataset: str | None, schema: str | None, is_adapter: bool = False
) -> str:
    """`config` is the model's config.json. Where that could not be read it is empty, and there is no task."""
    traits = TASKS[task] if task else TaskTraits
    lines = [
        *([f"#:schema {schema}"] if schema else []),
        "# `runner check` validates this file, and `runner run` runs it.",
        "",
        f"model = {quoted(model)}  # A Hub id, or a folder relative to this file.",
        f'task = "{task}"' if task else f'# task = "{_EXAMPLE_TASK}"  # Inferred from the model if left out.',
        'device = "auto"  # auto, cpu, cuda or cuda:N',
        "",
        *dataset_lines(dataset, traits),
        "",
        *timing_lines(traits, config, has_rows=bool(dataset)),
    ]
    is_decoder = traits.generates and not config.get("is_encoder_decoder")
    int8 = _WEIGHT_ONLY if is_decoder else _STATIC_INT8 if is_convolutional(traits, config) else DYNAMIC_INT8
    return (
        "\n".join(lines)
        + "\n"
        + _EXPERIMENTS
        + _UNMERGED * is_adapter
        + int8
        + FP16
        + fast_paths(traits, config)
        + GATE
    )


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def dataset_lines(dataset: str | None, traits: type[TaskTraits]) -> list[str]:
    required = ["[dataset]", f"path = {quoted(dataset or traits.example_data)}  # A Hub id, a folder or a file."]
    required.append("limit = 1000  # Score so many rows only. More give a narrower interval.")
    if not traits.reads_text:
        required.append("shuffle = true  # Rows are often sorted, so the first would not stand for all.")
    required += traits.starter_keys
    optional = ['# split = "validation"']
    if traits.example_columns:
        optional.append(f"# columns = {traits.example_columns}  # Inferred where that is unambiguous.")
    if dataset:
        return [*required, *optional]
    return ["# Without a dataset, only speed and memory are measured.", *(f"# {line}" for line in required), *optional]


def timing_lines(traits: type[TaskTraits], config: Config, *, has_rows: bool = False) -> list[str]:
    limit = config.get("max_position_embeddings") or config.get("n_positions")
    room = limit - 2 if isinstance(limit, int) and limit > 3 else 128  # Some models cannot use two of their positions.
    if traits.generates:
        tokens = min(32, room // 2)
        sizes = ["batch_size = 1", f"sequence_length = {tokens}  # The prompt's tokens.", f"new_tokens = {tokens}"]
    elif traits.reads_audio:
        sizes = ["batch_size = 1", "# " * (not has_rows) + 'sequence_length = "dataset"  # Times the real clips.']
    elif not traits.reads_text:
        sizes = ["batch_size = [1, 8]"]
    else:
        sizes = ["batch_size = [1, 8]", f'sequence_length = {min(128, room)}  # Or "dataset", to time its real rows.']
    return [
        "[timing]  # Each size is a number or a list, and every combination is timed.",
        *sizes,
        "precision = 0.02  # Time until each speedup is known to within 2%,",
        "max_seconds = 300  # but plan for no longer than this.",
    ]
