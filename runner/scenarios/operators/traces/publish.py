"""Uploads a trace to a Hub dataset: both Parquet files, and a card that describes them."""

import json
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from runner.core.errors import UserError
from runner.core.hub_errors import hub_errors
from runner.scenarios.operators.traces.entry import Entry
from runner.scenarios.operators.traces.parquet import COLUMNS, SCHEMA_VERSION, dev_path, read_parquet
from runner.scenarios.operators.traces.stats import trace_stats

# Tells our cards from those that people wrote, which are never replaced.
_SIGNATURE = "<!-- Written by `runner trace push`, which replaces this card. Remove this line to keep your own. -->"
_OWN_CARD = "SCHEMA.md"


def push(prod: Path, name: str, *, private: bool, license_id: str | None) -> str:
    """Upload in one commit, so that no reader meets one new file and one old. Gives the prod file's `hf://` address."""
    from huggingface_hub import CommitOperationAdd, HfApi

    dev = dev_path(prod)
    text = card(prod, _read_pair(prod, dev), license_id)
    api = HfApi()
    with hub_errors(name):
        name = api.create_repo(name, repo_type="dataset", private=private, exist_ok=True).repo_id
        if private and not api.dataset_info(name).private:
            raise UserError(f"the dataset {name} exists and is public; make it private on the Hub, or pass --public")
        files: dict[str, Path | bytes] = {prod.name: prod, dev.name: dev, _card_name(api, name): text.encode()}
        operations = [CommitOperationAdd(path, content) for path, content in files.items()]
        commit = api.create_commit(name, operations, repo_type="dataset", commit_message=f"Update {prod.name}")
    return f"hf://datasets/{name}@{commit.oid}/{prod.name}"


def card(prod: Path, entries: Sequence[Entry], license_id: str | None) -> str:
    stats = trace_stats(entries)
    files = (("prod", prod), ("dev", dev_path(prod)))
    # JSON is YAML, and quotes whatever a name holds.
    configs = [{"config_name": name, "data_files": path.name, "default": name == "prod"} for name, path in files]
    front = {"tags": ["pytorch", "operator-traces"], "configs": configs, "license": license_id}
    lines = [
        *("---", *(f"{key}: {json.dumps(value)}" for key, value in front.items() if value), "---", _SIGNATURE, ""),
        "# PyTorch operator calls\n",
        f"{stats['entries']:,} entries, {stats['calls']:,} calls and {len(stats['operators'])} operators.",
        "An entry gives the shapes and types of a call's arguments, never their contents.",
        "evenbench and BackendBench read the files.\n",
        f"- `prod` holds the {stats['included']:,} entries to benchmark.",
        "- `dev` holds every entry, with the reasons for exclusion.",
        *(f"  - {name}: {count:,}" for name, count in stats["excluded_by"].items()),
        f"\n## Schema, version {SCHEMA_VERSION}\n\n| Column | Type | Meaning |\n|---|---|---|",
        *(f"| `{name}` | `{kind}` | {meaning} |" for name, (kind, meaning, _) in COLUMNS.items()),
    ]
    return "\n".join(lines) + "\n"


def _read_pair(prod: Path, dev: Path) -> list[Entry]:
    again = f"write both with `runner trace convert TRACE {prod.name}`"
    if prod.suffix != ".parquet" or prod.stem.endswith(".dev"):
        raise UserError(f"{prod} is not a prod file; name X.parquet, and X.dev.parquet goes with it")
    for path in (prod, dev):
        if not path.is_file():
            raise UserError(f"there is no file {path}; {again}")
    entries = list(read_parquet(dev, str(dev)))
    included = [(entry.uuid, entry.count) for entry in entries if entry.included]
    if not entries or included != [(entry.uuid, entry.count) for entry in read_parquet(prod, str(prod))]:
        raise UserError(f"{prod} does not hold the included rows of {dev}; {again}")
    return entries


def _card_name(api: Any, name: str) -> str:
    if not api.file_exists(name, "README.md", repo_type="dataset"):
        return "README.md"
    with TemporaryDirectory() as folder:
        present = Path(api.hf_hub_download(name, "README.md", repo_type="dataset", local_dir=folder)).read_bytes()
    return "README.md" if _SIGNATURE.encode() in present else _OWN_CARD
