"""Stochastic verification: whatever was drafted, each emitted token follows the target's law p."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from draftgate.decoding.streams import Law, Stream, Streams

Child = tuple[int, Law | None]  # A draft token, and the q that it was drawn from; None if certain.


def choose_token(p: Law, children: Iterable[Child], streams: Streams, lenience: float = 0) -> int:
    """The token after one row: the first of its children to be accepted, or else a fresh draw.

    Each rejection leaves the residual as the law that the next child is tried against.
    """
    for token, q in children:
        chance = p.item(token) if q is None else p.item(token) / q.item(token)
        if streams.acceptance.happens(chance / (1 - lenience) if lenience else chance):
            return token
        excess = residual(p, token, q)
        if not (mass := excess.sum()):  # p is q, and only rounding rejected the token.
            return token
        p = excess / mass
    return streams.correction.pick(p)


def residual(p: Law, token: int, q: Law | None) -> Law:
    """max(p - q, 0), not normalised."""
    if q is not None:
        return p - np.minimum(p, q)
    excess = p.copy()
    excess[token] = 0
    return excess


@dataclass(slots=True)
class Sampler:
    """How one request samples."""

    transform: Callable[[torch.Tensor], Law]
    streams: Streams
    lenience: float

    def choose(self, logits: torch.Tensor, children: Iterable[Child]) -> int:
        return choose_token(self.transform(logits), children, self.streams, self.lenience)


@dataclass(frozen=True, slots=True)
class DraftSampler:
    """What a drafter that samples is given for one request."""

    stream: Stream  # For any other random choice of the drafter's, such as latent codes.
    _transform: Callable[[torch.Tensor], Law]
    _process: Callable[[torch.Tensor, Sequence[int]], torch.Tensor]
    _vocab_size: int

    def law(self, logits: torch.Tensor, drafted: Sequence[int]) -> Law:
        """The drafter's logits [any vocab] as a q over the target's vocabulary.

        `drafted` is the draft tokens between the history and the one that these logits predict.
        """
        if spare := self._vocab_size - len(logits):  # A negative padding cuts.
            logits = torch.nn.functional.pad(logits, (0, spare), value=-math.inf)
        return self._transform(self._process(logits, drafted))

    def sample(self, logits: torch.Tensor, drafted: Sequence[int]) -> tuple[int, Law]:
        """A draft token, and its entry for `Draft.q`."""
        q = self.law(logits, drafted)
        return self.stream.pick(q), q
