"""The base of every table in a spec, and the kinds of value that recur."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, model_validator

from runner.core.user_code import split_function

T = TypeVar("T")

_DTYPES = {"float32": "fp32", "f32": "fp32", "float16": "fp16", "f16": "fp16", "half": "fp16", "bfloat16": "bf16"}
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
_FILE_SUFFIX = re.compile(r"\.(csv|tsv|txt|jsonl?|ndjson|parquet|conll|npz|onnx|pt2|py|gz)$", re.IGNORECASE)


def clean_key(key: object) -> str:
    return str(key).strip().lower().replace("-", "_")


def clean_keys(table: Mapping[Any, Any]) -> dict[str, Any]:
    """The table with its keys in their usual spelling: `Backend` and `batch-size` can only mean one thing."""
    cleaned: dict[str, Any] = {}
    for key, value in table.items():
        if clean_key(key) in cleaned:
            raise ValueError(f"`{key}` is given twice, in different spellings; remove one")
        cleaned[clean_key(key)] = value
    return cleaned


class Table(BaseModel):
    """A frozen table of settings. An unknown key is an error."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _clean_keys(cls, given: Any) -> Any:
        return clean_keys(given) if isinstance(given, Mapping) else given


@dataclass(frozen=True)
class Origin:
    """Where relative paths start: at the spec, but in the working folder for values typed on the command line."""

    folder: Path = field(default_factory=Path.cwd)
    typed: frozenset[str] = frozenset()


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _hyphenated(value: Any) -> Any:
    return _lower(value).replace("_", "-") if isinstance(value, str) else value


def _digits(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.strip().isdecimal() else value


def short_for(key: str) -> BeforeValidator:
    """`quantization = "dynamic"` is short for `{ mode = "dynamic" }`."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


def _dtype(value: Any) -> Any:
    return _DTYPES.get(_lower(value), _lower(value)) if isinstance(value, str) else value


def _no_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _path_as_text(value: Any) -> Any:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if isinstance(value, str) and re.search(r"[\x00-\x1f]", value):
        raise ValueError("holds a backslash that TOML read as an escape; write the path with forward slashes")
    return value


def _locate(text: str, info: ValidationInfo) -> str:
    """An absolute path if `text` names a file or folder, else the Hub id or URL as it is."""
    if info.context == "resolved" or re.match(r"(https?|hf)://", text):
        return text
    origin = info.context if isinstance(info.context, Origin) else Origin()
    starts = [Path.cwd(), origin.folder] if text in origin.typed else [origin.folder]
    paths = [start / os.path.expanduser(form) for start in starts for form in (text, text.replace("\\", "/"))]  # noqa: PTH111
    for path in paths:
        if os.path.exists(path):  # noqa: PTH110 - unlike Path.exists, it never raises
            return os.path.abspath(path)  # noqa: PTH100 - resolving a link would lose the file's name
    if _HUB_ID.fullmatch(text) and not _FILE_SUFFIX.search(text):
        return text
    if re.match(r"[A-Za-z]:[\\/]", text):
        raise ValueError(f"{text} is a path on a Windows drive; give it relative to the spec, or as /mnt/c/... in WSL")
    raise ValueError(f"there is no file or folder {os.path.normpath(paths[0])}; a relative path starts at the spec")


def existing_path(text: str, info: ValidationInfo) -> str:
    if not is_local(location := _locate(text, info)):
        raise ValueError(f"there is no file or folder {location}; a relative path starts at the spec")
    return location


def _object_as_text(value: Any) -> Any:
    if not callable(value):
        return _path_as_text(value)
    from runner.core.python_objects import as_location

    return as_location(value)


def _locate_function(text: str, info: ValidationInfo) -> str:
    if not (parts := split_function(text)):
        raise ValueError(f'must name a file and a function in it, as in "file.py:function", not {text!r}')
    if isinstance(origin := info.context, Origin) and text in origin.typed and parts[0].exists():
        return f"{parts[0].absolute()}:{parts[1]}"
    return f"{existing_path(f'./{parts[0]}' if parts[0].parts[0] not in '/~' else str(parts[0]), info)}:{parts[1]}"


def _locate_model(text: str, info: ValidationInfo) -> str:
    if re.search(r"\.py(:.*)?$", text):
        return _locate_function(text, info)
    location = _locate(text, info)
    if is_local(location) and location.lower().endswith((".pt", ".pth", ".ckpt", ".safetensors")):
        raise ValueError(
            'holds only weights; name what builds the module, as in "file.py:build", and this in `weights`'
        )
    return location


def beside_spec(name: str, info: ValidationInfo) -> str:
    """An absolute path if there is such a file, or if `name` can only be a path. Else `name` as it is."""
    try:
        path = existing_path(name, info)
    except ValueError:
        if name.startswith(("./", "../", "~/")):
            raise
        return name
    return path if name.startswith(".") or Path(path).is_file() else name


def is_local(location: str) -> bool:
    """Whether a validated location is a path, and not a Hub id or a URL."""
    return location.startswith("/")


Lower = BeforeValidator(_lower)
Hyphenated = BeforeValidator(_hyphenated)
Digits = BeforeValidator(_digits)  # For a choice of numbers, where pydantic would not read "8" as 8.
# The bounds of `Count` and `Whole` override those of a field, so one that has its own takes `Integer`.
Integer = Annotated[int, BeforeValidator(_no_bool)]
Count = Annotated[int, Field(ge=1, le=2**31 - 1), BeforeValidator(_no_bool)]
Whole = Annotated[int, Field(ge=0, le=2**32 - 1), BeforeValidator(_no_bool)]
Amount = Annotated[float, Field(ge=0), BeforeValidator(_no_bool)]
Text = Annotated[str, Field(min_length=1)]
Several = Annotated[tuple[T, ...], BeforeValidator(_listed)]
Dtype = Annotated[Literal["fp32", "fp16", "bf16"], BeforeValidator(_dtype)]
Device = Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d{1,3})?)$"), Lower]
Location = Annotated[Text, BeforeValidator(_path_as_text), AfterValidator(_locate)]
LocalPath = Annotated[Text, BeforeValidator(_path_as_text), AfterValidator(existing_path)]
Function = Annotated[Text, BeforeValidator(_object_as_text), AfterValidator(_locate_function)]
ModelLocation = Annotated[Text, BeforeValidator(_object_as_text), AfterValidator(_locate_model)]
WeightsFile = Annotated[Text, BeforeValidator(_path_as_text), AfterValidator(beside_spec)]
