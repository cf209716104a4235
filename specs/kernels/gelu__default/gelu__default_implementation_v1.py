"""An example kernel: GELU from its definition. A kernel takes the arguments of the operator that it replaces."""

import math

import torch


def gelu__default_kernel_impl(x, approximate="none"):
    if approximate == "tanh":
        gate = torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
    else:
        gate = (x * math.sqrt(0.5)).erf_()
    return gate.add_(1).mul_(x).mul_(0.5)
