"""A model whose matrices stay in their files until each is wanted, so that none is held twice."""

import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from draftgate.targets.stored import Stored

# Their parameters are the file's tensors by name, and nothing else in them depends on the dtype.
MAPPED_TYPES = ("llama", "mistral", "qwen2", "qwen3")
_BLOCK = 1 << 20  # So many weights are widened at a time, which a processor's cache holds.


class _Matrix:
    """One tensor of the file. Tied layers share it."""

    def __init__(self, stored: Stored, name: str, opened: torch.Tensor, like: torch.Tensor) -> None:
        self._stored, self._name, self._opened, self._like = stored, name, opened, like
        self._in_use: Callable[[], torch.Tensor | None] = lambda: None
        self.kept: torch.Tensor | None = None

    def read(self) -> torch.Tensor:
        """As the model runs it, but that bfloat16 is not widened to float32, which is exact."""
        if (tensor := self._in_use()) is None:
            tensor = self._stored.read(self._name)
            narrow = (tensor.dtype, self._like.dtype) == (torch.bfloat16, torch.float32)
            tensor = tensor.to(self._like.device) if narrow else tensor.to(self._like)
            self._in_use = weakref.ref(self._stored.finite(self._name, tensor))
        return tensor

    def as_stored(self) -> torch.Tensor:
        if self.kept is None:
            same = self._stored.read(self._name).dtype == self._opened.dtype
            self.kept = self._stored.finite(self._name, self._opened if same else self.read())
        return self.kept

    def parameter(self) -> nn.Parameter:
        if not isinstance(self.kept, nn.Parameter):
            as_run = self._opened.dtype == self._like.dtype and self._like.is_cpu
            tensor = self.as_stored() if as_run else self.read()
            self.kept = nn.Parameter(tensor.to(self._like), requires_grad=False)
        return self.kept


class MappedLayer(nn.Module):
    """Stands in for a linear or embedding layer. It runs too, widening its weights as it goes."""

    def __init__(self, layer: Any, matrix: _Matrix, dtype: torch.dtype) -> None:
        super().__init__()
        self.bias = getattr(layer, "bias", None)
        self._layer, self._matrix, self._dtype = [layer], matrix, dtype  # A list hides it.

    @property
    def weight(self) -> torch.Tensor:
        return self._matrix.read()

    def restored(self) -> nn.Module:
        self._layer[0].weight = self._matrix.parameter()
        return self._layer[0]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        weight = self._matrix.as_stored()
        if isinstance(self._layer[0], nn.Embedding):
            return functional.embedding(x, weight).to(self._dtype)
        rows = max(_BLOCK // weight.shape[1], 1)
        wide = weight.new_empty(rows, weight.shape[1], dtype=self._dtype)
        parts = [functional.linear(x, wide[: len(part)].copy_(part)) for part in weight.split(rows)]
        return torch.cat(parts, -1) if self.bias is None else torch.cat(parts, -1) + self.bias


def can_map(model: Any, stored: Stored) -> bool:
    return all(name in stored for name, _ in model.named_parameters())


def map_matrices(model: Any, stored: Stored, dtype: torch.dtype, device: torch.device) -> Any:
    """`model` was opened in the stored dtype, for which the framework reads no weight."""
    like, matrices = torch.empty(0, dtype=dtype, device=device), dict[int, _Matrix]()
    for name, weight in [*model.named_parameters()]:
        if weight.ndim == 2:
            matrices[id(weight)] = _Matrix(stored, name, weight.detach(), like)
        else:
            weight.data = stored.finite(name, stored.read(name).to(like, copy=True))
    for parent, name, layer in _children(model, (nn.Linear, nn.Embedding)):
        setattr(parent, name, MappedLayer(layer, matrices[id(layer.weight)], dtype))
    model.config.dtype = dtype
    return model.to(device)


def restore_matrices(model: Any) -> Any:
    """The framework's own layers again, filled one after another."""
    for parent, name, layer in _children(model, (MappedLayer,)):
        setattr(parent, name, layer.restored())
    return model


def _children(model: Any, kinds: tuple[type, ...]) -> Iterator[tuple[nn.Module, str, Any]]:
    for parent in [*model.modules()]:
        for name, child in [*parent.named_children()]:
            if isinstance(child, kinds):
                yield parent, name, child
