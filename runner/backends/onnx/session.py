"""What a loaded graph does in any runtime: it takes a task's batches and, if it is a decoder, generates."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from runner.backends.onnx.feeds import PAST, PRESENT, Input, decode_feed, extended, feed_for, prefill_feed
from runner.contracts.backend import Session
from runner.contracts.signature import Array, Batch, Signature
from runner.core.errors import UserError


class GraphSession(Session):
    def __init__(self, inputs: list[Input], outputs: list[str], signature: Signature) -> None:
        self.inputs, self.is_decoder = inputs, signature.stateful
        self._names = [tensor.name for tensor in inputs]
        self.cache_void_after = signature.cache_void_after
        # For each input of the cache, the output that feeds it in the next step.
        self.cache = {name: name.replace(PAST, PRESENT) for name in self._names if name.startswith(PAST)}
        if self.is_decoder and not (self.cache and "logit_positions" in self._names):
            raise UserError(
                "this ONNX file is not a decoder that evenbench exported, so its cache cannot be driven; "
                "name the transformers model instead"
            )
        self.outputs = _match_outputs(outputs, signature)

    @abstractmethod
    def tensors(self, feed: Batch, *, on_device: bool = False) -> dict[str, Any]:
        """The arrays as the runtime's own tensors."""

    @abstractmethod
    def run_step(self, tensors: dict[str, Any], step: int) -> tuple[Array, Iterable[tuple[str, Any]]]:
        """Run one step of a generation. Returns the next tokens, and the cache by the names of its inputs."""

    def feed(self, batch: Batch) -> Batch:
        return prefill_feed(self.inputs, batch) if self.is_decoder else feed_for(self.inputs, batch)

    def bind_generate(self, batch: Batch, new_tokens: int) -> Callable[[Callable[[], None]], Array]:
        mask, names = batch["attention_mask"], set(self._names)
        prompt = self.tensors(prefill_feed(self.inputs, batch, last=1), on_device=True)

        def generate(on_token: Callable[[], None]) -> Array:
            tokens, tensors = np.empty((len(mask), new_tokens), np.int64), prompt
            for step in range(new_tokens):
                tokens[:, step], cache = self.run_step(tensors, step)
                on_token()
                if mask.shape[1] + step == self.cache_void_after:
                    whole = extended(batch, tokens[:, : step + 1])
                    tensors = self.tensors(prefill_feed(self.inputs, whole, last=1), on_device=True)
                else:
                    tensors = self.tensors(decode_feed(names, mask, tokens[:, step], step)) | dict(cache)
            return tokens

        return generate


def _match_outputs(present: list[str], signature: Signature) -> dict[str, str]:
    """The graph's name for each of the task's outputs. A sole output may have any name but a hidden state's."""
    wanted = [tensor.name for tensor in signature.outputs]
    if set(wanted) <= set(present):
        return {name: name for name in wanted}
    if len(wanted) == len(present) and not (signature.auto_class or set(wanted) & set(present)):
        return dict(zip(wanted, present, strict=True))  # A module's outputs have only the names that we gave them.
    if len(wanted) == len(present) == 1 and "hidden_state" not in present[0]:
        return {wanted[0]: present[0]}
    raise UserError(
        f"the graph's outputs are {', '.join(present)}, but the task needs {', '.join(wanted)}; "
        "export the model with its head, and with those names"
    )
