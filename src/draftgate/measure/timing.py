"""Time whole requests: ours, and the framework's `generate`, by one clock."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import torch

from draftgate.decoding.clock import now_ms
from draftgate.decoding.loop import Batch
from draftgate.decoding.trace import Result, Round
from draftgate.measure.identity import reference_tokens
from draftgate.targets.protocol import Target

T = TypeVar("T")


def counterbalanced(arms: Sequence[T], turn: int) -> list[T]:
    """Over `len(arms)` turns each arm takes each place; the next as many run backwards."""
    lap, shift = divmod(turn, len(arms))
    order = [*arms[shift:], *arms[:shift]]
    return order[::-1] if lap % 2 else order


def time_request(target: Target, prompt: Sequence[int], **options: Any) -> Result:
    began_ms = now_ms(target.info.device)
    batch = Batch(target)
    request = batch.add(prompt, **options)
    while batch:
        batch.step()
    return replace(request.result(), total_ms=now_ms(target.info.device) - began_ms)


def time_generate(
    model: Any, tokenizer: Any, prompt: Sequence[int], max_new_tokens: int, **overrides: Any
) -> Result:
    """Each burst of tokens after the first is given as a round, with only its time and count."""
    watch = _Stopwatch(str(model.device))
    tokens = reference_tokens(model, tokenizer, prompt, max_new_tokens, streamer=watch, **overrides)
    total_ms = watch.elapsed_ms()
    bursts = watch.bursts[1:]  # The first is the prompt.
    rounds, length = [], len(prompt) + bursts[0][1]
    for (before_ms, _), (at_ms, count) in itertools.pairwise(bursts):
        length += count
        rounds.append(
            Round(
                drafted=count - 1,
                accepted=count - 1,
                committed=count,
                rewound=0,
                depth=count - 1,
                committed_length=length,
                cached_length=length - 1,
                origin="",
                note="",
                batch=1,
                propose_ms=0.0,
                verify_ms=at_ms - before_ms,
                state_ms=0.0,
                at_ms=at_ms,
            )
        )
    reason = "length" if len(tokens) >= max_new_tokens else "eos"
    return Result(tokens, reason, rounds, bursts[0][0], total_ms)


class _Stopwatch:
    """A streamer for `generate`."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._began_ms = now_ms(device)
        self.bursts: list[tuple[float, int]] = []

    def elapsed_ms(self) -> float:
        return now_ms(self._device) - self._began_ms

    def put(self, tokens: torch.Tensor) -> None:
        self.bursts.append((self.elapsed_ms(), tokens.numel()))

    def end(self) -> None:
        pass
