"""Rounding or fault: the limit on a token's regret, from the reference's own noise.

A token's regret is the reference's best log-probability, less that of the token.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")
RIVALS = 4
MULTIPLE, CEILING = 3.0, 2.0  # A local gate's defaults.
# A float64 model's logits are still rounded to float32, as `generate` rounds them.
_FLOOR, _FLOAT64_FLOOR = 1e-3, 1e-4


@dataclass(frozen=True, slots=True)
class Noise:
    """How far a local reference's two computations of one position differ, in nats."""

    prompt_id: str
    position: int
    nats: float  # In the best token's lead over its rivals.
    row_nats: float  # In any logit of the row.
    grain: float  # No less than the gap between two numbers of the dtype, at the best logit.


@dataclass(frozen=True, slots=True)
class Limits:
    """What rounding may do to a local model, in nats."""

    regret: float
    row: float  # To any logit, once the row's common offset is gone.

    @classmethod
    def of(cls, noises: Sequence[Noise], dtype: str, multiple: float = MULTIPLE) -> "Limits":
        """Two computations can agree to the bit by chance, so the dtype's grain is a floor too."""
        floor = _FLOAT64_FLOOR if dtype == "float64" else _FLOOR
        floor = max([floor, *(2 * one.grain for one in noises)])
        return cls(
            regret=regret_limit([one.nats for one in noises], multiple, floor),
            row=regret_limit([one.row_nats for one in noises], multiple, floor),
        )

    def blind(self, ceiling: float) -> str:
        """Why a gate with these limits cannot tell, if it can't. A row's worst logit gets twice."""
        if self.regret <= ceiling and self.row <= 2 * ceiling:
            return ""
        if math.inf in (self.regret, self.row):
            return "cannot tell: the reference's own logits are not finite; use a wider dtype"
        return (
            f"cannot tell: the reference's own noise sets limits of {self.regret:.2g} nats on a "
            f"token and {self.row:.2g} on a row, which would hide faults (the ceiling is "
            f"{ceiling:g}); use a wider dtype"
        )


def regret(scores: Mapping[int, float], token: int) -> float | None:
    """For a token that `scores` leaves out, the least that its regret can be."""
    return max(scores.values()) - scores.get(token, min(scores.values())) if scores else None


def noise(
    one_way: Mapping[T, float], another: Mapping[T, float], *, within: float = math.inf
) -> float | None:
    """The most that the best token's lead over a close rival differs between two computations.

    After the runner-up, only rivals `within` so many nats of it count.
    """
    ranked = sorted(one_way, key=one_way.__getitem__, reverse=True)[: 1 + RIVALS]
    ranked[2:] = [token for token in ranked[2:] if one_way[ranked[0]] - one_way[token] <= within]
    moves = [another[token] - one_way[token] for token in ranked if token in another]
    return max((abs(move - moves[0]) for move in moves[1:]), default=None)


def regret_limit(noises: Sequence[float], multiple: float, floor: float) -> float:
    return max(floor, multiple * max(noises, default=0.0))


def server_limit(noises: Sequence[float], multiple: float, floor: float, ceiling: float) -> float:
    """In 8 bits, a rare position is far noisier than the rest. Its margin ends at the ceiling.

    The limit is above that only if that noise itself is, or the margin of the noisiest tenth.
    """
    usual = sorted(noises)[: math.ceil(0.9 * len(noises))]
    capped = min(regret_limit(noises, multiple, floor), ceiling)
    return max(capped, regret_limit(usual, multiple, floor), *noises)
