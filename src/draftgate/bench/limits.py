"""The machine's two limits, at the engine's thread count: read bandwidth and multiply-add peak."""

import functools
import statistics
from collections.abc import Callable
from ctypes import c_double, c_int64, c_void_p
from pathlib import Path

import torch

from draftgate.decoding.clock import now_ms
from draftgate.targets.fused import abi
from draftgate.targets.fused.packing import zeroed_bytes
from draftgate.targets.protocol import TargetInfo

_SOURCE = Path(__file__).with_name("limits.c")
_BLOCK_BYTES = 1 << 21  # limits.c reads whole blocks.
_STREAMS = (1, 2, 4, 8)
_READS = 9
_ITEMS_A_THREAD = 300  # About 20 ms.
_SIDE = 1024


class Roofline:
    """With the native kernel's vectors and threads where the engine uses it, else with torch."""

    def __init__(self, info: TargetInfo) -> None:
        self._device, self._dtype = info.device, getattr(torch, info.dtype)
        self._native = None
        if info.kernels.startswith("native"):
            self._native = abi.library(abi.chosen_compiler(), _SOURCE)
            self._native.multiply_add.restype = self._native.read_memory.restype = c_double

    def read_ms(self, byte_count: int) -> float:
        """The median time of the fastest of several ways to read that many bytes once."""
        size = max(byte_count // _BLOCK_BYTES, 1) * _BLOCK_BYTES
        values = zeroed_bytes(size).view(torch.float32).to(self._device).fill_(1).view(-1, 4096)
        ones = torch.ones(4096, device=self._device)
        ways: list[Callable[[], object]] = [values.sum, values.amax, lambda: values @ ones]
        if self._native:
            read = functools.partial(
                self._native.read_memory, c_void_p(values.data_ptr()), c_int64(size)
            )
            ways = [functools.partial(read, c_int64(count), _threads()) for count in _STREAMS]
        medians = (statistics.median(self.ms(way) for _ in range(_READS)) for way in ways)
        return min(medians) * byte_count / size

    def peak_gflops(self) -> float:
        """The best of three short bursts. Without the native kernel they are matrix products."""
        return max(self._burst_gflops() for _ in range(3))

    def ms(self, work: Callable[[], object]) -> float:
        began_ms = now_ms(self._device)
        work()
        return now_ms(self._device) - began_ms

    def _burst_gflops(self) -> float:
        if self._native is None:
            square = torch.ones(_SIDE, _SIDE, dtype=self._dtype, device=self._device)
            return 2 * _SIDE**3 / self.ms(lambda: square @ square) / 1e6
        items, began_ms = _ITEMS_A_THREAD * torch.get_num_threads(), now_ms(self._device)
        narrow = c_int64(self._dtype == torch.bfloat16)
        flops = self._native.multiply_add(c_int64(items), narrow, _threads())
        return flops / (now_ms(self._device) - began_ms) / 1e6


def _threads() -> c_int64:
    return c_int64(torch.get_num_threads())
