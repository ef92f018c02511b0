"""What the audit says of one output. Reading this loads no torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from draftgate.stats.compared import Compared

# Two reasons to stop: the server would not take the request, or we hung up on an endless output.
REFUSED, RAN_ON = "refused", "ran_on"
# unpaired: it differs, and nothing shows why. Or, under load, one side lost the request.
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
class Sides:
    """A request whose answers differ, as its client saw them. All but the path are JSON."""

    path: str
    body: str
    expected: str
    actual: str


@dataclass(frozen=True, slots=True)
class Ruling:
    """`near_tie` is rounding, and `mismatch` a fault."""

    identity: Identity
    divergences: list[Mismatch] = field(default_factory=list)  # Their margins are regrets.
    breach: str = ""  # Why it is a fault.
    check: Check = "ordinary"
    compared: Compared | None = None  # These two are a server's.
    sides: Sides | None = None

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


def shared_length(a: Sequence[object], b: Sequence[object]) -> int:
    """How many tokens, or letters, two outputs have in common before they part."""
    pairs = enumerate(zip(a, b, strict=False))
    return next((at for at, (x, y) in pairs if x != y), min(len(a), len(b)))
