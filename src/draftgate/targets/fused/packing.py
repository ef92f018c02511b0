"""Lay weights out as the native kernel's panels, in 16 bits only where that changes no weight."""

import contextlib
import mmap

import torch
from torch.nn.functional import pad

from draftgate.targets.fused import abi
from draftgate.targets.fused.weights import Linear

_HUGE_PAGE = 2 << 20
_SLAB = 256 << 20


def zeroed_bytes(count: int) -> torch.Tensor:
    """Lazily zeroed memory, on huge pages where there are any: a step streams all of it."""
    if count < _HUGE_PAGE or not hasattr(mmap, "MADV_HUGEPAGE"):
        return torch.zeros(count, dtype=torch.uint8)
    region = mmap.mmap(-1, count + _HUGE_PAGE, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    with contextlib.suppress(OSError):
        region.madvise(mmap.MADV_HUGEPAGE)
    memory = torch.frombuffer(region, dtype=torch.uint8)
    start = -memory.data_ptr() % _HUGE_PAGE
    return memory[start : start + count]


class Packer:
    """Owns the memory behind the pointers that it hands out."""

    def __init__(self, panel_columns: int) -> None:
        self._lanes = panel_columns // 2
        self._kept: list[torch.Tensor] = []
        self._free = torch.empty(0, dtype=torch.uint8)
        self.storage: set[str] = set()

    def vector(self, values: torch.Tensor | None) -> int | None:
        if values is None:
            return None
        self._kept.append(values.detach().float().clone(memory_format=torch.contiguous_format))
        return self._kept[-1].data_ptr()

    def matrix(self, linear: Linear, *, paired: bool = False) -> abi.Matrix:
        """`paired` puts output i of the first half beside output i of the second, in one panel."""
        narrow = linear.weight.bfloat16()
        exact = narrow is linear.weight or torch.equal(narrow.float(), linear.weight)
        halves = self._halves(narrow if exact else linear.weight, paired)  # [panel, 2, lane, in]
        panels = halves.permute(0, 3, 2, 1) if exact else halves.permute(0, 3, 1, 2)
        stored = self._allocate(panels.nbytes).view(panels.dtype).view(panels.shape)
        stored.copy_(panels)
        self.storage.add("bfloat16" if exact else "float32")
        bias = None if linear.bias is None else self._halves(linear.bias[:, None], paired)
        return abi.Matrix(stored.data_ptr(), self.vector(bias), *stored.shape[:2], exact)

    def _halves(self, weight: torch.Tensor, paired: bool) -> torch.Tensor:
        lanes, depth = self._lanes, weight.shape[1]
        if not paired:
            return pad(weight, (0, 0, 0, -len(weight) % (2 * lanes))).view(-1, 2, lanes, depth)
        both = weight.view(2, -1, depth)
        return (
            pad(both, (0, 0, 0, -both.shape[1] % lanes)).view(2, -1, lanes, depth).transpose(0, 1)
        )

    def _allocate(self, count: int) -> torch.Tensor:
        if count > len(self._free):
            self._free = zeroed_bytes(max(count, _SLAB))
            self._kept.append(self._free)
        taken, self._free = self._free[:count], self._free[count + -count % 64 :]
        return taken
