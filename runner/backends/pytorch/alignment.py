"""Makes an aligned copy of a checkpoint, without importing torch.

On a CPU, transformers computes on the weights where they lie in the mapped file. Early safetensors files did not pad
their header, so their weights may start at any byte, and the matrix kernels then take a slower path.
"""

import json
import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from runner.contracts.context import Context
from runner.core.errors import UserError
from runner.core.records import Artifact, Notice
from runner.models.snapshots import companion_files, weight_files

_MODEL = "model"  # A folder of its own, so that the cache's manifest is not shipped with it.
_STORED_AS = {"fp32": "F32", "fp16": "F16", "bf16": "BF16"}
_METADATA = "__metadata__"
_LENGTH_BYTES = 8  # A file starts with the length of its header.
_LONGEST_HEADER = 100_000_000  # The format's own limit.
_CACHE_LINE = 64
_CHUNK_BYTES = 2**22
_UNALIGNED = Notice(
    code="unaligned_weights",
    message="This checkpoint's weights are not aligned in their file, which slows PyTorch on a CPU.",
    remedy="Set align_weights = true, which measures and ships an aligned copy.",
)


@dataclass(frozen=True)
class _Tensor:
    name: str
    dtype: str
    shape: list[int]
    start: int  # In the file.
    size: int

    @property
    def element_size(self) -> int:
        return max(1, self.size // max(1, math.prod(self.shape)))

    @property
    def is_aligned(self) -> bool:
        return self.start % self.element_size == 0


def warn_if_unaligned(context: Context, model: Any) -> None:
    if any(weight.data_ptr() % weight.element_size() for weight in model.parameters()):
        context.warn(_UNALIGNED)


def aligned_copy(context: Context) -> Artifact | None:
    """None where the model's own files are as fast: moving a weight to a GPU, or to another type, aligns it."""
    model, stored_as = context.model, _STORED_AS[context.job.experiment.dtype]
    if model.no_weights or context.device != "cpu":
        return None
    source = Path(model.folder)
    names = weight_files(lambda name: (source / name).is_file(), source.joinpath)
    try:
        headers = {name: _read_header(source / name) for name in names if name.endswith(".safetensors")}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None  # Loading explains a file that is missing or damaged.
    slow = sum(not one.is_aligned and one.dtype == stored_as for tensors, _ in headers.values() for one in tensors)
    if not slow:
        return None

    def make(folder: Path) -> dict[str, Any]:
        files = companion_files(source, code=model.trust_remote_code) | {Path(name): source / name for name in names}
        for done, (name, file) in enumerate(files.items()):
            context.progress("aligning its weights", done, len(files))
            if name.is_absolute() or ".." in name.parts:
                raise UserError(f"{model.name} has weights outside its folder, in {name}; remove `align_weights`")
            (target := folder / _MODEL / name).parent.mkdir(parents=True, exist_ok=True)
            if header := headers.get(str(name)):
                _write_aligned(file, target, *header)
                if not all(tensor.is_aligned for tensor in _read_header(target)[0]):
                    raise UserError(f"{name} of {model.name} cannot be aligned; remove `align_weights`")
            else:
                shutil.copyfile(file, target)
        return {}

    entry = context.cache.get("aligned", {"model": [model.digest, model.trust_remote_code]}, make)
    return Artifact(path=str(entry.folder / _MODEL), cached=entry.cached, details={"aligned_tensors": slow})


def _read_header(file: Path) -> tuple[list[_Tensor], Any]:
    """The tensors in the order in which they lie, and the file's metadata."""
    with file.open("rb") as stream:
        length = int.from_bytes(stream.read(_LENGTH_BYTES), "little")
        header = json.loads(stream.read(min(length, _LONGEST_HEADER)))
    metadata, tensors, position = header.pop(_METADATA, None), [], _LENGTH_BYTES + length
    for name, facts in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        first, last = (_LENGTH_BYTES + length + offset for offset in facts["data_offsets"])
        if first != position or last < first:
            raise ValueError(f"{name} does not follow the tensor before it")
        tensors.append(_Tensor(name, facts["dtype"], [int(size) for size in facts["shape"]], first, last - first))
        position = last
    if position != file.stat().st_size:
        raise ValueError("the tensors do not fill the file")
    return tensors, metadata


def _write_aligned(source: Path, target: Path, tensors: list[_Tensor], metadata: Any) -> None:
    """The format allows padding only in the header. After it, the widest types go first, which aligns them all."""
    tensors = sorted(tensors, key=lambda tensor: -tensor.element_size)
    header, offset = {} if metadata is None else {_METADATA: metadata}, 0
    for tensor in tensors:
        offsets = [offset, offset := offset + tensor.size]
        header[tensor.name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(_LENGTH_BYTES + len(text)) % _CACHE_LINE)
    with source.open("rb") as reader, target.open("wb") as writer:
        writer.write(len(text).to_bytes(_LENGTH_BYTES, "little") + text)
        for tensor in tensors:
            _copy_bytes(reader, writer, tensor)


def _copy_bytes(reader: BinaryIO, writer: BinaryIO, tensor: _Tensor) -> None:
    reader.seek(tensor.start)
    for done in range(0, tensor.size, _CHUNK_BYTES):
        writer.write(reader.read(min(_CHUNK_BYTES, tensor.size - done)))
