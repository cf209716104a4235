"""`torch.compile`: what is compiled for which shapes, and where the compiler keeps its work."""

import os
import shutil
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from runner.backends.compilers import compiler_folder
from runner.backends.pytorch.options import PyTorch
from runner.contracts.context import Context, versions
from runner.contracts.signature import Batch
from runner.core.errors import UserError

# A graph for any shape is still compiled again for a batch of one, an empty cache and the like.
_SPARE_GRAPHS = 32


def prepare_compiler(context: Context) -> None:
    """Call before `torch.compile`. It keeps the compiler's files in our cache, and forbids a return to eager mode."""
    import torch._dynamo
    import torch._inductor.config

    if torch._dynamo.config.disable or os.environ.get("TORCHDYNAMO_DISABLE") == "1":
        raise UserError("compile = true, but TORCH_COMPILE_DISABLE or TORCHDYNAMO_DISABLE turns it off; unset that")
    if not (shutil.which(compiler := os.environ.get("CXX", "g++"))):
        raise UserError(f"compile = true needs a C++ compiler, and there is no {compiler}; install it, or set CXX")
    folder = inductor_folder(context)
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=str(folder), TRITON_CACHE_DIR=str(folder / "triton"))
    torch._inductor.config.compile_threads = 1  # A pool of compilers would still be starting while others are timed.
    torch._inductor.config.triton.cudagraph_or_error = True  # Else it skips a CUDA graph with only a log line.
    torch._dynamo.config.suppress_errors = False
    torch._dynamo.config.fail_on_recompile_limit_hit = True
    torch._dynamo.config.recompile_limit = _SPARE_GRAPHS + len(context.job.timing.shapes(generates=True))


@dataclass(frozen=True)
class Versions:
    """What is called in a model's place."""

    plain: Any
    for_any_size: Any
    for_steps: Any  # Of decoding with a static cache.
    by_size: dict[tuple[int, int], Any] = field(default_factory=dict)

    def for_size(self, size: tuple[int, int]) -> Any:
        return self.by_size.get(size, self.for_any_size)


def compile_shapes(context: Context, model: Any) -> Versions:
    """A version for each timed shape that is fixed, and one for all others.

    Left to itself, PyTorch specializes for the first shape only, so a figure would depend on the order of shapes.
    """
    shapes = context.job.timing.shapes(generates=False, task=context.model.task, is_fixed=context.model.is_fixed)
    sizes = [(shape.batch_size, shape.tokens) for shape in shapes if shape.sequence_length != "dataset"]
    fixed = _compile(context, model, dynamic=False)
    return Versions(model, _compile(context, model, dynamic=True), model, dict.fromkeys(sizes, fixed))


def compile_in_place(context: Context, model: Any) -> Versions:
    """For transformers' `generate`, which calls the model itself, with a cache that grows."""
    model.forward = _compile(context, model.forward, dynamic=True)
    return Versions(model, model, model)


def compile_steps(context: Context, model: Any) -> Versions:
    return Versions(model, model, _compile(context, model, dynamic=False))


def eagerly(options: PyTorch) -> AbstractContextManager[object]:
    """Within it, what was compiled runs as it was written."""
    import torch

    return torch.compiler.set_stance("force_eager") if options.compile else nullcontext()


def _compile(context: Context, call: Any, *, dynamic: bool) -> Any:
    import torch

    prepare_compiler(context)
    return torch.compile(call, dynamic=dynamic, mode=cast(PyTorch, context.job.experiment).compile_mode)


def inductor_folder(context: Context) -> Path:
    options = context.job.experiment.model_dump(exclude={"name", "timeout", "gate", "only_on", "model"})
    model = context.assignment.model
    key = {"model": model and [model.digest, model.task], "options": options, "threads": context.threads}
    return compiler_folder(context, key | versions("torch", "transformers", "triton"))


def size_of(batch: Batch) -> tuple[int, int]:
    """Its rows, and the tokens in each; 1 for images."""
    first = next(iter(batch.values()))
    return len(first), first.shape[1] if "input_ids" in batch else 1
