"""Finds the clips or images that a file of data names, so that they are hashed, watched and mounted with it."""

import json
import re
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from runner.core.files import stamp_of_files, unicode_encoding, visible_files

CLIPS = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".aif", ".aiff")
IMAGES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")
_TABLES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet")
_SEARCHED_BYTES, _TRIED_NAMES = 10**6, 100
_COCO_NAME = re.compile(rb'"file_name"\s*:\s*("[^"]{1,500}")')


def media_folder(file: Path) -> Path | None:
    """The folder from which the paths in a file start. None if it names no clip or image that is there."""
    is_table = file.suffix.lower() in _TABLES and file.is_file()
    return _media_folder(file, stamp_of_files([file, file.parent])) if is_table else None


def media_files(file: Path) -> list[Path]:
    """All in that folder, which is simpler to be sure of than reading each name out of the file."""
    folder = media_folder(file)
    return [each for each in visible_files(folder) if each.suffix.lower() in (*CLIPS, *IMAGES)] if folder else []


def split_of(annotations: Path) -> str:
    """`val2017` for COCO's `instances_val2017.json`."""
    return annotations.stem.rpartition("_")[2]


@lru_cache(maxsize=16)
def _media_folder(file: Path, _stamp: str) -> Path | None:
    here, split = file.parent, split_of(file)
    if names := _images_named(file):
        roots = (here, here.parent) if here.name == "annotations" else (here,)
        folders = [root / inner for root in roots for inner in (split, f"images/{split}", "images", "data", "")]
        return next((folder for name in names for folder in folders if _is_file(folder / name)), None)
    return here if _names_a_clip(file) else None


def _images_named(file: Path) -> list[str]:
    content = file.read_bytes() if file.suffix.lower() == ".json" else b""
    content = (
        content.decode(unicode_encoding(content[:4]), errors="replace").encode() if b"\0" in content[:4] else content
    )
    names = []
    for found in islice(_COCO_NAME.finditer(content), _TRIED_NAMES):
        with suppress(ValueError):  # The reader says what is wrong.
            names.append(json.loads(found[1].decode(errors="replace")).replace("\\", "/"))
    return [name for name in names if name.lower().endswith(IMAGES)]


def _names_a_clip(file: Path) -> bool:
    """Parquet may compress its names, so beside clips it is taken to name them."""
    if file.suffix.lower() == ".parquet":
        return any(
            each.suffix.lower() in CLIPS for pattern in ("*", "*/*") for each in islice(file.parent.glob(pattern), 1000)
        )
    with file.open("rb") as opened:
        start = opened.read(_SEARCHED_BYTES)
    text = start.decode(unicode_encoding(start[:4]), errors="replace").lower()
    return any(re.search(rf"\w\{suffix}\s*([\"',;|\t]|$)", text, re.MULTILINE) for suffix in CLIPS if suffix in text)


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except (OSError, ValueError):  # A name that is too long, or holds a zero.
        return False
