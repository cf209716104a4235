"""Times the tokenizer on a sample of the scored rows."""

import os
import statistics
import time
from itertools import cycle, islice
from typing import Any

import numpy as np

from runner.contracts.context import Context
from runner.contracts.requests import TimeTokenizer
from runner.contracts.task import TOKENIZER
from runner.worker.implementations import task_for
from runner.worker.stages.encode import rows_in

_MOST_TIMED_ROWS = 1024
_PASSES = 3  # The first fills the tokenizer's cache of words, as a service's earlier requests would have.


@TimeTokenizer.handler
def time_tokenizer(context: Context, request: TimeTokenizer) -> float | None:
    """The mean milliseconds for one batch, on one thread. That time is no part of any latency."""
    if not (file := context.encoded / TOKENIZER).is_file():
        return None
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    from tokenizers import Tokenizer

    tokenizer, rows = Tokenizer.from_file(str(file)), _sample(context)
    if not rows:
        return None
    words, repeated = isinstance(rows[0], list), cycle(rows)
    batches = [list(islice(repeated, request.batch_size)) for _ in range(max(1, len(rows) // request.batch_size))]

    def one_pass() -> float:
        start = time.perf_counter()
        for batch in batches:
            tokenizer.encode_batch(batch, is_pretokenized=words)
        return (time.perf_counter() - start) * 1000 / len(batches)

    return statistics.median(one_pass() for _ in range(_PASSES))


def _sample(context: Context) -> list[Any]:
    task, total = task_for(context), rows_in(context, context.encoded).count
    chosen = set(np.random.default_rng(context.job.seed).choice(total, min(total, _MOST_TIMED_ROWS), replace=False))
    examples = (inputs for index, inputs in enumerate(task.example_inputs(context.encoded)) if index in chosen)
    return [row for inputs in examples for row in task.tokenizer_rows(inputs)]
