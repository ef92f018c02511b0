"""PC-2, cost: the time and memory of whole requests on each path, as raw rows."""

import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import permutations

import numpy as np
import torch

from draftgate.ncm.cache import PATHS, PrefixCache, SourceFactory
from draftgate.ncm.generator import Prefix
from draftgate.ncm.memory import peak_bytes
from draftgate.ncm.model import NextConceptModel
from draftgate.prefix_cache.records import SkippedRow

_ORDERS = list(permutations(PATHS))


@dataclass(frozen=True, slots=True)
class TimingRow:
    batch: int
    path: str
    phase: str  # "first_call", "warmup" or "measured"
    repetition: int  # Within the phase. Paths with the same one had the same boards.
    position: int  # This path's turn in the repetition.
    elapsed_ms: float


@dataclass(frozen=True, slots=True)
class MemoryRow:
    batch: int
    path: str
    payload_bytes: int  # What the cache holds; 0 on an uncached path.
    peak_bytes: int  # Of one request, without the weights.
    weight_bytes: int


@dataclass(frozen=True, slots=True)
class Costs:
    timings: tuple[TimingRow, ...]
    memory: tuple[MemoryRow, ...]
    skipped: tuple[SkippedRow, ...]


def measure_costs(
    model: NextConceptModel,
    puzzles: np.ndarray,
    batch_sizes: Sequence[int],
    warmups: int,
    repetitions: int,
    memory_limit_bytes: int,
) -> Costs:
    """Time and weigh greedy requests for `puzzles` [count, cells], from the smallest batch up.

    A batch is skipped if the last measured peak, scaled up to it, passes `memory_limit_bytes`:
    a host that runs out of memory kills the process instead of raising. Until a peak has been
    measured, the cache's payload stands in for it.
    """
    timings: list[TimingRow] = []
    memory: list[MemoryRow] = []
    skipped: list[SkippedRow] = []
    config, number_bytes = model.generator.config, model.generator.queries.element_size()
    bytes_per_board: float = 2 * config.layers * puzzles.shape[1] * config.width * number_bytes
    for batch in sorted(set(batch_sizes)):
        if (needed := round(batch * bytes_per_board)) > memory_limit_bytes:
            reason = f"needs about {needed:,} bytes, and the limit is {memory_limit_bytes:,}"
            skipped.append(SkippedRow(batch, reason))
            continue
        print(f"prefix cache: timing batch {batch}", file=sys.stderr, flush=True)
        try:
            timed = list(_time(model, puzzles, batch, warmups, repetitions))
            weighed = [_weigh(model, _take(puzzles, 0, batch), path) for path in PATHS]
        except (MemoryError, RuntimeError) as error:
            if not _is_out_of_memory(error):
                raise
            skipped.append(SkippedRow(batch, f"ran out of memory on {model.device}"))
            continue
        timings += timed
        memory += weighed
        bytes_per_board = max(row.peak_bytes for row in weighed) / batch
    return Costs(tuple(timings), tuple(memory), tuple(skipped))


def _request(model: NextConceptModel, puzzles: np.ndarray, path: SourceFactory) -> np.ndarray:
    """From host memory to host memory. The copy back waits for the device."""
    prefix = Prefix.of(torch.tensor(puzzles, device=model.device))
    return model.generate(prefix, path).tokens.cpu().numpy()


def _time(
    model: NextConceptModel, puzzles: np.ndarray, batch: int, warmups: int, repetitions: int
) -> Iterator[TimingRow]:
    for phase, count in (("first_call", 1), ("warmup", warmups), ("measured", repetitions)):
        for repetition in range(count):
            boards = _take(puzzles, repetition * batch, batch)
            for position, path in enumerate(_ORDERS[repetition % len(_ORDERS)]):
                started = time.perf_counter()
                _request(model, boards, PATHS[path])
                elapsed_ms = 1e3 * (time.perf_counter() - started)
                yield TimingRow(batch, path, phase, repetition, position, elapsed_ms)


def _weigh(model: NextConceptModel, boards: np.ndarray, path: str) -> MemoryRow:
    peak = peak_bytes(partial(_request, model, boards, PATHS[path]), model.device)
    cache = PrefixCache()
    if path == "cached":
        _request(model, boards, lambda: cache)
    weights = sum(tensor.nbytes for tensor in model.state_dict().values())
    return MemoryRow(len(boards), path, cache.payload_bytes, peak, weights)


def _take(puzzles: np.ndarray, start: int, count: int) -> np.ndarray:
    return puzzles.take(range(start, start + count), axis=0, mode="wrap")


def _is_out_of_memory(error: Exception) -> bool:
    # The CPU allocator raises a plain RuntimeError.
    typed = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return typed or "DefaultCPUAllocator" in str(error)
