"""Holds an exported graph against PyTorch. Tracing keeps only the branches that it takes, so any shape may differ."""

import ctypes
import gc
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from runner.backends.onnx.cpu_session import lean_session
from runner.backends.onnx.export import FlatDecoder, load_for_export, way_around
from runner.backends.onnx.feeds import PAST, PRESENT, decode_feed, feed_for, prefill_feed
from runner.contracts.backend import Examples
from runner.contracts.context import Context
from runner.contracts.signature import Array, Batch, Signature
from runner.core.errors import UserError
from runner.core.user_code import blaming
from runner.models.loading import as_tensors

# As a share of the outputs' size. Rounding stays some ten times below these, and a wrong graph goes far above.
_TOLERANCE = {"fp32": 1e-3, "fp16": 5e-2}
# In a shorter row that is half padding, a decoder's last two tokens would not both be real.
_LEAST_DECODED = 3


class _ProductsInFp32(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Sums fp16 products in fp32, as a GPU does. In fp16 a CPU takes some forty times as long over GPT-2's layers."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (torch.addmm, torch.nn.functional.linear) and not kwargs and args[0].dtype == torch.float16:
            return function(*(None if tensor is None else tensor.float() for tensor in args)).half()
        return function(*args, **(kwargs or {}))


class ExportCheck:
    """PyTorch answers first, and the graph is opened once the model is gone. So only one of them is ever in memory.

    The export is made from `model` in between, as tracing may change it.
    """

    def __init__(self, context: Context, signature: Signature, examples: Examples, dtype: str) -> None:
        self._context, self._signature, self._examples = context, signature, examples
        self._name, self._tolerance = context.model.name, _TOLERANCE[dtype]
        self._expected: dict[tuple[int, int], tuple[Batch, list[Array]]] = {}
        self.model = load_for_export(context, signature, dtype)

    def ask_pytorch(self, rows: int, length: int) -> None:
        self._context.progress("running PyTorch, to check the export")
        batch = self._examples.synthetic(rows, self._checkable(length))
        expected = [tensor.float().numpy().copy() for tensor in self._from_pytorch(batch)]
        if not all(np.isfinite(output).all() for output in expected):
            raise UserError(
                f"the outputs of {self._name} at {_shape_of(batch)} are NaN or infinite even in PyTorch; "
                "try a wider dtype, or check its weights"
            )
        self._expected[rows, length] = batch, expected

    def swap_model_for(self, graph: Path) -> None:
        self._context.progress("checking the export")
        del self.model
        _give_memory_back()
        self._session = lean_session(graph, self._context.threads)

    def error_at(self, rows: int, length: int) -> float:
        """The largest difference, as a share of the outputs' size. Raises UserError if rounding cannot explain it."""
        batch, expected = self._expected[rows, length]
        shape, fix = _shape_of(batch), way_around(self._signature)
        try:
            found = self._from_graph(batch)
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise UserError(f"the export of {self._name} fails at {shape} ({error}); {fix}") from error
        pairs = list(zip(found, expected, strict=True))
        # Rounding may tip a near tie for the next token. Its logits are compared.
        worst = float(
            np.max([self._difference(*pair) for pair in pairs if not (self._signature.part and pair[0].ndim == 1)])
        )
        if not worst <= self._tolerance:  # NaN fails too.
            raise UserError(f"the export of {self._name} differs from PyTorch by {worst:.2%} at {shape}; {fix}")
        return worst

    def _checkable(self, length: int) -> int:
        if not self._signature.stateful:
            return length
        # The check's last step uses the cache, so it must not be the one step that cannot.
        return max(length + (length - 1 == self._signature.cache_void_after), _LEAST_DECODED)

    def _from_pytorch(self, batch: Batch) -> list[Any]:
        tensors = as_tensors(batch, "cpu", self.model.dtype)
        failure = f"{self._name} fails at {_shape_of(batch)}, where its export is checked"
        with torch.no_grad(), _ProductsInFp32(), blaming(failure, "give its fixed sizes in `inputs`, or correct it"):
            if self._signature.stateful:  # The last two tokens' logits, from one whole pass.
                tokens, mask = tensors["input_ids"], tensors["attention_mask"]
                positions, last_two = (mask.cumsum(1) - 1).clamp(min=0), torch.arange(tokens.shape[1])[-2:]
                return [FlatDecoder(self.model)(tokens, mask, positions, last_two)[0]]
            returned = self.model(**tensors)
        return [returned[tensor.name] for tensor in self._signature.outputs]

    def _from_graph(self, batch: Batch) -> list[Array]:
        session, inputs = self._session, self._session.get_inputs()
        if not self._signature.stateful:
            return list(session.run(None, feed_for(inputs, batch)))
        # The last two tokens' logits, from a prefill and a cached step.
        prompts = {name: array[:, :-1].copy() for name, array in batch.items()}
        past = [tensor.name for tensor in inputs if tensor.name.startswith(PAST)]
        wanted = ["logits", *(name.replace(PAST, PRESENT) for name in past)]
        first, *cache = session.run(wanted, prefill_feed(inputs, prompts, last=1))
        step = decode_feed([tensor.name for tensor in inputs], prompts["attention_mask"], batch["input_ids"][:, -1], 0)
        second = session.run(None, step | dict(zip(past, cache, strict=True)))[0]
        return [np.concatenate([first, second], axis=1)]

    def _difference(self, found: Array, expected: Array) -> float:
        if found.shape != expected.shape:
            return float("inf")
        # A decoder's logits may all lie far from zero, which says nothing of how much they tell tokens apart.
        size = np.ptp(expected) if self._signature.stateful else np.abs(expected).max(initial=0)
        return float(np.abs(found - expected).max(initial=0) / max(size, 1e-6))


def _shape_of(batch: Batch) -> str:
    return " x ".join(map(str, next(iter(batch.values())).shape))


def _give_memory_back() -> None:
    """A model has cycles of references. And glibc keeps freed blocks of up to 32 MB, which no mapped file can use."""
    gc.collect()
    with suppress(AttributeError):  # Other C libraries have no such function.
        ctypes.CDLL(None).malloc_trim(0)
