"""What Whisper and CTC models share: clips in, transcripts out, and the audio that a call gets through."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from runner.contracts.assignment import Model
from runner.contracts.shipped import Shipped
from runner.contracts.signature import Array, Batch
from runner.contracts.task import EXAMPLES
from runner.core.errors import UserError
from runner.core.records import Quality
from runner.data.clips import ClipSource, is_clip
from runner.data.columns import Role, find_column
from runner.data.rows import Rows, open_rows
from runner.data.table import Row
from runner.data.values import as_number
from runner.models.snapshots import read_settings
from runner.results.columns import AUDIO_UNIT
from runner.spec.dataset import Dataset
from runner.tasks.common.arrays import Arrays, write_arrays
from runner.tasks.common.features import read_lines
from runner.tasks.common.rows import refuse_keys
from runner.tasks.common.scored import Example, Plan, Record, ScoredTask
from runner.tasks.common.scorers import Scorer
from runner.tasks.common.scripts import script_beside
from runner.tasks.common.spaces import lacks_spaces
from runner.tasks.speech.word_errors import SPELLINGS, WITHOUT_SPACES, WordErrors, normaliser

SYNTHETIC_S = 10  # The length of the noise that is timed without real clips.
_TRANSCRIPTS = ("text", "transcript", "transcription", "sentence", "normalized_text", "label")
_ROLES = (
    Role(
        "audio", ("file_name", "audio_filepath", "wav", "path", "file", "clip"), lambda cells: all(map(is_clip, cells))
    ),
    Role("reference", _TRANSCRIPTS, lambda _: False, required=False, is_label=True),
)
_OFFSETS = ("offset", "start", "start_time", "begin_time")  # As manifests of long recordings have.
_SECONDS = "seconds.txt"


class Speech(ScoredTask):
    """A longer clip is cut into equal pieces, whose transcripts are joined."""

    window_s: ClassVar[int] = 30
    input_name: ClassVar[str]
    write_features = staticmethod(write_arrays)
    agreement_tells, lists_changes = False, True

    @property
    def language(self) -> str | None:
        """Without its region."""
        dataset = self.context.job.dataset
        named = dataset.language.lower().replace("_", "-").partition("-")[0] if dataset and dataset.language else None
        return {"english": "en", "eng": "en"}.get(named or "", named)

    @cached_property
    def rate(self) -> int:
        files = (
            read_settings(Path(self.model.folder, name))
            for name in ("preprocessor_config.json", "processor_config.json")
        )
        return int(
            next((rate for each in files if (rate := each.get("feature_extractor", each).get("sampling_rate"))), 16_000)
        )

    def describe(self) -> Model:
        return self.model

    def features(self, encoded: Path) -> Arrays:
        return Arrays(encoded)

    def scored_size(self, encoded: Path) -> tuple[int, int]:
        return min(self.batch_size, len(self.features(encoded))), 1

    def work_of_row(self, batches: Sequence[Batch], *, is_real: bool) -> tuple[float, str]:
        if not is_real:
            return SYNTHETIC_S, AUDIO_UNIT
        seconds, encoded = dict(read_lines(self.context.encoded / _SECONDS)), self.context.encoded
        total = sum(seconds[each["inputs"][0]] for each in read_lines(encoded / EXAMPLES))
        return total / len(self.features(encoded)), AUDIO_UNIT

    def plan(self, dataset: Dataset, folder: Path, labelled: bool) -> Plan:
        refuse_keys(dataset, ("max_length", "stride", "labels", "label_map", "unanswerable"), "is not for speech")
        source = ClipSource()
        rows, extract = open_rows(self.context, dataset, _ROLES, labelled=labelled, read=source.read), self._extractor()

        self._refuse_misreadings(rows)

        def example(row: Row) -> Example:
            name, sound = source.open(row["audio"], self.rate)
            described = f"{name} ({hashlib.sha256(sound.tobytes()).hexdigest()[:12]})"
            with (folder / _SECONDS).open("a") as seconds:
                print(json.dumps([described, len(sound) / self.rate]), file=seconds)
            pieces = np.array_split(sound, math.ceil(len(sound) / (self.window_s * self.rate)))
            features, label = [{self.input_name: extract(piece)} for piece in pieces], rows.text(row.get("reference"))
            return Example([described], label.strip() or None, [*features], save=partial(_save_clip, sound, self.rate))

        method = {"language": self.language, "normaliser": "English" if self.language == "en" else "basic"}
        has_labels = any(rows.text(cell).strip() for cell in rows.cells("reference"))
        return Plan(rows, has_labels, example, method | self.writing_method(dataset))

    def _refuse_misreadings(self, rows: Rows) -> None:
        for column in filter(None, (find_column(rows.table, name) for name in _OFFSETS)):
            if any(as_number(row.get(column)) for row in rows.table.rows()):
                raise UserError(
                    f"{rows.table.name} has `{column}`, but whole files are scored; save each segment as one"
                )
        if self.language not in WITHOUT_SPACES and lacks_spaces("".join(map(rows.text, rows.cells("reference")))):
            codes = ", ".join(WITHOUT_SPACES)
            raise UserError(f"the transcripts have no spaces between words; set dataset.language to one of: {codes}")

    def writing_method(self, dataset: Dataset) -> Record:
        """What the report and a script are told of how it writes."""
        refuse_keys(dataset, ("max_new_tokens",), "is not for a CTC model")
        return {}

    def _extractor(self) -> Callable[[Array], Array]:
        from transformers import AutoFeatureExtractor

        try:
            extractor = AutoFeatureExtractor.from_pretrained(self.model.folder)
        except (OSError, ValueError, ImportError) as error:
            raise UserError(
                f"the feature extractor of {self.model.name} does not load ({str(error).strip()[:200]}); "
                "save it beside the model with `processor.save_pretrained`"
            ) from error
        return lambda sound: np.asarray(extractor(sound, sampling_rate=self.rate)[self.input_name][0], np.float32)

    def prediction(self, details: Record, example: Record, windows: list[tuple[Batch, Batch]]) -> Record:
        text = " ".join(str(outputs["text"]).strip() for _, outputs in windows).strip()
        return {"answer": text, "is_cut": any(outputs.get("is_cut") for _, outputs in windows)}

    @cached_property
    def _normalise(self) -> Callable[[str], str]:
        """With the baseline's spellings, or a model that comes without any would get more errors for the same words."""
        own = self.context.scratch / SPELLINGS
        source = Path(self.context.assignment.baseline_scratch or self.model.folder, SPELLINGS)
        own.write_text(json.dumps(read_settings(source)))
        return normaliser(self.language, own.parent)

    def score(self, encoded: Path) -> Quality:
        self._normalise("")  # Candidates look for its spellings even if it has no labels.
        return super().score(encoded)

    def scorer(self, details: Record) -> Scorer:
        return WordErrors(lambda text: self._normalise(text))

    def sameness(self, baseline: Iterator[Record]) -> Callable[[Any, Any], bool]:
        return lambda ours, theirs: self._normalise(ours).split() == self._normalise(theirs).split()

    def dataset_to_ship_from(self, folder: Path) -> Dataset:
        _save_clip(np.sin(np.arange(self.rate, dtype=np.float32) / 9) / 4, self.rate, folder / "tone")
        return self.context.job.dataset or self.sample_dataset(folder, [{"audio": "tone.wav"}], language="en")

    def shipped(self, encoded: Path) -> Shipped:
        assert self.context.job.dataset
        settings = {"window_s": self.window_s} | self.writing_method(self.context.job.dataset)
        usage = f"An input is the path of a clip. One of over {self.window_s} s is cut into equal pieces."
        return Shipped(
            script_beside(__file__), settings=settings, requirements=("transformers", "soundfile", "scipy"), usage=usage
        )


def _save_clip(sound: Array, rate: int, path: Path) -> Path:
    import soundfile

    soundfile.write(path := path.with_suffix(".wav"), sound, rate, "FLOAT")
    return path
