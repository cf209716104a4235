"""Tables of clips, and the sound in a cell."""

import io
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner.core.errors import UserError
from runner.data.files import by_first_word, read_file, suffix_of
from runner.data.splits import SPLITS, choose_split
from runner.data.table import ReadOptions, Table, fold, listing
from runner.spec.fields import is_local
from runner.spec.media import CLIPS, media_folder

MAX_SECONDS = 3600
_SHORT_DATA = re.compile(r"data : (\d+) \(should be (\d+)\)")  # libsndfile reads what there is, and only notes this.
_STREAMED = 2**31 - 2**16  # A WAV file that was written to a pipe claims at least this many bytes.


def is_clip(cell: Any) -> bool:
    return isinstance(cell, bytes | dict) or (isinstance(cell, str) and cell.strip().lower().endswith(CLIPS))


def table_in(folder: Path, reading: ReadOptions) -> Path | None:
    """The table of a folder that holds clips as files: one for each split, or a folder for each with its `metadata`."""
    if not any(file.suffix.lower() in CLIPS for file in folder.rglob("*")):
        return None
    tables = by_first_word(file for file in folder.glob("[!.]*") if suffix_of(file) != ".txt")
    for inner in sorted(each for each in folder.iterdir() if fold(each.name) in SPLITS):
        if file := by_first_word(inner.glob("metadata.*")).get("metadata"):
            tables[inner.name] = file
    if not tables:
        raise UserError(f"{folder} has clips but no table; add a metadata.csv with the columns `file_name` and `text`")
    return tables[choose_split(reading.dataset, tables)]


class ClipSource:
    """Reads a dataset's table, and knows the folder from which the paths in it start."""

    folder: Path | None = None

    def read(self, reading: ReadOptions) -> Table | None:
        if not is_local(reading.dataset.path):
            return None
        path = Path(reading.dataset.path)
        if path.is_file():
            self.folder = media_folder(path)
        elif file := table_in(path, reading):
            self.folder, table = file.parent, read_file(file, reading)
            split = file.parent.name if file.parent != path else file.name.partition(".")[0]
            table.facts |= {"split": split} if fold(split) in SPLITS else {}
            return table
        return None

    def open(self, cell: Any, rate: int) -> tuple[str, NDArray[np.float32]]:
        """Its name, and its sound in one channel at `rate`. Raises ValueError."""
        import soundfile
        from scipy.signal import resample_poly

        parts = cell if isinstance(cell, dict) else {"bytes": cell} if isinstance(cell, bytes) else {"path": cell}
        name = str(parts.get("path") or "").strip().replace("\\", "/")
        if parts.get("array") is not None:
            sound, own_rate = np.asarray(parts["array"], np.float32), parts.get("sampling_rate")
            if sound.ndim != 1 or not own_rate:
                raise ValueError("its `array` needs one channel and a `sampling_rate`; save the clips as files")
        else:
            try:
                with soundfile.SoundFile(
                    io.BytesIO(parts["bytes"]) if parts.get("bytes") else self._file(name)
                ) as clip:
                    if (sizes := _SHORT_DATA.search(clip.extra_info)) and int(sizes[2]) < int(sizes[1]) < _STREAMED:
                        raise ValueError(f"{name or 'its clip'} is cut short; copy it again")
                    if clip.frames > MAX_SECONDS * clip.samplerate:
                        raise ValueError(f"{name} is longer than the limit of {MAX_SECONDS} s; split it")
                    sound, own_rate = clip.read(dtype="float32", always_2d=True).mean(axis=1), clip.samplerate
            except soundfile.SoundFileError as error:
                raise ValueError(f"{name or 'its clip'} is damaged, or none of {listing(CLIPS)}; replace it") from error
        if not sound.size or not np.isfinite(sound).all():
            raise ValueError(f"{name or 'its clip'} holds no sound; replace or remove it")
        shared = math.gcd(rate, int(own_rate))
        resampled = sound if own_rate == rate else resample_poly(sound, rate // shared, int(own_rate) // shared)
        return name or "clip", resampled.astype(np.float32)

    def _file(self, name: str) -> Path:
        # The cache would not notice a change to a file outside, and a container would not see it.
        if (
            not (self.folder and name)
            or ".." in Path(name).parts
            or not (file := self.folder / name).is_relative_to(self.folder)
        ):
            raise ValueError(
                f"`{name}` is no clip in or below the table's folder; put it there, and give its path from there"
            )
        if not file.is_file() or file.suffix.lower() not in CLIPS:
            raise ValueError(f"{name} is missing, or none of {listing(CLIPS)}; add it, or remove the row")
        return file
