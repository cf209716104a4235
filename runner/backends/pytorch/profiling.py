"""Reads PyTorch's profiler. Each operator is put down to the module that called it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch.nn import TransformerEncoderLayer
from torch.profiler import ProfilerActivity, profile, record_function

from runner.contracts.profile import Span

_MODULE = "module: "


@contextmanager
def profiled(model: Any, *, on_gpu: bool, names_modules: bool) -> Iterator[list[Span]]:
    """A compiled model gets no `names_modules`: hooks would have it compiled again, as another program."""
    spans: list[Span] = []
    with ExitStack() as stack:
        # A hook on or in torch's own encoder layer would turn its fused kernel off.
        fused = {
            inner for each in model.modules() if isinstance(each, TransformerEncoderLayer) for inner in each.modules()
        }
        for name, module in model.named_modules() if names_modules else ():
            if module not in fused:
                _mark(stack, module, name or type(module).__name__)
        profiler = stack.enter_context(profile(activities=[ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * on_gpu]))
        yield spans
    for event in profiler.events():
        if event.cpu_parent is None and event.device_type.name == "CPU":
            spans += _spans(event, type(model).__name__, on_gpu)


def _mark(stack: ExitStack, module: Any, name: str) -> None:
    running: list[Any] = []

    def enter(*_: object) -> None:
        running.append(record_function(_MODULE + name).__enter__())

    def leave(*_: object) -> None:
        running.pop().__exit__(None, None, None)

    stack.enter_context(module.register_forward_pre_hook(enter))
    stack.enter_context(module.register_forward_hook(leave, always_call=True))


def _spans(event: Any, layer: str, on_gpu: bool) -> Iterator[Span]:
    """An operator counts with all that it calls. Of a compiled region, what calls no operator is its fused kernels."""
    start, duration = event.time_range.start, event.time_range.elapsed_us()
    if "::" in event.name and not event.name.startswith(_MODULE):
        yield Span(layer, event.name, start, duration, event.device_time_total if on_gpu else duration)
        return
    own = event.self_device_time_total if on_gpu else event.self_cpu_time_total
    if event.name.startswith(_MODULE):
        layer = event.name.removeprefix(_MODULE)
    is_kernel = event.name.startswith(("triton_", "cpp_fused", "## Call CompiledFxGraph"))
    yield Span(layer, "compiled kernels" if is_kernel else None, start, duration, own)
    for child in event.cpu_children:
        yield from _spans(child, layer, on_gpu)
