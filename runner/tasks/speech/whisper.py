"""Whisper, which is told the language, and writes without timestamps."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from runner.contracts.assignment import Model
from runner.contracts.backend import Session
from runner.contracts.signature import Batch, Signature, Tensor
from runner.core.errors import UserError
from runner.core.records import Quality, Runtime
from runner.models.tokenizer import load_tokenizer
from runner.spec.dataset import Dataset
from runner.tasks.common import encoder_decoder as writing
from runner.tasks.common.scored import Record
from runner.tasks.speech.task import Speech

_MOST_TOKENS = 224  # Whisper's own limit for one window.
_SYNTHETIC_TOKENS = 32  # About what ten seconds of speech take.


class Whisper(Speech):
    input_name = "input_features"
    default_batch_size = 4

    @property
    def language(self) -> str | None:
        return super().language or (None if writing.writing_settings(self.model).get("lang_to_id") else "en")

    def describe(self) -> Model:
        model, settings, language = self.model, writing.writing_settings(self.model), self.language
        if "no_timestamps_token_id" not in settings:
            raise UserError(
                f"{model.name} lacks Whisper's generation_config.json; copy that of the model that it came from"
            )
        start = [settings["decoder_start_token_id"]]
        if languages := settings.get("lang_to_id"):
            if self.context.job.dataset and not language:
                raise UserError(
                    f'{model.name} knows many languages; say which is spoken, as in dataset.language = "en"'
                )
            if (token := languages.get(f"<|{language or 'en'}|>")) is None:
                codes = ", ".join(code.strip("<|>") for code in languages)
                raise UserError(f"{model.name} has no language `{language}`; set dataset.language to one of: {codes}")
            start += [token, settings["task_to_id"]["transcribe"]]
        elif language != "en":
            raise UserError(f"{model.name} knows only English; remove dataset.language, or name another model")
        return model.model_copy(
            update={"config": model.config | {writing.START: [*start, settings["no_timestamps_token_id"]]}}
        )

    def signature(self) -> Signature:
        return writing.signature_of(
            self.model, "AutoModelForSpeechSeq2Seq", (Tensor(self.input_name, "float32", ("batch",)),)
        )

    def synthetic(self, batch_size: int, sequence_length: int, *, padded: bool = False) -> Batch:
        shape = batch_size, self.model.config["num_mel_bins"], 2 * self.model.config["max_source_positions"]
        noise = np.random.default_rng(self.context.job.seed).uniform(-1, 1, shape).astype(np.float32)
        return writing.with_start(self.model, {self.input_name: noise})

    def rows(self, encoded: Path, batch_size: int) -> Iterator[Batch]:
        return map(partial(writing.with_start, self.model), super().rows(encoded, batch_size))

    def timed(self, session: Session, *, is_real: bool) -> Session:
        """A real clip is timed to the end of its transcript."""
        if is_real:
            return _Transcribing(session, self._most_tokens(self.context.job.dataset), writing.ends_of(self.model))
        return _Transcribing(session, min(_SYNTHETIC_TOKENS, self._most_tokens(None)), ())

    def _most_tokens(self, dataset: Dataset | None) -> int:
        room = int(self.model.config["max_target_positions"]) - len(self.model.config[writing.START])
        if dataset and (dataset.max_new_tokens or 0) > room:
            raise UserError(f"{self.model.name} writes {room} tokens at most; lower dataset.max_new_tokens")
        return (dataset and dataset.max_new_tokens) or min(_MOST_TOKENS, room)

    def writing_method(self, dataset: Dataset) -> Record:
        tokens = {"start": self.model.config[writing.START], "end_tokens": writing.ends_of(self.model)}
        return {"decoding": "greedy", "max_new_tokens": self._most_tokens(dataset), **tokens}

    def forward(self, encoded: Path, session: Session) -> Callable[[Batch], Batch]:
        decode = partial(load_tokenizer(self.model).decode, skip_special_tokens=True)
        return writing.writer(self.model, session, self._most_tokens(self.context.job.dataset), decode)

    def score(self, encoded: Path) -> Quality:
        return writing.count_cut_outputs(self.context, super().score(encoded))


class _Transcribing(Session):
    """One call goes from a clip's features to all its tokens."""

    def __init__(self, session: Session, most: int, ends: Sequence[int]) -> None:
        self._session, self._most, self._ends = session, most, ends

    def runtime(self) -> Runtime:
        return self._session.runtime()

    def bind(self, batch: Batch) -> Callable[[], Any]:
        generate = self._session.bind_decode(batch, self._most, self._ends)
        return lambda: (generate(lambda: None), batch)[1]

    def to_numpy(self, returned: Any) -> Batch:
        """NaN would still give tokens, so the first logits are worked out again."""
        return self._session.run(returned)
