"""Copies one split of a Hub dataset into the cache as Parquet, so that later stages need no network."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.cache import Entry
from runner.errors import NeedsNetworkError
from runner.files import digest_of_file, digest_of_value
from runner.spec.dataset import Dataset
from runner.worker.context import Context
from runner.worker.data.files import read_parquet
from runner.worker.data.folders import evaluation_index, open_builder
from runner.worker.data.table import Table, choose_split
from runner.worker.hub import explain_hub_error, with_retries

_ROWS = "rows.parquet"


def fetch_dataset(context: Context, dataset: Dataset, *, online: bool) -> Entry:
    key = dataset.model_dump(include={"path", "config", "revision"}) | {
        "split": dataset.split or dataset.default_splits
    }
    return fetch_once(context, "dataset", dataset.path, key, lambda folder: _download(dataset, folder), online=online)


def fetch_once(
    context: Context, kind: str, name: str, key: dict[str, Any], make: Callable[[Path], dict[str, Any]], *, online: bool
) -> Entry:
    """A cache entry that only a worker with a network can fill."""
    if entry := context.cache.find(f"{kind}s", key):
        return entry
    if not online:
        raise NeedsNetworkError(f"the {kind} {name} is not cached")
    context.progress(f"fetching {name}")
    try:
        return context.cache.get(f"{kind}s", key, lambda folder: with_retries(lambda: make(folder)))
    except Exception as error:
        explained = explain_hub_error(error, kind, name)
        if explained is error:
            raise
        raise explained from error


def read_remote(context: Context, dataset: Dataset) -> Table:
    entry = fetch_dataset(context, dataset, online=False)
    table = read_parquet(entry.folder / _ROWS)
    return replace(table, name=dataset.path, card=entry.details["card"], facts=entry.details["facts"])


def _download(dataset: Dataset, folder: Path) -> dict[str, Any]:
    from huggingface_hub import HfApi, hf_hub_download

    info = HfApi().dataset_info(dataset.path, revision=dataset.revision, timeout=30)
    with tempfile.TemporaryDirectory(dir=folder) as cache:
        builder = open_builder(dataset.model_copy(update={"revision": info.sha}), dataset.path, cache)
        split = choose_split(dataset, list(map(str, builder.config.data_files)))
        for other in [name for name in builder.config.data_files if name != split]:
            del builder.config.data_files[other]  # Or every split would be downloaded.
        if builder.name == "csv":  # Or texts such as `NA` would be lost.
            builder.config.keep_default_na, builder.config.na_values = False, [""]
        builder.download_and_prepare(verification_mode="no_checks")
        _with_images(builder.as_dataset(split)).to_parquet(folder / _ROWS)
    card = []
    if any(file.rfilename == "README.md" for file in info.siblings or ()):
        readme = hf_hub_download(dataset.path, "README.md", repo_type="dataset", revision=info.sha)
        card = evaluation_index(Path(readme), builder.config.name)
    digest = digest_of_value([digest_of_file(folder / _ROWS), card])
    return {"digest": digest, "card": card, "facts": {"split": split, "dataset_revision": info.sha}}


def _with_images(rows: Any) -> Any:
    """A repository of image files gives only their paths, in a folder that is about to be removed."""
    from datasets import Image
    from datasets.table import embed_table_storage

    if not any(isinstance(feature, Image) for feature in rows.features.values()):
        return rows
    return rows.with_format("arrow").map(embed_table_storage, batched=True, batch_size=100)
