"""Counts how much of a graph's work is quantized.

The work is the multiply-adds of all matrix products and convolutions, attention's too, for one row.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

from runner.backends.little_quantized import CONVOLUTIONS, PRODUCTS, report_shares, shares_of
from runner.contracts.backend import Examples
from runner.contracts.context import Context
from runner.core.records import Artifact

# Raise this whenever a change to our code changes what is counted.
_RECIPE = 2
# The graph is run to learn its shapes, and a decoder's logits for a longer row would take gigabytes.
_LONGEST_ROW = 512


@dataclass(frozen=True)
class Layer:
    """A matrix product or a convolution, with the shapes that it had in one run."""

    operator: str
    first: list[int]
    weights: list[int]  # Or whatever else it multiplies by.
    output: list[int]
    quantized: bool  # Whether those are integers.
    has_weights: bool  # Attention's products have none, so no setting would quantize them.
    transposed: bool = False  # Of a product's first operand.
    equation: str = ""  # Of an Einsum.

    def multiply_adds(self) -> int:
        if self.operator in ("ConvTranspose", "ConvolutionBackpropData"):  # It spreads each of its inputs.
            return prod(self.weights) * prod(self.first) // self.first[1]
        if "Conv" in self.operator:  # Every weight is used at each position. The output's second axis is the channels.
            return prod(self.weights) * prod(self.output) // self.output[1]
        if "Attention" in self.operator:  # Fused, with the weights of queries, keys and values side by side.
            return prod(self.first) * self.weights[-1]
        if self.equation:
            return in_einsum(self.equation, (self.first, self.weights))
        # Each output sums over a row of the first operand.
        return prod(self.output) * self.first[-2 if self.transposed and len(self.first) > 1 else -1]


def recurrent_layer(steps: list[int], weights: list[int], recurrence: list[int], *, quantized: bool) -> Layer:
    """An LSTM or the like, as a product: each step of each row uses every weight once."""
    count = prod(weights) + prod(recurrence)
    return Layer("MatMul", [*steps[:2], count], [count, 1], [*steps[:2], 1], quantized, has_weights=True)


def in_einsum(equation: str, shapes: Iterable[list[int]]) -> int:
    """The multiply-adds: one for each combination of the indices."""
    sizes: dict[str, int] = {}
    for term, shape in zip(equation.replace(" ", "").partition("->")[0].split(","), shapes, strict=False):
        indices = term.replace("...", "0123456789"[: len(shape) - len(term) + 3][::-1])
        sizes |= {index: max(size, sizes.get(index, 1)) for index, size in zip(indices, shape, strict=True)}
    return prod(sizes.values())


# Lists the layers of a model's file, from a run on a row of the given length.
LayersOf = Callable[[Context, Path, Examples, int], Iterable[Layer]]


def add_quantized_share(
    context: Context, artifact: Artifact, examples: Examples, layers_of: LayersOf, remedy: str, conv_remedy: str = ""
) -> None:
    """Count the work once for each graph and length, and report it."""

    def count(_: Path) -> dict[str, Any]:
        context.progress("counting the quantized work")
        return _shares(layers_of(context, Path(artifact.path), examples, length))

    length = min(max(examples.rows_by_length(), default=128), _LONGEST_ROW, context.model.max_length or _LONGEST_ROW)
    key = {"graph": artifact.details["digest"], "length": length, "image": context.model.image_shape, "recipe": _RECIPE}
    report_shares(context, artifact, context.cache.get("counted", key, count).details, remedy, conv_remedy)


def _shares(layers: Iterable[Layer]) -> dict[str, Any]:
    total, quantized, left = 0, 0, Counter[str]()
    for layer in layers:
        work = layer.multiply_adds()
        total += work
        if layer.quantized:
            quantized += work
        elif layer.has_weights:
            left[CONVOLUTIONS if "Conv" in layer.operator else PRODUCTS] += work
    return shares_of(total, quantized, left)
