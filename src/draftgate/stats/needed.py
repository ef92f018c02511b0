"""The acceptance that a drafter needs on a server, if its own guesses took no time."""

from bisect import bisect_left
from dataclasses import dataclass

LENGTHS = range(1, 17)
_GRAIN = 1000


@dataclass(frozen=True, slots=True)
class Work:
    """A server's time for the traffic. The four have one unit, whichever that is."""

    prefill: float
    steps: float  # One pass for each token of output.
    drafts: float  # What having a draft would add to every one of those passes,
    rows: float  # and what each of its tokens would.

    def speedup(self, acceptance: float, length: int) -> float:
        """With a draft of `length` in every pass. A token has that chance if all before it held."""
        passes = (self.steps + self.drafts + length * self.rows) / tokens_a_pass(acceptance, length)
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
