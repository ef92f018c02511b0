"""The few highest logits of each row. On a CPU the native kernel is faster than `torch.topk`."""

import ctypes
import functools

import numpy as np
import torch

from draftgate.errors import UnsupportedError
from draftgate.targets.fused import abi


def top_k(logits: torch.Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Values and token ids, both [rows, k], the highest first.

    The id beside a value of minus infinity means nothing.
    """
    (rows, count), (stride, step) = logits.shape, logits.stride()
    k = min(k, count)
    kernel = _kernel() if logits.is_cpu and logits.dtype == torch.float32 and step == 1 else None
    if kernel is None:
        top = logits.float().topk(k)
        return top.values.cpu().numpy(), top.indices.cpu().numpy()
    values, ids = np.empty((rows, k), np.float32), np.empty((rows, k), np.int64)
    kernel.top_k(logits.data_ptr(), rows, stride, count, k, values.ctypes.data, ids.ctypes.data)
    return values, ids


@functools.cache
def _kernel() -> ctypes.CDLL | None:
    try:
        return abi.library(abi.chosen_compiler())
    except UnsupportedError:
        return None
