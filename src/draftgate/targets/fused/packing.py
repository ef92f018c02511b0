"""Lay weights out as the native kernel's panels: exactly, or rounded to 8 bits for estimates."""

import contextlib
import math
import mmap

import torch
from torch.nn.functional import pad

from draftgate.targets.fused import abi
from draftgate.targets.fused.weights import Linear

_HUGE_PAGE = 2 << 20
_SLAB = 256 << 20
_ROUNDED_ROWS = 1024  # At a time, so that their float32 copies stay small.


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


def to_eight_bits(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Whole numbers, each row's scale, and each row's slack.

    With w a row, r its rounding and y the kernel's rounding of an input x,
    x.w - y.r = x.(w - r) + (x - y).r, so the estimate y.r is off by at most
    |x| |w - r| + |x - y| |r|. Each element of y is within 0.52 steps of x's, and a step is at most
    |x| / 32767. Float32 adds less than `rounding` |x| (|w| + |r|), in the exact product, in the
    estimate and in comparing them. The slack is all of that over |x|.
    """
    depth = weight.shape[1]
    rounding, input_error = (depth + 64) * 2.0**-23, 0.52 * math.sqrt(depth) / 32767
    parts = []
    for rows in weight.detach().split(_ROUNDED_ROWS):
        exact = rows.float()
        scales = (exact.abs().amax(1, keepdim=True) / 127).clamp(min=2.0**-60)
        whole = (exact / scales).round_()
        near = whole * scales
        error, length, near_length = (one.norm(dim=1) for one in (exact - near, exact, near))
        slack = error + input_error * near_length + rounding * (length + near_length)
        # The lengths were rounded too, and may have lost squares that underflow.
        parts.append((whole.to(torch.int8), scales[:, 0], slack * (1 + rounding) + 2.0**-50))
    whole, scales, slack = map(torch.cat, zip(*parts, strict=True))
    return whole, scales, slack


class Packer:
    """Owns the memory behind the pointers that it hands out."""

    def __init__(self, panel_columns: int, *, narrow: bool = False, dots: bool = False) -> None:
        """Products are rounded to bfloat16 if `narrow`. With `dots`, the processor has those."""
        self._lanes, self._narrow, self._dots = panel_columns // 2, narrow, dots
        self._kept: list[torch.Tensor] = []
        self._free = torch.empty(0, dtype=torch.uint8)
        self.storage: set[str] = set()  # Of the exact matrices.

    def vector(self, values: torch.Tensor | None) -> int | None:
        if values is None:
            return None
        self._kept.append(values.detach().float().clone(memory_format=torch.contiguous_format))
        return self._kept[-1].data_ptr()

    def matrix(self, linear: Linear, *, paired: bool = False) -> abi.Matrix:
        """`paired` puts output i of the first half beside output i of the second, in one panel."""
        narrow = linear.weight.bfloat16()
        exact = narrow is linear.weight or torch.equal(narrow.float(), linear.weight)
        self.storage.add("bfloat16" if exact else "float32")
        if self._dots:
            panels = self._by_twos(narrow, paired).permute(0, 3, 1, 2, 4)
            return self._matrix(linear, panels, abi.DOTTED, None, paired)
        halves = self._halves(narrow if exact else linear.weight, paired)  # [panel, 2, lane, in]
        panels = halves.permute(0, 3, 2, 1) if exact else halves.permute(0, 3, 1, 2)
        storage = abi.BFLOAT16 if exact else abi.FLOAT32
        return self._matrix(linear, panels, storage, None, paired)

    def rounded(self, linear: Linear, *, paired: bool = False) -> abi.Matrix:
        whole, scales, _ = to_eight_bits(linear.weight)
        return self._rounded(linear, whole, scales, paired)

    def screen(self, linear: Linear) -> abi.Screen:
        """For an output matrix, which has no bias."""
        whole, scales, slack = to_eight_bits(linear.weight)
        estimates = self._rounded(linear, whole, scales, paired=False)
        return abi.Screen(estimates, self._columns(slack, paired=False), len(whole))

    def bytes_of(self, matrix: abi.Matrix) -> int:
        size = {abi.FLOAT32: 4, abi.BFLOAT16: 2, abi.DOTTED: 2, abi.INT8: 1}[matrix.storage]
        return int(matrix.count * 2 * self._lanes * matrix.depth * size)

    def _rounded(
        self, linear: Linear, whole: torch.Tensor, scales: torch.Tensor, paired: bool
    ) -> abi.Matrix:
        panels = self._by_twos(whole, paired).permute(0, 3, 2, 4, 1)
        return self._matrix(linear, panels, abi.INT8, scales, paired)

    def _by_twos(self, weight: torch.Tensor, paired: bool) -> torch.Tensor:
        """[panel, 2, lane, in / 2, 2]."""
        return self._halves(pad(weight, (0, weight.shape[1] % 2)), paired).unflatten(3, (-1, 2))

    def _matrix(
        self,
        linear: Linear,
        panels: torch.Tensor,
        storage: int,
        scales: torch.Tensor | None,
        paired: bool,
    ) -> abi.Matrix:
        stored = self._allocate(panels.nbytes).view(panels.dtype).view(panels.shape).copy_(panels)
        return abi.Matrix(
            panels=stored.data_ptr(),
            bias=self._columns(linear.bias, paired),
            scales=self._columns(scales, paired),
            count=len(stored),
            depth=linear.weight.shape[1],
            storage=storage,
            narrow=self._narrow,
        )

    def _columns(self, values: torch.Tensor | None, paired: bool) -> int | None:
        return None if values is None else self.vector(self._halves(values[:, None], paired))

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
