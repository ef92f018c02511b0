"""A frozen linear layer for a few rows at a time, where reading the weights is the cost."""

import functools
import warnings
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

Product = Callable[[Tensor], Tensor]


def frozen_product(weight: Tensor, bias: Tensor | None) -> Product:
    """Float32 arithmetic on weights rounded to float16, and stored so where torch can."""
    weight = weight.detach().half().float()
    bias = None if bias is None else bias.detach().clone()
    plain = functools.partial(F.linear, weight=weight, bias=bias)
    if not weight.is_cpu:
        return plain
    try:
        with warnings.catch_warnings(action="ignore"):  # The operators are private and x86-only.
            packed = torch.ops.quantized.linear_prepack_fp16(weight, bias)
            multiply = torch.ops.quantized.linear_dynamic_fp16.default
            probe = weight[:2]
            agrees = torch.allclose(multiply(probe, packed), plain(probe), 1e-3, 1e-3)
    except (AttributeError, RuntimeError):
        return plain
    return (lambda rows: multiply(rows, packed)) if agrees else plain
