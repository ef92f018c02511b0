"""Acceptance on a recorded greedy stream: the real loop runs, over a stand-in for the target."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig

from draftgate.decoding.draft import (
    AnyDrafter,
    drafter_name,
    features_of,
    observes,
    start,
)
from draftgate.decoding.loop import generate
from draftgate.decoding.options import prompt_tokens
from draftgate.decoding.trace import Result
from draftgate.errors import ConfigError, InputError
from draftgate.targets.protocol import Block, FeatureKind, TargetInfo


def replayable(drafter: AnyDrafter | None, has_features: bool = False) -> bool:
    """False for a drafter that needs the target's logits, or features that were not recorded."""
    if drafter is None:
        return True
    return (has_features or not features_of(drafter)) and not observes(start(drafter, [0]))


def replay(
    target_like: Any,
    prompt: Sequence[int],
    recorded_tokens: Sequence[int],
    *,
    features: torch.Tensor | None = None,
    **options: Any,
) -> Result:
    """The rounds that `generate(target, prompt, **options)` would take to emit `recorded_tokens`.

    `target_like` needs `info` (vocab_size, context_limit, can_branch) and `generation_config`
    (eos_token_id; with stop_strings, `tokenizer` too). `max_new_tokens` defaults to the length of
    the stream. Give the live budget if the stream ended before it, since a budget clips drafts.
    Of the result's times, only `propose_ms` is real. `features` [length - 1, width] are those of
    prompt and stream, for a drafter that reads them.
    """
    if not replayable(drafter := options.get("drafter"), features is not None):
        raise ConfigError(
            f"{drafter_name(drafter)} reads the target's logits or features, which a recorded "
            "stream lacks; measure it live"
        )
    if options.get("temperature"):
        raise ConfigError("only greedy decoding can be replayed; leave temperature at 0")
    if len(recorded_tokens) == 0:
        raise InputError("the recorded stream is empty")
    recorded = prompt_tokens(recorded_tokens, target_like.info.vocab_size)
    options = {"max_new_tokens": len(recorded)} | options
    result = generate(_Playback(target_like, recorded, features), prompt, **options)
    if len(result.tokens) < min(len(recorded), options["max_new_tokens"]):
        raise InputError(
            f"the replay stopped ({result.stop_reason}) after {len(result.tokens)} of "
            f"{len(recorded)} recorded tokens; give the options that the stream was recorded with"
        )
    return result


class _Playback:
    """A target and its one session. Each row's logits pick the token recorded at its depth.

    That is wrong for a row off the recorded path, but the loop never reads one.
    """

    features: torch.Tensor | None = None

    def __init__(
        self, target_like: Any, recorded: list[int], features: torch.Tensor | None
    ) -> None:
        info, config = target_like.info, target_like.generation_config
        self.info = TargetInfo.stand_in(
            "replay", info.vocab_size, info.context_limit, info.can_branch
        )
        # The stream has been through the checkpoint's processors already. Only its stops remain.
        self.generation_config = GenerationConfig(
            eos_token_id=config.eos_token_id, stop_strings=getattr(config, "stop_strings", None)
        )
        self.tokenizer = getattr(target_like, "tokenizer", None)
        self.length = 0
        self._recorded, self._emitted, self._features = recorded, 0, features
        self._scores = np.zeros((0, info.vocab_size), np.float32)
        self._marked: list[int] = []

    def prefill(
        self, prompt: Sequence[int], reserve: int, features: FeatureKind | None = None
    ) -> tuple["_Playback", torch.Tensor]:
        self.length, self._emitted = len(prompt), 1
        self._show(range(self.length))
        return self, self._one_hot(self._recorded[:1])[0]

    def verify(self, work: Sequence[tuple[Any, Block]]) -> list[torch.Tensor]:
        ((_, block),) = work
        last = len(self._recorded) - 1
        tokens = [self._recorded[min(self._emitted + depth, last)] for depth in block.depths()]
        self._show([self.length + depth for depth in block.depths()])
        return [self._one_hot(tokens)]

    def commit(self, rows: Sequence[int]) -> None:
        self.length += len(rows)
        self._emitted += len(rows)
        if self._emitted > len(self._recorded):
            raise InputError(
                f"the recorded stream ends after {len(self._recorded)} tokens, before its budget "
                "and without a stop; give the options that it was recorded with"
            )

    def _show(self, positions: Sequence[int]) -> None:
        if (known := self._features) is not None:
            self.features = known[[min(at, len(known) - 1) for at in positions]]

    def _one_hot(self, tokens: list[int]) -> torch.Tensor:
        """[rows, vocab] in a reused buffer: filling a new one would take longer than the round."""
        if len(tokens) > len(self._scores):
            self._scores = np.zeros((len(tokens), self.info.vocab_size), np.float32)
        for row, token in enumerate(self._marked):
            self._scores[row, token] = 0
        for row, token in enumerate(tokens):
            self._scores[row, token] = 1
        self._marked = tokens
        return torch.from_numpy(self._scores[: len(tokens)])
