"""Reads COCO's layout: one JSON file of images, annotations and categories, with the images in a folder near it."""

import json
import math
from collections import defaultdict
from pathlib import Path
from typing import Any

from runner.core.errors import UserError
from runner.data.splits import SPLITS, choose_split
from runner.data.table import ReadOptions, Table, fold
from runner.data.text import text_file
from runner.data.values import as_number
from runner.spec.fields import is_local
from runner.spec.media import IMAGES, media_folder, split_of

MAX_MB = 1000  # The file is read whole.
_LAYOUT = "give COCO's layout: a JSON file with `images`, `annotations` and `categories`, or the folder that holds it"


def read_coco(reading: ReadOptions) -> Table:
    """Its columns are `image` and `objects`, whose class names are the categories."""
    if not is_local(reading.dataset.path):
        raise UserError(f"{reading.dataset.path} is not on this machine; download it, and {_LAYOUT}")
    file, facts = _annotations(Path(reading.dataset.path), reading)
    if file.stat().st_size > MAX_MB * 10**6:
        raise UserError(f"{file} is larger than the limit of {MAX_MB} MB; keep only the images to score")
    try:
        with text_file(file, reading).open() as opened:
            content = json.loads(opened.read().lstrip("\ufeff"))
        images, names = _by_id(content, "images"), _by_id(content, "categories")
        objects, folder = defaultdict(list), media_folder(file)
        for each in content.get("annotations", ()):
            objects[str(each["image_id"])].append(_object(each, images, names))
        rows = [{"image": _image(file, folder, image), "objects": objects[key]} for key, image in images.items()]
        classes = {"objects": [str(each["name"]) for each in names.values()]}
    except (KeyError, TypeError, AttributeError, RecursionError, json.JSONDecodeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:100]
        raise UserError(f"{file} cannot be read ({cause}); {_LAYOUT}") from error
    except ValueError as error:
        raise UserError(f"{file}: {error}") from error
    return Table(file.name, ["image", "objects"], lambda: iter(rows), classes, facts=facts, length=len(rows))


def _annotations(path: Path, reading: ReadOptions) -> tuple[Path, dict[str, str]]:
    if path.is_file():
        return path, {}
    files = sorted(file for pattern in ("[!.]*.json", "[!.]*/[!.]*.json") for file in path.glob(pattern))
    files = [file for file in files if file.name.startswith("instances")] or files
    if not files:
        raise UserError(f"{path} has no annotations; {_LAYOUT}")
    names = [
        file.parent.name if fold(file.parent.name) in SPLITS else split_of(file).rstrip("0123456789") for file in files
    ]
    if len(set(names)) < len(names):
        raise UserError(f"{path} has several files of annotations for one split; name one of them")
    split = choose_split(reading.dataset, names)
    return files[names.index(split)], {"split": split}


def _by_id(content: Any, kind: str) -> dict[str, Any]:
    found = {str(entry["id"]): entry for entry in content[kind]}
    if len(found) < len(content[kind]):
        raise ValueError(f"two of its {kind} share an id; give each its own")
    return found


def _object(annotation: Any, images: dict[str, Any], names: dict[str, Any]) -> dict[str, Any]:
    for key, known in (("image_id", images), ("category_id", names)):
        if str(annotation[key]) not in known:
            raise ValueError(f"an annotation has the {key} {annotation[key]}, which is not listed; add or remove it")
    box = [math.nan if (number := as_number(each)) is None else float(number) for each in annotation["bbox"]]
    if len(box) != 4 or not all(map(math.isfinite, box)) or min(box[2:]) < 0:
        raise ValueError(f"the bbox {annotation['bbox']} is not x, y, width and height; correct it")
    name = str(names[str(annotation["category_id"])]["name"])
    return {"class": name, "box": box, "is_crowd": bool(int(annotation.get("iscrowd") or 0))}


def _image(file: Path, folder: Path | None, entry: Any) -> dict[str, Any]:
    name = str(entry["file_name"]).replace("\\", "/")
    if not folder:
        raise ValueError(f"{name} is not found; put the images beside it, or in a folder `{split_of(file)}`")
    # The cache would not notice a change to a file outside, and a container would not see it.
    if ".." in Path(name).parts or not (folder / name).is_relative_to(folder) or not name.lower().endswith(IMAGES):
        raise ValueError(f"{name} is no JPEG, PNG or the like within {folder}; put it there, and name it from there")
    return {"file": folder / name, "path": name, "size": [entry.get("width"), entry.get("height")]}
