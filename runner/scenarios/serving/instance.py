"""One process that holds the model, and runs each batch that the queue gives it."""

import gc
from multiprocessing.connection import Connection

import numpy as np

from runner.contracts.context import Context
from runner.contracts.scenario import NOT_FINITE
from runner.contracts.served import Answered
from runner.contracts.unchecked import require_checked
from runner.core.errors import UserError
from runner.machine import pinning
from runner.scenarios.serving.loads import Request
from runner.scenarios.serving.prompts import Prompts
from runner.worker.failures import error_event
from runner.worker.implementations import backend_for, task_for
from runner.worker.trackers import clock


def serve_batches(context: Context, pipe: Connection, cpus: set[int], prompts: Prompts) -> None:
    """Sends its runtime, and then the answers to each list of requests; or else why it failed."""
    job, cores = context.job, len(pinning.usable_cores())
    has_own_cores = job.experiment.instances * context.threads <= cores - job.traits.spare_cores(job, cores)
    try:
        experiment = job.experiment.model_copy(update={"threads": context.threads})  # From all the cores.
        context.assignment.job = job.model_copy(update={"experiment": experiment})
        pinning.narrow_to(cpus)
        instance = _Instance(context, prompts)
        gc.freeze()
        pipe.send(instance.session.runtime())
        first = pipe.recv()
        answers = instance.answer(first)  # It may compile, which hides the pool's share of the work.
        if has_own_cores:
            pinning.pin_busy_threads(lambda: instance.answer(first), context.threads)
        pipe.send(answers)
        while True:
            pipe.send(instance.answer(pipe.recv()))
    except Exception as error:
        pipe.send(error_event(error, context))


class _Instance:
    def __init__(self, context: Context, prompts: Prompts) -> None:
        assert context.assignment.artifact
        self._context, self._prompts = context, prompts
        self.session = backend_for(context).load(context.assignment.artifact, task_for(context).signature())
        self._calls: dict[int, object] = {}  # The latest of each size holds on to its fixed cache and its graph.

    def answer(self, requests: list[Request]) -> list[Answered]:
        batch, most_new = self._prompts.batch(requests), max(request.new_tokens or 0 for request in requests)
        lengths = batch["attention_mask"].sum(axis=1).tolist() if "attention_mask" in batch else [0] * len(requests)
        require_checked(self._context, max(1, *lengths) + most_new)
        if not most_new:
            self._calls[len(requests)] = forward = self.session.bind(batch)
            outputs, ended = self.session.to_numpy(forward()), clock.now()
            if not all(np.isfinite(output).all() for output in outputs.values()):
                raise UserError(NOT_FINITE)
            return [Answered(None, ended, 0, length) for length in lengths]
        if not self._calls and not np.isfinite(self.session.last_logits(batch, 1).max(axis=-1)).all():
            raise UserError(NOT_FINITE)
        self._calls[len(requests)] = generate = self.session.bind_generate(batch, most_new)
        moments: list[int] = []
        tokens, counts = generate(lambda: moments.append(clock.now())), [each.new_tokens or 1 for each in requests]
        rows = zip(tokens.tolist(), counts, lengths, strict=True)
        return [
            Answered(moments[0], moments[count - 1], count, length, output=str(row[:count]))
            for row, count, length in rows
        ]
