"""A linear layer whose large float32 CPU products go through oneDNN.

torch sends them to MKL, which runs them at under half the speed on AMD processors.
"""

from typing import Any

import torch
from torch import Tensor, nn

_LEAST_MULTIPLICATIONS = 1 << 22  # Under this, oneDNN's cost for each call outweighs its gain.
_HAS_ONEDNN = hasattr(torch.ops.mkldnn, "_linear_pointwise")


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        if (
            _HAS_ONEDNN
            and x.is_cpu
            and x.dtype == torch.float32
            and x.numel() * self.out_features >= _LEAST_MULTIPLICATIONS
            and not torch.is_autocast_enabled("cpu")
        ):
            if not torch.is_grad_enabled():
                return _linear(x, self.weight, self.bias)
            rows = _Product.apply(x.flatten(0, -2), self.weight, self.bias)
            return rows.unflatten(0, x.shape[:-1])
        return super().forward(x)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return _linear(rows, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        (gradient,), (rows, weight) = gradients, ctx.saved_tensors
        bias_gradient = gradient.sum(0) if ctx.needs_input_grad[2] else None
        return _linear(gradient, weight.T), _linear(gradient.T, rows.T), bias_gradient


def _linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
