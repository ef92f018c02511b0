"""What the audit says of one output. Reading this loads no torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

# unpaired: under load, the request failed or was dropped on one side.
Identity = Literal["identical", "near_tie", "mismatch", "sampled", "unpaired"]
# What an output was held to: generate's, one reference forward over it, or ordinary decoding's.
Check = Literal["generate", "forward", "ordinary", "none"]


@dataclass(frozen=True, slots=True)
class Mismatch:
    """Where two outputs differ. A side that had ended has no token, and then no margin."""

    position: int  # Among the new tokens, from 0.
    expected_token: int | None
    actual_token: int | None
    margin: float | None  # The reference's processed logit for the expected, less the actual.
    near_tie: bool


@dataclass(frozen=True, slots=True)
class Ruling:
    """`near_tie` is rounding, and `mismatch` a fault. `unpaired` differs where ids are hidden."""

    identity: Identity
    divergences: list[Mismatch] = field(default_factory=list)  # Their margins are regrets.
    breach: str = ""  # Why it is a fault.
    check: Check = "ordinary"

    @classmethod
    def broken(cls, last: Mismatch, rule: str, earlier: Sequence[Mismatch] = ()) -> "Ruling":
        return cls("mismatch", [*earlier, last], rule)

    @property
    def largest_regret(self) -> float | None:
        return max((one.margin for one in self.divergences if one.margin is not None), default=None)

    @property
    def mismatch(self) -> Mismatch | None:
        """The fault, or else the divergence with the largest regret."""
        return max(
            self.divergences, key=lambda one: (not one.near_tie, one.margin or 0.0), default=None
        )


SAMPLED = Ruling("sampled", check="none")


def shared_length(a: Sequence[int], b: Sequence[int]) -> int:
    """How many tokens two outputs have in common before they part."""
    pairs = enumerate(zip(a, b, strict=False))
    return next((at for at, (x, y) in pairs if x != y), min(len(a), len(b)))
