"""Rounding or fault: the limit on a token's regret, from the reference's own noise.

A token's regret is the reference's best log-probability, less that of the token.
"""

from collections.abc import Mapping, Sequence

_RIVALS = 4


def regret(scores: Mapping[int, float], token: int) -> float | None:
    """For a token that `scores` leaves out, the least that its regret can be."""
    return max(scores.values()) - scores.get(token, min(scores.values())) if scores else None


def noise(one_way: Mapping[int, float], another: Mapping[int, float]) -> float | None:
    """The most that the best token's lead over a close rival differs between two computations."""
    ranked = sorted(one_way, key=one_way.__getitem__, reverse=True)[: 1 + _RIVALS]
    moves = [another[token] - one_way[token] for token in ranked if token in another]
    return max((abs(move - moves[0]) for move in moves[1:]), default=None)


def regret_limit(noises: Sequence[float], multiple: float, floor: float) -> float:
    return max(floor, multiple * max(noises, default=0.0))
