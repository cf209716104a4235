"""Lists the files that an artifact is loaded from."""

from collections.abc import Iterator
from pathlib import Path

from runner.core.records import Artifact
from runner.models.prepared import marker_of
from runner.models.snapshots import weight_files


def artifact_files(artifact: Artifact, model: Path) -> Iterator[Path]:
    """Where the artifact is the `model`'s own folder, only the weights that transformers reads."""
    path = Path(artifact.path)
    if path == model and not marker_of(model):
        yield from map(path.joinpath, weight_files(lambda name: (path / name).is_file(), path.joinpath))
    elif path.is_dir():
        yield from path.rglob("*")
    else:
        yield from (path, *(path.parent / name for name in artifact.details.get("external_data", ())))
        if path.suffix == ".xml":
            yield path.with_suffix(".bin")
