"""Linear layers with weights laid out in advance for oneDNN, on a CPU in float32.

The stock matrix product repacks its weight on every call of two rows or more, which costs most of
what speculation gains. The operators used here are private to torch, so each layer is checked.
"""

from collections import Counter
from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

_TYPICAL_ROWS = 8  # oneDNN picks a layout for this many; any number of rows can use it.
_TOLERANCE = 1e-4  # Of the largest output.


class PackedLinear(nn.Module):
    """Replaces `nn.Linear`, or GPT-2's `Conv1D`, whose weight is the transpose."""

    def __init__(self, stock: Any, tied: bool) -> None:
        super().__init__()
        self.bias = stock.bias
        self._transposed = isinstance(stock, Conv1D)
        weight = stock.weight.detach()
        self._dense = weight if tied else None  # Its other owner keeps it in memory anyway.
        weight = weight.T if self._transposed else weight
        self.packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)

    @property
    def weight(self) -> torch.Tensor:
        """For models that use a layer's weight directly. The layer is unpacked from then on."""
        if self._dense is None:
            dense = self.packed.to_dense()
            self._dense, self.packed = dense.T if self._transposed else dense, None
        return self._dense

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if self.packed is None or inputs.numel() == 0:
            weight = self.weight.T if self._transposed else self.weight
            return nn.functional.linear(inputs, weight, self.bias)
        return torch.ops.mkldnn._linear_pointwise(inputs, self.packed, self.bias, "none", [], "")


def pack_linear_layers(model: nn.Module) -> None:
    """Pack every layer whose packed output matches its own. The others stay as they are."""
    owners = Counter(
        weight.data_ptr() for _, weight in model.named_parameters(remove_duplicate=False)
    )
    # Only parents are listed, so that each dense weight is freed as soon as it is replaced.
    for parent in [module for module in model.modules() if module._modules]:
        for name in list(parent._modules):
            stock: Any = getattr(parent, name)
            if _is_plain_cpu_float32(stock):
                packed = _checked(stock, tied=owners[stock.weight.data_ptr()] > 1)
                setattr(parent, name, packed or stock)


def describe_linear_layers(model: nn.Module) -> str:
    layers = [m for m in model.modules() if isinstance(m, nn.Linear | Conv1D | PackedLinear)]
    packed = sum(isinstance(layer, PackedLinear) and layer.packed is not None for layer in layers)
    return f"oneDNN packed linear ({packed} of {len(layers)})" if packed else "torch linear"


def _is_plain_cpu_float32(layer: Any) -> bool:
    return (
        type(layer) in (nn.Linear, Conv1D)
        and "forward" not in vars(layer)
        and not (layer._forward_hooks or layer._forward_pre_hooks)
        and type(layer.weight) is nn.Parameter
        and layer.weight.device.type == "cpu"
        and layer.weight.dtype == torch.float32
    )


@torch.inference_mode()
def _checked(stock: Any, tied: bool) -> PackedLinear | None:
    width = stock.weight.shape[0 if isinstance(stock, Conv1D) else 1]
    probe = torch.randn(1, 3, width, generator=torch.Generator().manual_seed(0))
    expected = stock(probe)
    try:
        packed = PackedLinear(stock, tied)
        error = (packed(probe) - expected).abs().max()
    except (AttributeError, RuntimeError):  # This build of torch lacks the operators.
        return None
    return packed if error <= _TOLERANCE * expected.abs().max() else None
