"""A model loaded in PyTorch."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch

from runner.backends.pytorch import channels_last, compiling
from runner.backends.pytorch.alignment import warn_if_unaligned
from runner.backends.pytorch.cuda_graphs import GraphsByShape, Tensors
from runner.backends.pytorch.generation import Generate, LibraryGenerator, last_only, positions_of
from runner.backends.pytorch.loading import load_as_asked, loaded_details
from runner.backends.pytorch.runtime import allocator_peaks, configure, no_gradients, read_runtime, synchronize
from runner.backends.pytorch.short_rows import by_length
from runner.backends.pytorch.static_cache import StaticGenerator
from runner.contracts.backend import Session
from runner.contracts.context import Context
from runner.contracts.profile import Span
from runner.contracts.signature import Array, Batch, Signature
from runner.core.errors import UserError
from runner.core.records import Runtime
from runner.models.loading import as_tensors


class TorchSession(Session):
    def __init__(self, context: Context, signature: Signature, folder: str | None = None) -> None:
        self.options = options = configure(context)
        self._context, self._signature = context, signature
        self._guard = no_gradients(options)
        self._wait = partial(synchronize, context.device, options.gpus)
        self.model = load_as_asked(context, signature, folder)
        warn_if_unaligned(context, self.model)
        if options.channels_last:
            channels_last.convert(self.model)
        generates = signature.stateful and context.job.timing.generate
        self.has_static_cache = generates and (options.static_cache or options.cuda_graph)
        self._graphs = GraphsByShape(options) if options.replays_graphs and not generates else None
        self._by_length = by_length(self.model, partial(self._versions, generates=generates))
        self._generator: StaticGenerator | LibraryGenerator = LibraryGenerator(options, self.model)
        if self.has_static_cache:
            self._generator = StaticGenerator(options, self.model, self._by_length(1).for_steps)

    def runtime(self) -> Runtime:
        runtime = read_runtime(self.model)
        runtime.details |= loaded_details(self._context, self.model)
        runtime.details |= self.options.model_dump(include={"compile", "cuda_graph"}) | {
            "static_cache": self.has_static_cache
        }
        if self.options.channels_last:
            runtime.details["channels_last_convolutions"] = channels_last.count_converted(self.model)
        with self._guard():
            runtime.details["inference_mode"] = torch.is_inference_mode_enabled()
        return runtime

    def bind(self, batch: Batch) -> Callable[[], Any]:
        inputs, size = self._inputs(batch), compiling.size_of(batch)
        if self.options.channels_last:
            inputs = channels_last.convert_inputs(inputs)
        model, guard, wait = self._by_length(size[1]).for_size(size), self._guard, self._wait
        settings = {"use_cache": False} if self._signature.stateful else {}

        def forward(tensors: Tensors) -> Any:
            with guard():
                return model(**tensors, **settings)

        start = self._graphs.bind(forward, inputs) if self._graphs else partial(forward, inputs)

        def call() -> Any:
            returned = start()
            wait()
            return returned

        wait()  # The copies of the inputs are no part of the first call.
        return call

    def run(self, batch: Batch) -> Batch:
        """Scoring meets many shapes. Keeping the last call keeps one graph, for the next batch of its shape."""
        # Binding records nothing, so another shape's graph is destroyed before this one's is captured, as it must be.
        self._last_call = self.bind(batch)
        return self.to_numpy(self._last_call())

    def to_numpy(self, returned: Any) -> Batch:
        tensors = {tensor.name: returned[tensor.name].cpu() for tensor in self._signature.outputs}
        return {
            name: (value.float() if value.is_floating_point() else value).numpy() for name, value in tensors.items()
        }

    def bind_generate(self, batch: Batch, new_tokens: int) -> Callable[[Callable[[], None]], Array]:
        generate = self.bind_with_logits(batch, new_tokens)
        return lambda on_token: generate(on_token)[0].cpu().numpy()

    def bind_with_logits(self, batch: Batch, new_tokens: int) -> Generate:
        """The generation that is timed, with its results still on the device."""
        limit, prompt = self._signature.cache_void_after, batch["input_ids"].shape[1]
        if self.has_static_cache and limit and prompt <= limit < prompt + new_tokens - 1:
            raise UserError(
                f"this model fills its cache anew after {limit} tokens, which a static cache does not; "
                "keep the prompt and its new tokens below that, or the prompt above it"
            )
        inputs = as_tensors(batch, self._context.device, self.model.dtype)
        self._wait()
        return self._generator.bind(inputs["input_ids"], inputs["attention_mask"], new_tokens)

    def last_logits(self, batch: Batch, count: int) -> Array:
        return self.run_plain(batch, **last_only(self.model, count))["logits"][:, -count:]

    def run_plain(self, batch: Batch, **settings: Any) -> Batch:
        """One forward pass with none of the fast paths."""
        model = self._by_length(compiling.size_of(batch)[1]).plain
        keywords = self._inputs(batch) | settings | ({"use_cache": False} if self._signature.stateful else {})
        with self._guard(), compiling.eagerly(self.options):
            if self.options.channels_last:
                return self.to_numpy(
                    torch.func.functional_call(model, channels_last.plain_weights(model), (), keywords)
                )
            return self.to_numpy(model(**keywords))

    def profile(self) -> AbstractContextManager[list[Span]]:
        from runner.backends.pytorch.profiling import profiled

        return profiled(self.model, on_gpu=self._context.device == "cuda", names_modules=not self.options.compile)

    def allocator_peaks(self) -> tuple[int, int] | None:
        return allocator_peaks(self._context.device, self.options.gpus, graphs=self.options.replays_graphs)

    def _versions(self, model: Any, *, generates: bool) -> compiling.Versions:
        if not self.options.compile:
            return compiling.Versions(model, model, model)
        if self.has_static_cache:
            return compiling.compile_steps(self._context, model)
        return (compiling.compile_in_place if generates else compiling.compile_shapes)(self._context, model)

    def _inputs(self, batch: Batch) -> Tensors:
        inputs = as_tensors(batch, self._context.device, self.model.dtype)
        if self._signature.stateful:
            inputs.setdefault("position_ids", positions_of(inputs["attention_mask"]))
        return inputs
