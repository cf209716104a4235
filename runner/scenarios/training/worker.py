"""The training scenario: a step is forward, backward and one update by AdamW, in PyTorch."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch

from runner.backends.pytorch.alignment import warn_if_unaligned
from runner.backends.pytorch.compiling import prepare_compiler
from runner.backends.pytorch.runtime import allocator_peaks, configure, read_runtime
from runner.backends.pytorch.short_rows import by_length
from runner.contracts.context import Context
from runner.contracts.requests import Samples
from runner.contracts.scenario import Scenario, Step
from runner.contracts.signature import Array, Batch
from runner.core.errors import UserError
from runner.core.records import Runtime
from runner.models.loading import DTYPES, as_tensors, load_model
from runner.scenarios.training.lora import add_lora
from runner.spec.timing import Shape
from runner.worker.implementations import task_for
from runner.worker.trackers import clock

# Any rate costs the same. At a usual one the model would learn its one batch by heart, and gradients near zero
# are slow on some CPUs, so an experiment that got through more steps would be timed on other work.
LEARNING_RATE = 1e-8
# The loss scale starts at 2**16 and halves at each overflow. Gradients that overflow unscaled will never fit.
_MOST_OVERFLOWS = 17

# A part of a batch: its tensors on the device, and its share of the batch's rows.
Part = tuple[dict[str, Any], float]


class Training(Scenario):
    def __init__(self, context: Context) -> None:
        self._context, self._task = context, task_for(context)
        self._options = options = configure(context)
        signature, folder = self._task.signature(), artifact.path if (artifact := context.assignment.artifact) else None
        self.model = load_model(
            context, signature, dtype=options.dtype, attention=options.attention, device=context.device, folder=folder
        ).train()
        warn_if_unaligned(context, self.model)
        self.model.config.use_cache = False
        if options.lora:
            add_lora(self.model, options.lora)
        self._trained = [weight for weight in self.model.parameters() if weight.requires_grad]
        if not self._trained:
            raise UserError(f"no weight of {context.model.name} takes gradients; unfreeze some, or set `lora`")
        torch.manual_seed(context.job.seed)  # For dropout.
        if options.compile:
            prepare_compiler(context)
        compiled = partial(torch.compile, dynamic=False, mode=options.compile_mode)
        self._by_length = by_length(self.model, lambda model: compiled(model) if options.compile else model)
        self.optimizer = torch.optim.AdamW(self._trained, lr=LEARNING_RATE, fused=True)
        self._scaler = torch.amp.GradScaler(context.device, enabled=options.mixed_precision == "fp16")

    def runtime(self) -> Runtime:
        runtime, device = read_runtime(self.model), self._context.device
        with self._autocast():
            got = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        if got != DTYPES.get(asked := self._options.mixed_precision or ""):
            raise UserError(f"PyTorch cannot autocast to {asked} on this device; change `mixed_precision`")
        runtime.details |= self._options.model_dump(include={"mixed_precision", "gradient_accumulation", "compile"})
        runtime.details["trained_weights"] = sum(weight.numel() for weight in self._trained)
        runtime.details["optimizer"] = "AdamW, fused"
        return runtime

    def allocator_peaks(self) -> tuple[int, int] | None:
        return allocator_peaks(self._context.device)

    def step(self, case: dict[str, Any]) -> Step:
        shape = Shape.model_validate(case)
        self._forward = self._by_length(shape.tokens)
        parts = self._parts(self._labelled(shape.batch_size, shape.tokens), np.arange(shape.batch_size))
        return _TrainStep(partial(self._time_update, parts), shape.batch_size)

    def _time_update(self, parts: Sequence[Part]) -> float:
        """Milliseconds. A step whose fp16 gradients overflow skips its update, so it is done again, not counted."""
        for _ in range(_MOST_OVERFLOWS):
            scale = self._scaler.get_scale()  # It waits for the device, if it is in use.
            start = clock.now()
            loss = self._update(parts)
            end = clock.now()
            if not torch.isfinite(loss):
                break
            if self._scaler.get_scale() >= scale:
                return clock.milliseconds(start, end)
        raise UserError("the loss or its gradients are NaN or infinite, so steps are not timed; try bf16 or fp32")

    def _update(self, parts: Sequence[Part]) -> Any:
        loss = self._backward(parts, self._scaler.scale)
        self._scaler.step(self.optimizer)
        self._scaler.update()
        self.optimizer.zero_grad()
        self._wait()
        return loss

    def _backward(self, parts: Sequence[Part], scale: Callable[[Any], Any]) -> Any:
        """Add up the parts' gradients, and return their loss."""
        total = 0
        for number, (inputs, share) in enumerate(parts, 1):
            with self._accumulating(is_last=number == len(parts)):
                with self._autocast():
                    loss = self._task.training_loss(self._forward, inputs) * share
                scale(loss).backward()
            total = total + loss.detach()
        return total

    def _accumulating(self, is_last: bool) -> Any:
        """The context of one part's passes. Ranks exchange their gradients only after the last."""
        return nullcontext()

    def _autocast(self) -> Any:
        dtype = DTYPES.get(self._options.mixed_precision or "")
        return torch.autocast(self._context.device, dtype, enabled=dtype is not None)

    def _labelled(self, rows: int, tokens: int) -> Batch:
        batch = self._task.synthetic(rows, tokens)
        return batch | self._task.training_targets(batch)

    def _parts(self, batch: Batch, rows: Array) -> list[Part]:
        """These `rows` of the batch, split for accumulation."""
        parts = []
        for part in np.array_split(rows, self._options.gradient_accumulation):
            tensors = as_tensors(
                {name: array[part] for name, array in batch.items()}, self._context.device, self.model.dtype
            )
            parts.append((tensors, len(part) / len(next(iter(batch.values())))))
        self._wait()
        return parts

    def _wait(self) -> None:
        if self._context.device == "cuda":
            torch.cuda.synchronize()


class _TrainStep(Step):
    def __init__(self, time_update: Callable[[], float], batch_size: int) -> None:
        self._time_update = time_update
        self.batch_size = batch_size
        self.work = {"train_step": (batch_size, "samples/s")}

    def run(self) -> Samples:
        return {"train_step": [self._time_update()]}
