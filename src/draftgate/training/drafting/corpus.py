"""Teacher shards as a stream of batches. Memory holds a few shards, however many there are."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from operator import eq
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from draftgate.errors import InputError
from draftgate.training.drafting.shards import Stream, read_shard

_SHARDS_HELD = 4


@dataclass(frozen=True, slots=True)
class Examples:
    streams: list[Stream]
    positions: Tensor  # [streams, count]. Position i predicts token i from the tokens before it.
    real: Tensor  # [streams, count], false at the padding of a short stream.

    def tokens(self, length: int) -> Tensor:
        """[streams, length], cut or padded with zeros."""
        return torch.stack(
            [torch.nn.functional.pad(s.tokens, (0, length - len(s.tokens))) for s in self.streams]
        )


class Corpus:
    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = list(paths)
        self._read = functools.lru_cache(_SHARDS_HELD)(read_shard)
        self.binding = self._read(self._paths[0]).binding
        self.counts = torch.zeros(self.binding.vocab_size)  # Of each token; an output's weigh more.
        self.history_models: list[str] = []
        self.output_tokens = 0
        self._sizes, digest = list[int](), hashlib.sha256()
        self.shared: list[list[int]] = []  # By shard and stream.
        for path in self._paths:
            shard = self._read(path)
            self.binding.require(shard.binding, path)
            digest.update(shard.sha256.encode())
            self._sizes.append(len(shard.streams))
            self.history_models = sorted({*self.history_models, shard.history_model})
            self.shared.append(_shared_starts(shard.streams))
            for stream in shard.streams:
                self.counts.index_add_(0, stream.tokens, torch.ones(len(stream.tokens)))
                self.counts.index_add_(0, stream.outputs, torch.ones(len(stream.outputs)))
                self.output_tokens += len(stream.outputs)
        self.sha256 = digest.hexdigest()
        if self.output_tokens == sum(self._sizes):
            raise InputError("every teacher output is one token long, which leaves none to draft")

    def shard(self, index: int) -> list[Stream]:
        return self._read(self._paths[index]).streams

    def __len__(self) -> int:
        return len(self._paths)

    def examples(
        self, seed: int, step: int, streams: int, positions: int, prompt_weight: float = 0.0
    ) -> Examples:
        """A pure function of its arguments. A prompt position is `prompt_weight` times as likely.

        An epoch takes the shards a few at a time, and shuffles the streams of those few.
        """
        places = [self._place(seed, at) for at in range((step - 1) * streams, step * streams)]
        drawn = [self.shard(index)[at] for index, at in places]
        rng = np.random.default_rng([seed, step, 0])
        weights = np.zeros((streams, max(positions, *(len(s.tokens) for s in drawn))))
        for row, stream, (index, at) in zip(weights, drawn, places, strict=True):
            row[self.shared[index][at] + 1 : stream.prompt_length] = prompt_weight
            row[stream.prompt_length : len(stream.tokens)] = ~stream.by_drafter.numpy()
        weights[:, :2] = 0
        chosen = np.argsort(-weights / rng.exponential(size=weights.shape))[:, :positions]
        real = np.take_along_axis(weights, chosen, 1) > 0
        return Examples(drawn, torch.from_numpy(np.where(real, chosen, 1)), torch.from_numpy(real))

    def _place(self, seed: int, number: int) -> tuple[int, int]:
        epoch, at = divmod(number, sum(self._sizes))
        order = np.random.default_rng([seed, epoch, 1]).permutation(len(self)).tolist()
        for start in range(0, len(order), _SHARDS_HELD):
            group = order[start : start + _SHARDS_HELD]
            if at < (count := sum(self._sizes[index] for index in group)):
                break
            at -= count
        at = int(np.random.default_rng([seed, epoch, 2 + start]).permutation(count)[at])
        for index in group:
            if at < self._sizes[index]:
                break
            at -= self._sizes[index]
        return index, at


def _shared_starts(streams: Sequence[Stream]) -> list[int]:
    """A start that another prompt has too, such as a system text, teaches nothing."""
    prompts, lengths = [stream.prompt for stream in streams], [0] * len(streams)
    for pair in pairwise(sorted(range(len(prompts)), key=prompts.__getitem__)):
        same = sum(takewhile(bool, map(eq, *(prompts[at] for at in pair))))
        for at in pair:
            lengths[at] = max(lengths[at], same)
    return lengths
