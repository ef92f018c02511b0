"""Time verify passes and prefills on their own, for the cost table."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from draftgate.decoding.clock import now_ms
from draftgate.decoding.greedy import argmax
from draftgate.targets.protocol import Block, Target, verify_greedy


@dataclass(frozen=True, slots=True)
class PassSample:
    batch: int
    context: int  # The nominal length. Each sample commits a row, so the cache grows through it.
    cached: int  # The real length.
    rows: int
    repeat: int
    verify_ms: float
    state_ms: float


@dataclass(frozen=True, slots=True)
class PrefillSample:
    context: int
    prefill_ms: float


def time_prefills(target: Target, context: int, repeats: int, seed: int) -> list[PrefillSample]:
    tokens, device = _tokens(target, context, random.Random(seed)), target.info.device
    samples = []
    for _ in range(repeats + 1):
        began_ms = now_ms(device)
        target.prefill(tokens, 1)
        samples.append(PrefillSample(context, now_ms(device) - began_ms))
    return samples[1:]


def time_passes(
    target: Target,
    batch: int,
    context: int,
    widths: Sequence[int],
    repeats: int,
    seed: int,
    exact: bool = False,
) -> list[PassSample]:
    """Every width in a shuffled order, `repeats` times after one sweep to warm up.

    The passes are those of greedy requests, unless every logit is to be `exact`.
    """
    shuffler, device = random.Random(seed), target.info.device
    growth = len(widths) * (repeats + 1)
    room = (target.info.context_limit or context + growth + max(widths)) - max(widths)
    start = max(1, min(context - growth // 2, room - growth))
    sessions: list = []
    samples = []
    for repeat in range(-1, repeats):
        for rows in shuffler.sample(widths, len(widths)):
            if not sessions or sessions[0].length >= room:
                prompts = (_tokens(target, start, shuffler) for _ in range(batch))
                sessions = [target.prefill(prompt, growth)[0] for prompt in prompts]
            work = [(session, Block.chain(_tokens(target, rows, shuffler))) for session in sessions]
            cached, began_ms = sessions[0].length, now_ms(device)
            for logits in target.verify(work) if exact else verify_greedy(target, work):
                argmax(logits[0])
            verified_ms = now_ms(device)
            for session in sessions:
                session.commit([0])
            times = verified_ms - began_ms, now_ms(device) - verified_ms
            samples.append(PassSample(batch, context, cached, rows, repeat, *times))
    return samples[len(widths) :]


def _tokens(target: Target, count: int, source: random.Random) -> list[int]:
    return source.choices(range(target.info.vocab_size), k=count)
