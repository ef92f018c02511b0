"""What the audit says of one output. Reading this loads no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

# unpaired: under load, the request failed or was dropped on one side.
Identity = Literal["identical", "near_tie", "mismatch", "sampled", "unpaired"]
# What an output was held to: generate's, one reference forward over it, or ordinary decoding's.
Check = Literal["generate", "forward", "ordinary", "none"]


@dataclass(frozen=True, slots=True)
class Mismatch:
    """Where two outputs first differ. A side that had ended has no token, and then no margin."""

    position: int  # Among the new tokens, from 0.
    expected_token: int | None
    actual_token: int | None
    margin: float | None  # The reference's processed logit for the expected, less the actual.
    near_tie: bool


@dataclass(frozen=True, slots=True)
class Finding:
    identity: Identity
    check: Check
    mismatch: Mismatch | None = None


def shared_length(a: Sequence[int], b: Sequence[int]) -> int:
    """How many tokens two outputs have in common before they part."""
    pairs = enumerate(zip(a, b, strict=False))
    return next((at for at, (x, y) in pairs if x != y), min(len(a), len(b)))
