"""The local files that an experiment reads: which they are, and whether they have changed since they were hashed."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from runner.core.errors import UserError
from runner.core.files import digest_of_files, stamp_of_files, visible_files
from runner.core.python_objects import PICKLED
from runner.core.user_code import code_files, imported_by, split_function
from runner.spec.features import BACKENDS, SCENARIOS, TASKS
from runner.spec.fields import is_local
from runner.spec.media import media_files
from runner.spec.model import Job

# What transformers and sentence-transformers read: settings, vocabularies and weights.
_OF_A_MODEL = re.compile(
    r"""((tokenizer|generation|(pre)?processor|adapter|quantization|sentence_\w+)_)?config(\.[\d.]+)?\.json
    | (config_sentence_transformers|modules|special_tokens_map|added_tokens|byte_maps|emoji|normalizer|tekken
      |word_pronunciation|word_shape|.*\.index)\.json
    | tokenizer\..* | chat_template\..* | .*vocab.* | (merges|dict)\.txt
    | .*\.(model|spm|codes|tokenizer|tiktoken|bpe|safetensors|bin)""",
    re.VERBOSE,
)
# What people and trainers leave beside a model, often while it is measured.
_BESIDE_A_MODEL = re.compile(r".*\.(toml|md|html|ipynb)|checkpoint-\d+|runs|wandb|tuned")
# These too, unless the code that loads the model speaks of such files.
_NOTES = re.compile(r"[^.]*|.*\.(txt|err|sh|csv|tsv|jsonl?|parquet|xml|png|jpe?g)", re.IGNORECASE)
_WEIGHTS = re.compile(r".*\.(safetensors|bin|pt|pth|ckpt|h5|msgpack|gguf|onnx|onnx.data)")
# How protobuf writes the entry `location` of a tensor's `external_data`, up to the length of its value.
_EXTERNAL_DATA = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?)([\x00-\x7f])")


def model_files(job: Job) -> list[Path]:
    """The files of a local model, with the code that it imports, and the user's own graph with its data."""
    files = []
    if job.source != "transformers":
        files = [*function_files(str(job.model)), *map(Path, filter(None, [job.weights]))]
    elif job.model and is_local(job.model):
        files = _read_by_libraries(Path(job.model))
        if job.trust_remote_code or job.experiment.backend not in BACKENDS.built_in:
            files += _open_to_code(job, Path(job.model))
        if job.no_weights:
            files = [file for file in files if not _WEIGHTS.fullmatch(file.name)]
    if base := job.local_base:
        files += _read_by_libraries(Path(base))
    if (graph := Path(job.onnx_file or job.local_weights or "")).is_file() and job.has_own_graph:
        files += [graph, *filter(Path.is_file, weights_beside(graph))]
    if weights := job.local_weights:
        files += filter(Path.is_file, map(weights.with_name, shards_of(weights.name)))
    return files


def function_files(location: str) -> list[Path]:
    """The code of `file.py:function`, with the object that it stands for, if any. Else the file itself."""
    if not (function := split_function(location)):
        return [Path(location)]
    return [*code_files(function[0]), *filter(Path.is_file, [function[0].with_name(PICKLED)])]


def weights_beside(graph: Path) -> list[Path]:
    """The other files that an ONNX file names."""
    return _external_data(graph, stamp_of_files([graph]))


def shards_of(name: str) -> list[str]:
    """The names of all parts of a file that is split as llama.cpp splits one, the first first. Else its own."""
    if not (split := re.fullmatch(r"(.*)-\d{5}-of-(\d{5})(\.\w+)", name)):
        return [name]
    return [f"{split[1]}-{part:05}-of-{split[2]}{split[3]}" for part in range(1, int(split[2]) + 1)]


def _read_by_libraries(folder: Path) -> list[Path]:
    """The files with a known name, in the folder or in that of a module, and the weights that settings name."""
    files = list(folder.glob("[!.]*"))
    for settings in (folder / "config.json", folder / "modules.json", *folder.glob("*.index.json")):
        for key, value in _texts_in(settings):
            if _WEIGHTS.fullmatch(value) or (key == "path" and value and settings.name == "modules.json"):
                files += visible_files(folder / value)
    return [file for file in files if _OF_A_MODEL.fullmatch(file.name) and file.is_file()]


def _texts_in(settings: Path) -> set[tuple[str, str]]:
    """The keys whose values are text, at any depth. The stage that loads a damaged file says what is wrong."""
    pairs: list[tuple[str, object]] = []
    with suppress(OSError, ValueError):
        json.loads(settings.read_bytes(), object_pairs_hook=pairs.extend)
    return {(key, value) for key, value in pairs if isinstance(value, str)}


def _open_to_code(job: Job, folder: Path) -> list[Path]:
    """Nearly all files of the folder, since a model's own code, or a plugin, may read any."""
    files = visible_files(folder, skip=_BESIDE_A_MODEL)
    if job.trust_remote_code:
        files += imported_by(files, folder)
    else:
        files = [file for file in files if file.suffix != ".py"]
    code = [file for file in (*files, *own_files(job)) if file.suffix == ".py" or file == folder / "config.json"]
    text = b" ".join(map(Path.read_bytes, code)).decode(errors="replace")
    return [file for file in files if not _NOTES.fullmatch(file.name) or (file.suffix or file.name) in text]


def own_files(job: Job) -> list[Path]:
    """Kernels, metrics, a plugin's code and the other files that options name, with the code that they import."""
    models = (job.model, job.experiment.model)
    roots = [Path(path) for path in job.experiment.local_paths() if path not in models]
    roots += [Path(path) for path in job.dataset.metrics if is_local(path)] if job.dataset else []
    roots += map(Path, job.traits.local_paths(job))
    roots += BACKENDS.plugin_paths(job.experiment.backend) + SCENARIOS.plugin_paths(job.scenario)
    roots += TASKS.plugin_paths(job.task) if job.task else []
    files = function_files(job.dataset.score.function) if job.dataset and job.dataset.score else []
    for root in roots:
        found = visible_files(root)
        files += found + imported_by(found, root)
    return files


def files_digest(job: Job) -> str | None:
    return digest_of_files(files) if (files := own_files(job)) else None


def stamps(job: Job) -> dict[str, str]:
    """For each input, by a name for messages, a hash that changes whenever one of its files is written."""
    # Compilers build beside a kernel's source, so of a folder of code only the source is watched.
    code = [file for file in own_files(job) if file.suffix == ".py" or str(file) in job.experiment.local_paths()]
    inputs = {_model_name(job): model_files(job), f"the code of `{job.experiment.label}`": code}
    for table in (job.dataset, job.dataset and job.dataset.shot_rows(), job.experiment.calibration_rows()):
        if table:
            inputs[f"the data {table.path}"] = data_files(table.path)
    return {name: stamp_of_files(files) for name, files in inputs.items()}


def what_changed(job: Job, before: Mapping[str, str]) -> str | None:
    """A message that names the first input whose stamp is not as `before`, if there is one."""
    changed = (name for name, stamp in stamps(job).items() if before.get(name, stamp) != stamp)
    return next(map(changed_message, changed), None)


def data_files(path: str | None) -> list[Path]:
    return visible_files(Path(path)) + media_files(Path(path)) if path and is_local(path) else []


def _model_name(job: Job) -> str:
    return f"the model {job.measured_model}"


def require_same_model(job: Job, stamp: str) -> None:
    """Raises UserError if a file of the model was written since `stamp` was taken."""
    if stamp and stamp != stamp_of_files(model_files(job)):
        raise UserError(changed_message(_model_name(job)))


def changed_message(name: str) -> str:
    return f"{name} changed during the run; once nothing writes there, run again with --resume, or measure a copy"


@lru_cache(maxsize=16)
def _external_data(graph: Path, _stamp: str) -> list[Path]:
    """The files that a graph names. Searching its bytes finds tensors at any depth, and the host has no `onnx`."""
    content, names = graph.read_bytes(), set()
    for found in _EXTERNAL_DATA.finditer(content):
        length = found[2][0] << 7 | found[1][0] & 0x7F if found[1] else found[2][0]
        names.add(content[found.end() : found.end() + length].decode(errors="surrogateescape"))
    return [graph.parent / name for name in sorted(names)]
