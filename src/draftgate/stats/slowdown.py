"""Has a server become slower? The rule of `draftgate check`, which must hardly ever cry wolf."""

from enum import StrEnum

import numpy as np

from draftgate.stats.interval import MIN_DOCUMENTS, Ratio, jackknife_of_totals

LOOKS = (12, 24, 48, 96)  # Documents.
CAUGHT = 1.15  # A pass rules out requests that take so many times as long.
_FALSE_ALARM = 0.005  # Over all looks and arms. The tests of the outputs have as much again.
_FALSE_PASS = 0.01  # At each look.


class Outcome(StrEnum):
    """From the best to the worst."""

    PASSED = "passed"
    CANNOT_TELL = "cannot tell"
    FAILED = "failed"

    @classmethod
    def worst(cls, *found: "Outcome") -> "Outcome":
        return max(found, key=list(cls).index, default=cls.CANNOT_TELL)


def slowdown(totals: np.ndarray, tolerance: float, arms: int = 1) -> tuple[Outcome, Ratio]:
    """`totals` is [documents, (tokens, ms, base tokens, base ms)]. The ends differ in level."""
    low, high = (
        jackknife_of_totals(totals, 1 - 2 * error, least=MIN_DOCUMENTS)
        for error in (_FALSE_PASS, _FALSE_ALARM / len(LOOKS) / arms)
    )
    speed = Ratio(low.value, low.low, high.high)
    if speed.high and speed.high * (1 + tolerance) < 1:
        return Outcome.FAILED, speed
    is_fast = speed.low and speed.low * max(CAUGHT, 1 + tolerance) > 1
    return Outcome.PASSED if is_fast else Outcome.CANNOT_TELL, speed
