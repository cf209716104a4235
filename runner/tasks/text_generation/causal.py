"""What every way of scoring a causal language model shares: the model's signature, and the inputs that are timed."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from runner.contracts.signature import Batch, Signature, Tensor
from runner.contracts.task import Task
from runner.core.errors import UserError
from runner.core.records import Notice
from runner.spec.dataset import DEFAULT_NEW_TOKENS, Dataset
from runner.tasks.common.features import Features
from runner.tasks.common.scripts import SAMPLE_TEXTS

_INPUTS = ("input_ids", "attention_mask")
_IGNORED_LABEL = -100


class CausalTask(Task):
    def signature(self) -> Signature:
        axes = ("batch", "sequence")
        inputs = tuple(Tensor(name, "int64", axes) for name in _INPUTS)
        outputs, rope = (Tensor("logits", "float32", axes),), self.context.model.config.get("rope_parameters") or {}
        switch = rope.get("original_max_position_embeddings") if rope.get("rope_type") == "longrope" else None
        return Signature("AutoModelForCausalLM", inputs, outputs, stateful=True, cache_void_after=switch)

    def synthetic(self, batch_size: int, sequence_length: int, *, padded: bool = False) -> Batch:
        """Padded on the left, as generation goes on from each row's end."""
        batch = super().synthetic(batch_size, sequence_length, padded=padded)
        return {name: array[:, ::-1].copy() for name, array in batch.items()}

    def training_targets(self, batch: Batch) -> Batch:
        """The model shifts them itself. A row's first token follows only padding, so it is no target."""
        follows_text = batch["attention_mask"].cumsum(axis=1) > 1
        return {"labels": np.where(follows_text & (batch["attention_mask"] > 0), batch["input_ids"], _IGNORED_LABEL)}

    def features(self, encoded: Path) -> Features:
        return Features(encoded, self.model.model_copy(update={"input_names": _INPUTS}), pad_left=True)

    def rows(self, encoded: Path, batch_size: int) -> Iterator[Batch]:
        """Each row as a prompt, cut to its last tokens where the new ones would not fit after it."""
        job = self.context.job
        new_tokens = max((shape.new_tokens or 0 for shape in job.timing.shapes(generates=True)), default=0)
        features = self.features(encoded)
        room = self.model.max_length - new_tokens if self.model.max_length else int(features.lengths.max())
        if cut := int((features.lengths > room).sum()):
            message = f"{cut} of {len(features)} prompts were cut to {room} tokens, to leave room for the new ones"
            self.context.warn(Notice(code="truncated", message=message, remedy="Lower timing.new_tokens.", figure=cut))
        for batch in features.shuffled(batch_size, job.seed):
            yield {name: array[:, -room:].copy() for name, array in batch.items()}

    @property
    def usual_new_tokens(self) -> int:
        return min(DEFAULT_NEW_TOKENS, (self.model.max_length or 2**31) // 2)

    def dataset_to_ship_from(self, folder: Path) -> Dataset:
        """A perplexity has no answers, so its script writes on from a plain prompt."""
        if (dataset := self.context.job.dataset) and self.takes_own_score and not dataset.own_data:
            return dataset
        return self.sample_dataset(folder, SAMPLE_TEXTS[1:], scoring="answers", max_new_tokens=self.usual_new_tokens)

    def require_known(self, highest_token: int) -> None:
        if highest_token >= self.model.vocab_size:
            raise UserError(f"the tokenizer of {self.model.name} gives tokens that its model lacks; save the right one")
