"""Finds or fetches the one file of weights that an experiment names, such as a GGUF file."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.contracts.context import Context, versions
from runner.core.errors import UserError
from runner.core.files import write_atomically
from runner.core.paths import hub_cache
from runner.models.hub import ask_hub, receipt_for
from runner.models.snapshots import read_settings
from runner.spec.fields import is_local
from runner.spec.input_files import shards_of, weights_beside
from runner.spec.sources import is_graph


@dataclass(frozen=True)
class Weights:
    path: Path
    commit: str | None = None
    is_alone: bool = False  # The job's `model` is its repository or folder, and has no config and tokenizer.


def fetch_weights(context: Context, name: str, *, online: bool) -> Weights:
    job = context.job
    if path := job.local_weights:
        for shard in map(path.with_name, shards_of(path.name)):
            if not shard.is_file():
                raise UserError(_missing(shard.name, str(path.parent), [file.name for file in path.parent.glob("*")]))
        folder = Path(str(job.model))
        return Weights(
            path, None, is_local(str(job.model)) and not all((folder / n).is_file() for n in _describing(name))
        )
    source = job.experiment.model or str(job.model)
    revision = job.experiment.revision if job.experiment.model else job.revision
    receipt = receipt_for(context, [source, revision, name, str(hub_cache())])

    def download() -> dict[str, Any]:
        from huggingface_hub import HfApi, hf_hub_download

        info = HfApi().model_info(source, revision=revision, timeout=30)
        present = [sibling.rfilename for sibling in info.siblings or ()]
        if lacking := [shard for shard in shards_of(name) if shard not in present]:
            raise UserError(_missing(lacking[0], source, present))
        files = [Path(hf_hub_download(source, shard, revision=info.sha)) for shard in shards_of(name)]
        beside = (str(Path(name).parent / file.name) for file in (weights_beside(files[0]) if is_graph(name) else ()))
        files += [Path(hf_hub_download(source, each, revision=info.sha)) for each in beside if each in present]
        sizes = {str(file): file.stat().st_size for file in files}
        found = {"commit": info.sha, "sizes": sizes, "is_alone": not set(_describing(name)) <= set(present)}
        write_atomically(receipt, json.dumps(found))
        return found

    earlier = read_settings(receipt)
    sizes = {Path(file): size for file, size in earlier.get("sizes", {}).items()}
    damaged = [file for file, size in sizes.items() if not file.exists() or file.stat().st_size != size]
    for file in filter(Path.exists, damaged if online else ()):  # The Hub's client would trust it.
        file.resolve().unlink()
    found = ask_hub(context, "model", source, download, None if damaged else earlier, online=online)
    return Weights(Path(next(iter(found["sizes"]))), found["commit"], found["is_alone"] and source == job.model)


def settings_in(context: Context, weights: Path, digest: str) -> Path:
    """A folder with the config and the tokenizer that transformers finds in a GGUF file."""

    def make(folder: Path) -> dict[str, Any]:
        from transformers import AutoConfig, AutoTokenizer
        from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

        context.progress("reading the tokenizer in its file")
        try:
            config = AutoConfig.from_pretrained(weights.parent, gguf_file=weights.name)
            AutoTokenizer.from_pretrained(weights.parent, gguf_file=weights.name).save_pretrained(folder)
            config.architectures = [MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[config.model_type]]
        except Exception as error:  # Its readers raise whatever a damaged or unknown file leads to.
            raise UserError(
                f"transformers finds no config and tokenizer in {weights.name} ({str(error).strip()[:200]}); "
                "check the file, or name the model that it was made from as the spec's `model`"
            ) from error
        config.save_pretrained(folder)
        return {}

    return context.cache.get("described", {"weights": digest, **versions("transformers")}, make).folder


def _describing(name: str) -> list[str]:
    """A GGUF file holds a tokenizer, which a folder must improve on. An ONNX file may be for images."""
    return ["config.json", *([] if is_graph(name) else ["tokenizer_config.json"])]


def _missing(name: str, source: str, present: list[str]) -> str:
    alike = sorted(file for file in present if Path(file).suffix == Path(name).suffix)
    return f"{source} has no file {name}; correct `file`" + (f". It has: {', '.join(alike[:30])}" if alike else "")
