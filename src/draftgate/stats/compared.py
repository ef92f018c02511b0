"""A server's answer beside the ordinary one's, in figures that hold no text."""

from collections.abc import Sequence
from dataclasses import dataclass

TIMES_ITS_OWN = 2.0  # Two computations that are both honest need not be equally noisy.


@dataclass(frozen=True, slots=True)
class Allowance:
    """How often the ordinary server changes a greedy token against itself."""

    changes: float
    tokens: int
    alpha: float  # The chance that one job's tests fail an exact arm.


@dataclass(frozen=True, slots=True, kw_only=True)
class Compared:
    """A pair of values is the arm's, and then the ordinary server's."""

    features: Sequence[str] = ()
    sampled: bool = False
    changed: bool = False
    # Greedy: the tokens that were compared, and the changes whose regret is over the floor.
    tokens: int = 0
    changes: int = 0
    unscored: bool = False  # No log-probability shows whether its change is rounding.
    call_changed: bool | None = None  # None: neither side called a tool.
    json_valid: Sequence[bool] = ()  # Empty unless it was asked for, and both ended by themselves.
    calls_made: Sequence[bool] = ()
    calls_valid: Sequence[bool] = ()
    loops: Sequence[bool] = ()
    # The rest are the arm's figure less the ordinary server's. An exact arm leans neither way.
    length: float = 0.0
    density: float = 0.0  # Letters for each token that was counted.
    repeats: float = 0.0
    follows: float = 0.0  # Where the two part, it goes on as an earlier text did.
    likeliest: float | None = None  # These three are beyond what its log-probabilities expect.
    copies: float | None = None
    surprise: float | None = None
    own_changes: float = 0.0  # These three are the `Allowance`.
    own_tokens: int = 0
    alpha: float = 0.0
