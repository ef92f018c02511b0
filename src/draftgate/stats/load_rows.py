"""The rows that a replay leaves. They need no torch, and hold neither text nor token ids."""

from dataclasses import dataclass
from typing import Literal

from draftgate.stats.outcomes import Cause, Serve

# dropped: turned away, by our full queue or by a server's 429 or 503. It has no times.
Status = Literal["completed", "cancelled", "failed", "dropped"]
Arrivals = Literal["closed_loop", "poisson", "timestamps", "peak", "rate", "saturation"]


@dataclass(frozen=True, slots=True)
class Load:
    arrivals: Arrivals
    # Clients; for poisson, a share of ordinary decoding's capacity; for rate, requests a second.
    level: float

    @property
    def name(self) -> str:
        return {
            "poisson": f"Poisson load {self.level:g}",
            "rate": f"{self.level:.3g} a second, at random",
            "timestamps": "your timestamps",
            "peak": "your log's peak",
        }.get(self.arrivals, f"{self.level:g} client{'s' * (self.level != 1)}")


@dataclass(slots=True)
class Outcome:
    """One request. What it never reached is None."""

    request: int  # Its place in the schedule.
    prompt_id: str
    prompt_tokens: int
    max_new_tokens: int
    arrival_ms: float
    approximate: bool  # Lenient acceptance.
    status: Status = "dropped"
    queue_ms: float | None = None  # From arrival until it was admitted and its prefill began.
    prefill_ms: float | None = None
    first_token_ms: float | None = None  # From arrival.
    completion_ms: float | None = None  # From arrival until it ended, unless it was dropped.
    tokens: int = 0  # Delivered. What a burst holds beyond a cancellation does not count.
    drafted: int | None = None
    accepted: int | None = None
    reason: str = "the queue was full"  # The stop reason, or the error.
    reused_tokens: int | None = None


@dataclass(frozen=True, slots=True)
class Burst:
    """Tokens that reached one client at the same moment."""

    request: int
    at_ms: float
    tokens: int


@dataclass(frozen=True, slots=True)
class Limit:
    """For one kind of arrivals. The levels are None where there is no such load."""

    pays_up_to: float | None  # It is on here and at every lighter load.
    stops_paying_at: float | None  # The lightest past the last `on` that is off, or gains nothing.
    finding: str


@dataclass(frozen=True, slots=True)
class Side:
    speculation: bool


@dataclass(frozen=True, slots=True)
class Rate:
    """In requests a second."""

    value: float
    low: float
    high: float
    requests: int  # On which it rests.
    at_least: bool = False  # More clients might still have raised the throughput.


@dataclass(frozen=True, slots=True)
class Gain:
    """On over off, in tokens for each millisecond that clients waited from their arrival.

    Throughput cannot stand in for it: below capacity, open arrivals fix that on both sides.
    """

    gain: float | None  # None if some replay delivered nothing.
    low: float | None
    high: float | None
    throughput_gain: float | None
    verdict: Serve
    reason: str
    cause: Cause | None = None  # Stored results may lack it.
