"""Single passes: by width, by context length, and against the machine's limits."""

import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from draftgate.bench.limits import Roofline
from draftgate.host.memory import restart_peak, stretch_peak_bytes
from draftgate.subjects.engine.passes import time_passes
from draftgate.targets.protocol import Block, Target

WIDTHS = (1, 2, 5, 9, 17)
_WIDE = (9, 17, 33, 65)
_REPEATS, _ARITHMETIC_REPEATS = 15, 5

Kind = Literal["pass", "prefill"]


@dataclass(frozen=True, slots=True)
class PassTimes:
    context: int
    verify_ms: dict[int, float]  # Medians, by rows.
    added_memory_bytes: int  # Peak above the idle process: the cache and the workspace.


@dataclass(frozen=True, slots=True)
class Arithmetic:
    """One timing, and the higher of the peaks that were measured just before and after it."""

    kind: Kind
    rows: int
    flops: int
    ms: float
    peak_gflops: float

    @property
    def gflops(self) -> float:
        return self.flops / self.ms / 1e6


@dataclass(frozen=True, slots=True)
class Steps:
    passes: list[PassTimes]
    weight_bytes: int
    floor_ms: float  # To read them once.
    arithmetic: list[Arithmetic] = field(default_factory=list)


def measure_steps(
    target: Target, config: Any, contexts: Sequence[int], prefills: Sequence[int]
) -> Steps:
    """The floor is to be compared with one row at the first context."""
    info, machine = target.info, Roofline(target.info)
    room = (info.context_limit or max(contexts) + max(WIDTHS)) - max(WIDTHS)
    lengths = list(dict.fromkeys(min(context, room) for context in contexts))
    # Memory bandwidth drifts, so the floor is the lower of one before and one after.
    floor_ms = machine.read_ms(info.weight_bytes)
    passes = [_passes(target, lengths[0])]
    floor_ms = min(floor_ms, machine.read_ms(info.weight_bytes))
    passes += [_passes(target, length) for length in lengths[1:]]
    if info.engine != "fused":  # `flops` knows only the models that this engine runs.
        return Steps(passes, info.weight_bytes, floor_ms)
    arithmetic = _arithmetic(target, config, machine, lengths[0], prefills)
    return Steps(passes, info.weight_bytes, floor_ms, arithmetic)


def flops(config: Any, rows: int, cached: int, scored: int) -> int:
    """Two for each multiply-add of the layers' matrices, causal attention and the output matrix.

    A row that is not scored needs no more of the last layer than its queries, keys and values.
    """
    width, heads = config.hidden_size, config.num_attention_heads
    head_dim = getattr(config, "head_dim", None) or width // heads
    qkv = width * (heads + 2 * config.num_key_value_heads) * head_dim

    def rest_of_layer(last_rows: int) -> int:
        keys_seen = last_rows * (cached + rows - last_rows) + last_rows * (last_rows + 1) // 2
        matrices = last_rows * width * (heads * head_dim + 3 * config.intermediate_size)
        return matrices + 2 * keys_seen * heads * head_dim

    layers = config.num_hidden_layers
    inside = layers * rows * qkv + (layers - 1) * rest_of_layer(rows) + rest_of_layer(scored)
    return 2 * (inside + scored * width * config.vocab_size)


def _passes(target: Target, context: int) -> PassTimes:
    restart_peak()
    idle = stretch_peak_bytes()
    samples = time_passes(target, 1, context, WIDTHS, _REPEATS, seed=0)
    medians = {
        rows: statistics.median(s.verify_ms + s.state_ms for s in samples if s.rows == rows)
        for rows in WIDTHS
    }
    return PassTimes(context, medians, stretch_peak_bytes() - idle)


def _arithmetic(
    target: Target, config: Any, machine: Roofline, context: int, prefills: Sequence[int]
) -> list[Arithmetic]:
    """The clock rate and the neighbours change, so each timing has peaks of its own."""
    tokens = partial(random.Random(0).choices, range(target.info.vocab_size))
    growth = len(_WIDE) * _ARITHMETIC_REPEATS + max(_WIDE)
    limit = target.info.context_limit or max([context + growth, *prefills])
    work: list[tuple[Kind, int]] = [("pass", rows) for rows in _WIDE if growth < limit]
    work += [("prefill", rows) for rows in dict.fromkeys(min(one, limit) for one in prefills)]
    session, _ = target.prefill(tokens(k=max(min(context, limit - growth), 1)), growth)
    timings, before = [], machine.peak_gflops()
    for kind, rows in work * _ARITHMETIC_REPEATS:
        if kind == "prefill":
            count = flops(config, rows, cached=0, scored=1)
            ms = machine.ms(partial(target.prefill, tokens(k=rows), 1))
        else:
            count = flops(config, rows, cached=session.length, scored=rows)
            ms = machine.ms(partial(target.verify, [(session, Block.chain(tokens(k=rows)))]))
            session.commit([0])
        after = machine.peak_gflops()
        timings.append(Arithmetic(kind, rows, count, ms, max(before, after)))
        before = after
    return timings
