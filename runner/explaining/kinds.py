"""Kinds of work. Each backend has its own names for operators, and fuses them in its own way."""

import re
from functools import cache

OUTSIDE = "outside operators"  # Python, the library's own bookkeeping, and the profiler's.
_OTHER = "other operators"
# The first that matches a name, in lower case and without its namespace and underscores.
_KINDS = {
    "matrix products and attention": r".*(matmul|gemm|fullyconnected|einsum|attention|encoderlayer).*|linear.*"
    r"|(add)?b?mm|baddbmm|intmm|mha|sdpa",
    "convolutions": r".*conv(?!ert).*",
    "recurrent layers": r".*(lstm|gru|rnn).*",
    "normalization": r".*(norm|mvn|rms).*",
    "softmax": r".*softmax",
    "quantizing and casting": r".*quantize.*|cast|convert|to|tocopy",
    "pooling and sums": r".*(pool|reduce).*|mean|sum|cumsum|a?max|a?min|argmax",
    "elementwise": r".*(gelu|relu|silu|sigmoid|tanh|eltwise|swish).*|(qlinear)?(add|mul)|r?sub|div|erf|pow|r?sqrt"
    r"|exp|log|neg|sin|cos|clip|clamp|where|maskedfill|subgraph",
    "moving data": r".*(transpose|permute|reshape|view|gather|embedding|slice|split|squeeze|expand|reorder|index).*"
    r"|cat|concat\w*|stack|copy|clone|contiguous|select|shape|shapeof|pad|flatten|t",
}


@cache
def kind_of(operator: str) -> str:
    name = operator.rpartition("::")[2].replace("_", "").lower()
    return next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, name)), _OTHER)
