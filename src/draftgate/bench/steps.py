"""Single passes: by width, by context length, and against the floor and llama.cpp."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from draftgate.bench import llama_cpp
from draftgate.bench.floor import read_ms
from draftgate.errors import UnsupportedError
from draftgate.experiment.passes import time_passes
from draftgate.host.memory import restart_peak, stretch_peak_bytes
from draftgate.targets.protocol import Target

WIDTHS = (1, 2, 5, 9, 17)
_REPEATS = 15


@dataclass(frozen=True, slots=True)
class PassTimes:
    context: int
    verify_ms: dict[int, float]  # Medians, by rows.
    mean_step_ms: float
    added_memory_bytes: int  # Peak above the idle process: the cache and the workspace.


@dataclass(frozen=True, slots=True)
class Steps:
    passes: list[PassTimes]
    weight_bytes: int
    floor_ms: float
    llama_cpp_ms: float | None
    llama_cpp_skipped: str | None
    llama_cpp_build: llama_cpp.Build | None = None


def measure_steps(target: Target, reference: Any, contexts: Sequence[int]) -> Steps:
    """The floor and llama.cpp are to be compared with one row at the first context."""
    room = (target.info.context_limit or max(contexts) + max(WIDTHS)) - max(WIDTHS)
    lengths = list(dict.fromkeys(min(context, room) for context in contexts))
    # Memory bandwidth drifts, so the floor is the lower of one before and one after.
    floor_ms = read_ms(target.info.weight_bytes, target.info.device)
    passes = [_passes(target, lengths[0])]
    floor_ms = min(floor_ms, read_ms(target.info.weight_bytes, target.info.device))
    other_ms, build, skipped, tokens = None, None, None, 64
    try:  # Its steps are centred on the same context as ours.
        depth = max(lengths[0] - tokens // 2, 0)
        other_ms, build = llama_cpp.step_ms(reference, depth, tokens, torch.get_num_threads())
    except UnsupportedError as reason:
        skipped = str(reason)
    passes += [_passes(target, length) for length in lengths[1:]]
    return Steps(passes, target.info.weight_bytes, floor_ms, other_ms, skipped, build)


def _passes(target: Target, context: int) -> PassTimes:
    restart_peak()
    idle = stretch_peak_bytes()
    samples = time_passes(target, 1, context, WIDTHS, _REPEATS, seed=0)
    medians = {
        rows: statistics.median(s.verify_ms + s.state_ms for s in samples if s.rows == rows)
        for rows in WIDTHS
    }
    mean_ms = statistics.mean(s.verify_ms + s.state_ms for s in samples if s.rows == 1)
    return PassTimes(context, medians, mean_ms, stretch_peak_bytes() - idle)
