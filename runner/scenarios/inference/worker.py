"""The inference scenario: a step is one forward pass, or one generation."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from runner.contracts.context import Context
from runner.contracts.profile import Span
from runner.contracts.scenario import Scenario, Step
from runner.contracts.served import ServedSession, close_session
from runner.contracts.signature import Batch
from runner.contracts.unchecked import require_checked
from runner.core.errors import UserError
from runner.core.records import Runtime
from runner.scenarios.inference.steps import DecodingStep, ForwardStep, GenerationStep
from runner.scenarios.inference.streamed import StreamedStep
from runner.spec.timing import Shape
from runner.worker.implementations import backend_for, task_for
from runner.worker.real_rows import timed_rows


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

    def profile(self) -> AbstractContextManager[list[Span]]:
        return self._session.profile()

    def step(self, case: dict[str, Any]) -> Step:
        step = self._step(Shape.model_validate(case))
        step.pools = 2 if self._task.signature().decoding else 1  # An encoder and a decoder may each have their own.
        return step

    def _step(self, shape: Shape) -> Step:
        if shape.sequence_length == "dataset":
            batches = self._real_rows(shape)
            length = max(map(self._task.length_of, batches))
        else:
            batches, length = [self._task.synthetic(shape.batch_size, shape.tokens)], shape.tokens
        require_checked(self._context, length + (shape.new_tokens or 0))
        if shape.new_tokens is None:
            is_real = shape.sequence_length == "dataset"
            session = self._task.timed(self._session, is_real=is_real)
            return ForwardStep(session, batches, self._task.work_of_row(batches, is_real=is_real))
        if self._task.signature().decoding:
            return DecodingStep(self._session, batches, shape.new_tokens)
        if isinstance(self._session, ServedSession):
            return StreamedStep(self._session, batches, shape.new_tokens)
        return GenerationStep(self._session, batches, shape.new_tokens)

    def close(self) -> None:
        close_session(self._session)

    def _real_rows(self, shape: Shape) -> list[Batch]:
        assert self._context.assignment.encoded
        batches = timed_rows(self._task, Path(self._context.assignment.encoded), shape.batch_size)
        if not batches:
            raise UserError(f"the dataset has fewer rows than a batch of {shape.batch_size}; lower timing.batch_size")
        longest, limit = max(map(self._task.length_of, batches)), self._context.model.max_length
        if shape.new_tokens and limit and not self._task.signature().decoding and longest + shape.new_tokens > limit:
            raise UserError(
                f"rows of {longest} tokens plus new_tokens {shape.new_tokens} are beyond the model's limit, "
                f"{limit} tokens; lower dataset.max_length"
            )
        return batches
