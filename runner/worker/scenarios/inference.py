"""The inference scenario: a step is one forward pass, or one generation."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from runner.errors import UserError
from runner.protocol import Samples
from runner.records import Cost, Runtime
from runner.spec.timing import Shape
from runner.worker.backends import backend_for
from runner.worker.backends.base import Session
from runner.worker.context import Context
from runner.worker.scenarios.base import Scenario, Step, Track, with_energy_of
from runner.worker.signature import Batch
from runner.worker.tasks import task_for
from runner.worker.tasks.base import Task
from runner.worker.trackers import clock

# A seeded sample of this many batches stands for the dataset. All of them wait on the device.
MAX_BATCHES = 512
BATCHES_PER_SLICE = 4
_ENERGY_BATCHES = 32


class ForwardStep(Step):
    def __init__(self, session: Session, batches: Sequence[Batch]) -> None:
        self._calls = [session.bind(batch) for batch in batches]
        self._call = self._calls[0]
        self.batch_size = len(next(iter(batches[0].values())))
        self.work = {"forward": (self.batch_size, "samples/s")}
        self.calls_per_slice = BATCHES_PER_SLICE if len(batches) > 1 else None

    def seek(self, call: int) -> None:
        self._call = self._calls[call % len(self._calls)]

    def run(self) -> Samples:
        call = self._call
        start = clock.now()
        call()
        return {"forward": [clock.milliseconds(start, clock.now())]}

    def costs(self, track: Track) -> dict[str, Cost]:
        cost = track(self._calls[0], self.batch_size)
        if len(self._calls) > 1 and cost.energy_j is not None:
            sample = self._calls[-_ENERGY_BATCHES:]
            cost = with_energy_of(track(partial(_run_all, sample), self.batch_size * len(sample)), cost)
        return {"forward": cost}


class Inference(Scenario):
    def __init__(self, context: Context) -> None:
        assert context.assignment.artifact
        self._context = context
        self._task = task_for(context)
        self._session = backend_for(context).load(context.assignment.artifact, self._task.signature())

    def runtime(self) -> Runtime:
        return self._session.runtime()

    def allocator_peaks(self) -> tuple[int, int] | None:
        return self._session.allocator_peaks()

    def step(self, case: dict[str, Any]) -> Step:
        shape = Shape.model_validate(case)
        if shape.sequence_length == "dataset":
            batches = self._real_rows(shape)
        else:
            batches = [self._task.synthetic(shape.batch_size, shape.tokens)]
        if shape.new_tokens is None:
            return ForwardStep(self._session, batches)
        from runner.worker.scenarios.generation import GenerationStep

        return GenerationStep(self._session, batches, shape.new_tokens)

    def _real_rows(self, shape: Shape) -> list[Batch]:
        assert self._context.assignment.encoded
        batches = timed_rows(self._task, Path(self._context.assignment.encoded), shape.batch_size)
        if not batches:
            raise UserError(f"the dataset has fewer rows than a batch of {shape.batch_size}; lower timing.batch_size")
        # The widest comes first, so that the first call and the memory peak are those of the worst case.
        widest = max(range(len(batches)), key=lambda index: _width(batches[index]))
        batches.insert(0, batches.pop(widest))
        limit = self._context.model.max_length
        if shape.new_tokens and limit and _width(batches[0]) + shape.new_tokens > limit:
            raise UserError(
                f"rows of {_width(batches[0])} tokens plus new_tokens {shape.new_tokens} are beyond the model's limit, "
                f"{limit} tokens; lower dataset.max_length"
            )
        return batches


def timed_rows(task: Task, encoded: Path, batch_size: int) -> list[Batch]:
    whole = (batch for batch in task.rows(encoded, batch_size) if len(next(iter(batch.values()))) == batch_size)
    return list(islice(whole, MAX_BATCHES))


def _run_all(calls: Sequence[Callable[[], object]]) -> None:
    for call in calls:
        call()


def _width(batch: Batch) -> int:
    return int(next(iter(batch.values())).shape[-1])


SCENARIO = Inference
