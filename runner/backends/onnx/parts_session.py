"""Runs the two graphs of a model with an encoder and a decoder, in any runtime."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

import numpy as np

from runner.backends.onnx.feeds import DECODER, ENCODER, SOURCE_MASK, START, feed_for
from runner.backends.onnx.parts import empty_cache, part_artifact, part_signatures
from runner.backends.onnx.session import GraphSession
from runner.contracts.backend import Backend, Session
from runner.contracts.profile import Span
from runner.contracts.signature import Array, Batch, Signature
from runner.core.records import Artifact, Runtime


class PartsSession(Session):
    def __init__(self, backend: Backend, artifact: Artifact, signature: Signature) -> None:
        self._context, signatures = backend.context, part_signatures(backend.context, signature)
        self._encoder, self._decoder = (
            cast(GraphSession, backend.load(part_artifact(artifact, name), signatures[name]))
            for name in (ENCODER, DECODER)
        )

    def runtime(self) -> Runtime:
        encoder, decoder = self._encoder.runtime(), self._decoder.runtime()
        return decoder.model_copy(update={"details": decoder.details | {ENCODER: encoder.details}})

    def bind(self, batch: Batch) -> Callable[[], Any]:
        encode = self._encoder.bind(batch)
        return lambda: self._decoder.run(self._first_step(batch, encode))

    def to_numpy(self, returned: Any) -> Batch:
        """The logits are the last token's only."""
        return {"logits": returned["logits"]}

    def bind_decode(self, batch: Batch, most: int, ends: Sequence[int]) -> Callable[[Callable[[], None]], Array]:
        encode, decoder = self._encoder.bind(batch), self._decoder

        def generate(on_token: Callable[[], None]) -> Array:
            # What the decoder attends to passes through the host once, and then stays on the device.
            tensors = decoder.tensors(feed_for(decoder.inputs, self._first_step(batch, encode)), on_device=True)
            tokens, ended = np.empty((len(batch[START]), most), np.int64), np.zeros(len(batch[START]), bool)
            for step in range(most):
                tokens[:, step], cache = decoder.run_step(tensors, step)
                on_token()
                ended |= [token in ends for token in tokens[:, step].tolist()]
                if ended.all():
                    return tokens[:, : step + 1]
                tensors = tensors | decoder.tensors({START: tokens[:, step, None].copy()}) | dict(cache)
            return tokens

        return generate

    @contextmanager
    def profile(self) -> Iterator[list[Span]]:
        spans: list[Span] = []
        with self._encoder.profile() as encoding, self._decoder.profile() as decoding:
            yield spans
        for part, own in ((ENCODER, encoding), (DECODER, decoding)):
            spans += [replace(span, layer=f"{part}: {span.layer}") for span in own]

    def _first_step(self, batch: Batch, encode: Callable[[], Any]) -> Batch:
        given = {name: batch[name] for name in (START, SOURCE_MASK) if name in batch}
        return given | self._encoder.to_numpy(encode()) | empty_cache(self._context, len(batch[START]))
