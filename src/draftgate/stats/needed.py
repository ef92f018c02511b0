"""The acceptance that a drafter needs on a server, if its own guesses took no time."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass

LENGTHS = range(1, 8)
_GRAIN = 1000


@dataclass(frozen=True, slots=True)
class Work:
    """A server's time for the traffic. Its parts have one unit, whichever that is."""

    prefill: float
    steps: float  # One pass for each token of output.
    drafts: list[float]  # What a draft in each of those passes would add, for each of `LENGTHS`.

    def speedup(self, acceptance: float, length: int) -> float:
        """With a draft of `length` in every pass. A token has that chance if all before it held."""
        passes = (self.steps + self.drafts[length - 1]) / tokens_a_pass(acceptance, length)
        return (self.prefill + self.steps) / (self.prefill + passes)

    def needed(self, speedup: float) -> tuple[float, int] | None:
        """The least acceptance that gives it, and at which length. None if there is none."""
        reaching = [length for length in LENGTHS if self.speedup(1, length) > speedup]
        return min(((self._needed(speedup, length), length) for length in reaching), default=None)

    def _needed(self, speedup: float, length: int) -> float:
        steps = range(_GRAIN + 1)
        return (
            bisect_left(steps, speedup, key=lambda at: self.speedup(at / _GRAIN, length)) / _GRAIN
        )


def tokens_a_pass(acceptance: float, length: int) -> float:
    return sum(acceptance**depth for depth in range(length + 1))


def shared_steps(added_steps: Mapping[int, float], clients: int, length: int) -> float:
    """One client's share of what a pass gains in cost when each has a draft of `length`.

    `added_steps` are those of one client, by length. Between and beyond them, cost follows lines.
    """
    points = sorted({0: 0.0, **added_steps}.items())

    def added(rows: int) -> float:
        at = min(max(1, bisect_left(points, (rows, 0.0))), len(points) - 1)
        (first, low), (second, high) = points[at - 1 : at + 1]
        return low + max(0.0, high - low) * (rows - first) / (second - first)

    return max(0.0, added(clients * (length + 1) - 1) - added(clients - 1)) / clients
