"""Makes each request's prompt from its key, so that every experiment and every process makes the same."""

from functools import cache, cached_property
from itertools import islice

import numpy as np

from runner.contracts.context import Context
from runner.contracts.served import Tokens
from runner.contracts.signature import Batch
from runner.contracts.task import Task
from runner.scenarios.serving.loads import Request, table_of
from runner.spec.features import TASKS

# So many of a dataset's rows wait in memory, and take turns. An image takes 600 kB.
_MOST_TEXTS, _MOST_IMAGES = 4096, 128


class Prompts:
    def __init__(self, context: Context, task: Task) -> None:
        self._context, self._task, self._traits = context, task, TASKS[context.model.task]
        margin = context.model.vocab_size // 4  # Special tokens lie at either end of most vocabularies.
        self.usual_tokens = margin, max(1, context.model.vocab_size - margin)
        prefix = table_of(context.job).shared_prefix
        self._prefix = np.random.default_rng(context.job.seed).integers(*self.usual_tokens, prefix).tolist()
        self._synthetic = cache(lambda length: task.synthetic(1, length))

    def tokens(self, request: Request) -> Tokens:
        if request.length == "dataset":
            return list(self._real(request)["input_ids"][0].tolist())
        length = request.length or 1
        prefix = self._prefix[: length - 1]
        own = np.random.default_rng(request.key).integers(*self.usual_tokens, length - len(prefix))
        return [*prefix, *own.tolist()]

    def batch(self, requests: list[Request]) -> Batch:
        """Padded to the longest: on the left for a model that generates."""
        rows = list(map(self._row, requests))
        if len(rows) == 1 or not self._traits.reads_text:
            return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
        width, batch = max(row["input_ids"].shape[1] for row in rows), {}
        for name, first in rows[0].items():
            batch[name] = np.full((len(rows), width), self._context.model.pad_id * (name == "input_ids"), first.dtype)
            for padded, row in zip(batch[name], rows, strict=True):
                length = row[name].shape[1]
                padded[slice(width - length, None) if self._traits.generates else slice(length)] = row[name][0]
        return batch

    def _row(self, request: Request) -> Batch:
        if request.length == "dataset":
            return self._real(request)
        if not self._traits.generates:
            return self._synthetic(request.length or 1)
        tokens = np.array([self.tokens(request)], np.int64)
        return {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}

    def _real(self, request: Request) -> Batch:
        """A window takes the rows in turn, from a place of its own."""
        *window, place = request.key
        return self.rows[(hash(tuple(window)) + place) % len(self.rows)]

    @cached_property
    def rows(self) -> list[Batch]:
        most = _MOST_TEXTS if self._traits.reads_text else _MOST_IMAGES
        return list(islice(self._task.rows(self._context.encoded, 1), most))
