"""How fast this machine reads memory and multiplies, from a third of a second of work."""

import timeit
from dataclasses import dataclass

import numpy as np

_SIDE, _ROWS = 1024, 32768  # The long matrix is larger than a processor's caches.


@dataclass(frozen=True, slots=True)
class Pace:
    bytes_per_s: float
    flops: float


def probe() -> Pace:
    long = np.ones((_ROWS, _SIDE), np.float32)
    square = long[:_SIDE]
    read_s, multiply_s = (
        float(np.median(timeit.repeat(work, number=1, repeat=5)))
        for work in (lambda: long @ square[0], lambda: square @ square.T.copy())
    )
    return Pace(long.nbytes / read_s, 2 * _SIDE**3 / multiply_s)
