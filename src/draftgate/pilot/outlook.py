"""What a larger pilot should give. It looks no further ahead than has been checked."""

import math
from collections.abc import Iterator, Sequence

from draftgate.pilot.learning import CurvePoint, Trend, first_draft_at
from draftgate.pilot.verdict import Forecast
from draftgate.stats.interval import Ratio

CHECKED_SCALES = (4, 16)  # Forecasts for these were held to real trainings: docs/measurements.md.


class Outlook:
    """The gain of a run with `scale` times the data, timed on `more` times the prompts."""

    def __init__(self, gain: float, low: float, high: float, trend: Trend, max_scale: int) -> None:
        self._gain, self._max_scale = gain, 1 if trend.slope is None else max_scale
        self._below, self._above = math.log(gain / low), math.log(high / gain)
        self.slope, self.margin = trend.slope or 0.0, trend.slope_margin or 0.0
        self.horizon = min(self._max_scale, CHECKED_SCALES[-1])

    def expected(self, scale: float) -> float:
        return self._gain * scale ** (self.slope / math.log(2))

    def lowest(self, scale: int, more: int) -> float:
        """As that run would be expected to report it."""
        return self.expected(scale) / math.exp(self._below / math.sqrt(more))

    def span(self, scale: int) -> tuple[float, float]:
        value, of_slope = self.expected(scale), math.log2(scale) * self.margin
        below, above = (math.hypot(side, of_slope) for side in (self._below, self._above))
        return value / math.exp(below), value * math.exp(above)

    def highest(self, scale: int = 1, more: int = 1) -> float:
        """Of any size that the plan allows, as that run would be expected to report it."""
        if self._max_scale > self.horizon:
            return math.inf
        above, left = self._above / math.sqrt(more), math.log2(self.horizon / scale)
        largest = self.expected(self.horizon) * math.exp(math.hypot(above, left * self.margin))
        return max(largest, self.expected(scale) * math.exp(above))

    def forecasts(
        self, curve: Sequence[CurvePoint], positions: int, confidence: float
    ) -> Iterator[Forecast]:
        """`curve` was measured at so many `positions`."""
        for scale in (scale for scale in CHECKED_SCALES if scale <= self.horizon):
            yield Forecast(
                scale=scale,
                gain=Ratio(self.expected(scale), *self.span(scale)),
                first_draft=first_draft_at(scale, curve, positions, confidence),
            )
