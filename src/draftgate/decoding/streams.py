"""A request's randomness. Nothing here reads or moves a global generator."""

import random
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

# Probabilities [vocab]. Float32 in decoding; the exact gate passes arrays of fractions.
Law = np.ndarray[Any, Any]

_GROUP = 256


class Stream(Protocol):
    """The only two kinds of random choice, so that the gate can take every branch in turn."""

    def happens(self, chance: Any) -> bool:
        """True with probability min(1, chance)."""

    def pick(self, weights: Law) -> int:
        """An index, in proportion to its weight."""


class SeededStream:
    def __init__(self, seed: int | None, purpose: str) -> None:
        self._uniform = random.Random(None if seed is None else f"{seed} {purpose}").random

    def happens(self, chance: float) -> bool:
        return self._uniform() < chance

    def pick(self, weights: Law) -> int:
        # A group first, then a member: a running sum over a whole vocabulary is much slower.
        start = 0
        if len(weights) > _GROUP:
            groups = np.add.reduceat(weights, np.arange(0, len(weights), _GROUP))
            start = _GROUP * self._invert(groups)
        return start + self._invert(weights[start : start + _GROUP])

    def _invert(self, weights: Law) -> int:
        ends = weights.cumsum(dtype=np.float64)
        return int(ends.searchsorted(self._uniform() * ends[-1], side="right"))


@dataclass(frozen=True, slots=True)
class Streams:
    drafting: Stream
    acceptance: Stream
    correction: Stream  # Also the first token and the bonus token: all that the target draws.

    @classmethod
    def seeded(cls, seed: int | None) -> "Streams":
        return cls(*(SeededStream(seed, use) for use in ("drafting", "acceptance", "correction")))
