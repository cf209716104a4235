"""Knows which files of a model's repository are read, and whether a snapshot in the Hub's cache lacks one."""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any

from runner.spec.features import TASKS
from runner.spec.heads import MODULES, head_task
from runner.spec.model import Job
from runner.spec.sources import ADAPTER_CONFIG

# Every file that a tokenizer of transformers can name, but for those that end in .json or .txt.
VOCABULARIES = ("*.model", "tokenizer.model.*", "*.spm", "*.codes", "*.tokenizer", "*.tiktoken", "*.vocab", "*.bpe")
# What it takes to use the weights elsewhere. By name, as a user's folder may also hold checkpoints and training data.
COMPANION_FILES = (
    *("config.json", "generation_config.json", "*processor_config.json", "LICENSE*"),
    *(
        "tokenizer*.json",
        "special_tokens_map.json",
        "added_tokens.json",
        "normalizer.json",
        "vocab.*",
        "merges.txt",
        "bpe.codes",
    ),
    *(*VOCABULARIES, "dict.txt", "chat_template.*"),
    *("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json", "[0-9]_*/*"),
)
_SETTINGS = ("*.json", "*.txt", "*.jinja", "*.py", *VOCABULARIES)
_TEMPLATES = "additional_chat_templates"
# transformers reads the first that is there. A variant such as model.fp16.safetensors is read only on request.
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_EMBEDDING_TASK = "feature-extraction"

Get = Callable[[str], Path]  # From a file's name in the repository to its place here. It may download the file.
Has = Callable[[str], bool]


def settings_files(present: Collection[str]) -> list[str]:
    """The configuration, the tokenizer, the processor and the model's own code."""
    near = (name for name in present if str(PurePosixPath(name).parent) in (".", _TEMPLATES))
    return [name for name in near if ".index." not in name and any(fnmatch(name, kind) for kind in _SETTINGS)]


def weight_files(has: Has, get: Get) -> list[str]:
    """The weights that transformers loads: one file, or an index and the shards that it names. Empty if none."""
    if has(ADAPTER_CONFIG) and not any(map(has, _WEIGHTS)):
        return list(filter(has, _ADAPTER_WEIGHTS))[:1]
    named = read_settings(get("config.json")).get("transformers_weights")
    first = next(filter(has, [named] if isinstance(named, str) else _WEIGHTS), None)
    if not first or not first.endswith(".index.json"):
        return [first] if first else []
    return [first, *sorted(set(read_settings(get(first)).get("weight_map", {}).values()))]


def is_adapter(folder: Path) -> bool:
    """Whether it holds a PEFT adapter, and no whole model."""
    return (folder / ADAPTER_CONFIG).is_file() and not any((folder / name).is_file() for name in _WEIGHTS)


def module_files(has: Has, get: Get, *, weights: bool) -> Iterator[str]:
    """sentence-transformers keeps its pooling and its dense layers in the folders that modules.json names."""
    for folder, _ in _modules(get(MODULES)) if has(MODULES) else ():
        yield from filter(has, [f"{folder}/config.json"])
        yield from [name for kind in _WEIGHTS[::2] if weights and has(name := f"{folder}/{kind}")][:1]


def companion_files(model: Path, *, code: bool) -> dict[Path, Path]:
    """Those of `COMPANION_FILES` and of its modules, by their places in this folder. `code` adds the model's own."""
    found = [file for pattern in (*COMPANION_FILES, *(["*.py"] if code else [])) for file in model.glob(pattern)]
    modules = map(Path, module_files(lambda name: (model / name).is_file(), model.joinpath, weights=True))
    found += [model / name for name in modules if not name.is_absolute() and ".." not in name.parts]
    return {file.relative_to(model): file for file in found if file.is_file()}


def needs_weights(job: Job) -> bool:
    service = job.experiment.service()
    return not (job.no_weights or job.has_own_graph or (service and not service.reads_weights))


def lacking(snapshot: Path, job: Job) -> list[str]:
    """The files that would change this job's result, and that are neither here nor known not to exist.

    Each tool fetches only the files that it reads, and a download can break off, so a missing file proves nothing.
    """

    def here(name: str) -> bool:
        return (snapshot / name).is_file()

    # The Hub's client keeps the listing of a commit that it fetched in bulk, and a mark for each 404.
    listing = read_settings(snapshot.parent.parent / "trees" / f"{snapshot.name}.json").get("files") or {}
    marks = snapshot.parent.parent / ".no_exist" / snapshot.name
    optional = _optional_files(snapshot, job, listing)
    may_exist = [name for name in optional if (name in listing if listing else not (marks / name).exists())]
    weights = weight_files(here, snapshot.joinpath) or _WEIGHTS[:1] if needs_weights(job) else ()
    return [name for name in dict.fromkeys([*weights, *may_exist]) if not here(name)]


def read_settings(file: Path) -> dict[str, Any]:
    """Empty for a file that is missing or damaged. The stage that loads it says what is wrong."""
    with suppress(OSError, ValueError):
        if isinstance(settings := json.loads(file.read_bytes()), dict):
            return settings
    return {}


def _optional_files(snapshot: Path, job: Job, listing: Collection[str]) -> Iterator[str]:
    """The optional files that this job would read. Without one, a default takes its place in silence."""
    task = job.task or head_task(read_settings(snapshot / "config.json")) or _EMBEDDING_TASK
    if read_settings(snapshot / "config.json").get("is_encoder_decoder") and "max_new_tokens" in TASKS[task].own_keys:
        yield "generation_config.json"
    # An embedder may name the head of the decoder that it was made from.
    if "prefixes" in TASKS[task].own_keys or (
        not job.task and TASKS[task].head_is_often_replaced and MODULES in listing
    ):
        yield from _embedder_files(snapshot, job)
    if not TASKS[task].reads_text:
        if not (snapshot / "processor_config.json").is_file():
            yield "preprocessor_config.json"
    elif job.dataset or job.experiment.calibration_rows():
        yield from _tokenizer_files(snapshot)
        if job.dataset and job.dataset.scoring:
            yield from ("chat_template.jinja", "generation_config.json")


def _embedder_files(snapshot: Path, job: Job) -> Iterator[str]:
    yield MODULES
    if (snapshot / MODULES).is_file():
        yield from ("sentence_bert_config.json", "config_sentence_transformers.json")
    for folder, kind in _modules(snapshot / MODULES):
        if kind in ("Pooling", "Dense"):
            yield f"{folder}/config.json"
        if kind == "Dense" and needs_weights(job) and not any((snapshot / folder / one).is_file() for one in _WEIGHTS):
            yield from (f"{folder}/{name}" for name in _WEIGHTS[::2])


def _tokenizer_files(snapshot: Path) -> Iterator[str]:
    yield from ("tokenizer_config.json", "tokenizer.json")
    settings = read_settings(snapshot / "tokenizer_config.json")
    # Older tokenizers keep in files of their own what newer ones have in those two.
    if not any(key.endswith("_token") and value for key, value in settings.items() if not key.startswith("add_")):
        yield "special_tokens_map.json"
    if "added_tokens_decoder" not in settings and not (snapshot / "tokenizer.json").is_file():
        yield "added_tokens.json"


def _modules(file: Path) -> list[tuple[str, str]]:
    """The folder and the kind of each module that has a folder."""
    try:
        return [(one["path"], one["type"].rpartition(".")[2]) for one in json.loads(file.read_bytes()) if one["path"]]
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return []  # Only embeddings need them, and that task says what is wrong.
