"""A model like wav2vec 2.0, which gives a token for each frame."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from runner.contracts.backend import Session
from runner.contracts.signature import Batch, Signature, Tensor
from runner.models.tokenizer import load_tokenizer
from runner.results.columns import AUDIO_UNIT
from runner.tasks.speech.task import SYNTHETIC_S, Speech


class Ctc(Speech):
    """Padding would change its answers, so only clips of one length share a batch."""

    input_name, window_s = "input_values", 60

    def signature(self) -> Signature:
        sound, logits = (
            Tensor(self.input_name, "float32", ("batch", "samples")),
            Tensor("logits", "float32", ("batch", "frames")),
        )
        return Signature("AutoModelForCTC", (sound,), (logits,))

    def synthetic(self, batch_size: int, sequence_length: int, *, padded: bool = False) -> Batch:
        """Only the checks of an export give a length, and get shorter clips of unlike sizes."""
        samples = self.rate * SYNTHETIC_S if sequence_length == 1 else self.rate // 2 + 1001 * sequence_length
        return {
            self.input_name: np.random.default_rng(self.context.job.seed).standard_normal(
                (batch_size, samples), np.float32
            )
        }

    def work_of_row(self, batches: Sequence[Batch], *, is_real: bool) -> tuple[float, str]:
        """By the batches, in which clips of a rare length are repeated."""
        return fmean(batch[self.input_name].shape[1] for batch in batches) / self.rate, AUDIO_UNIT

    def forward(self, encoded: Path, session: Session) -> Callable[[Batch], Batch]:
        decode = load_tokenizer(self.model).decode

        def run(batch: Batch) -> Batch:
            logits = session.run(batch)["logits"]
            return {
                "text": np.array([decode(row.tolist()) for row in logits.argmax(axis=-1)]),
                "peak": logits.max(axis=(1, 2)),
            }

        return run
