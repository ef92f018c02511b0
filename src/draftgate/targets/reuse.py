"""Prompt reuse: a request starts from the cache of the longest prefix that an earlier one had."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from draftgate.errors import UnsupportedError
from draftgate.targets.fused.engine import FusedSession, FusedTarget, Prefilled
from draftgate.targets.protocol import Block, Chunks, FeatureKind, Target, unpaused, verify_greedy


class ReusingTarget:
    """It keeps whole prompts, never outputs. The one that was used longest ago goes first."""

    def __init__(self, target: Target, most_bytes: int) -> None:
        if not isinstance(target, FusedTarget):
            raise UnsupportedError(
                "decoding.prompt_reuse needs the fused engine, which this model does not run on; "
                "switch it off, or measure a server"
            )
        self._target, self._most_bytes = target, most_bytes
        self.info, self.tokenizer = target.info, target.tokenizer
        self.generation_config, self.anatomy = target.generation_config, target.anatomy
        self._taps = target.taps("pre_norm")  # All that any request has asked for.
        self._kept: list[Prefilled] = []  # The newest is last.
        self._last: tuple[Prefilled | None, Prefilled] | None = None
        self._held = False

    @property
    def kept_bytes(self) -> int:
        return sum(one.size_bytes for one in self._kept)

    def prefill(
        self, prompt: Sequence[int], reserve: int, features: FeatureKind | None = None
    ) -> tuple[FusedSession, torch.Tensor]:
        return unpaused(self.prefill_in_chunks(prompt, reserve, features))

    def prefill_in_chunks(
        self, prompt: Sequence[int], reserve: int, features: FeatureKind | None = None
    ) -> Chunks[tuple[FusedSession, torch.Tensor]]:
        tokens = torch.tensor(prompt)
        taps = self._taps = self._target.taps(features, tuple(self._taps))
        self._kept = [one for one in self._kept if one.taps == taps]
        best = max(reversed(self._kept), key=lambda one: one.shared(tokens), default=None)
        session, logits, made = yield from self._target.prefill_after(
            best, prompt, reserve, features, taps
        )
        self._last = best if session.reused else None, made
        if not self._held:
            self._keep_last()
        return session, logits

    def verify(self, work: Sequence[tuple[Any, Block]]) -> list[torch.Tensor]:
        return self._target.verify(work)

    def verify_greedy(self, work: Sequence[tuple[Any, Block]]) -> list[torch.Tensor]:
        return verify_greedy(self._target, work)

    @contextlib.contextmanager
    def held(self, *, keep: bool) -> Iterator[None]:
        self._held, self._last = True, None
        try:
            yield
        finally:
            self._held, self._last = False, self._last if keep else None
            self._keep_last()

    def _keep_last(self) -> None:
        if self._last is None:
            return
        (used, made), self._last = self._last, None
        kept = [one for one in self._kept if one is not used] + ([used] if used else [])
        if made.size_bytes <= self._most_bytes:  # It replaces those that it holds whole.
            kept = [*(one for one in kept if one.shared(made.tokens) < len(one.tokens)), made]
        self._kept = kept
        while self.kept_bytes > self._most_bytes:
            del kept[0]


def held(target: Target, *, keep: bool = True) -> contextlib.AbstractContextManager[None]:
    """Inside, every request finds the same kept prompts. Afterwards the last one joins them.

    So arms that answer one prompt in turn do not prefill it for each other.
    """
    return target.held(keep=keep) if isinstance(target, ReusingTarget) else contextlib.nullcontext()
