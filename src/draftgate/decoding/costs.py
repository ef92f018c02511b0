"""The cost table: what one verify pass costs, by batch size, context length and rows."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from draftgate.errors import InputError

_CONTEXT_STEP = 64  # A table is read once for each stretch of so many tokens.
_LOOKAHEAD = 8  # Rows. Costs rise in steps, which are no wider than this.


class Costs(Protocol):
    def verify_ms(self, rows: int, context: int, batch: int = 1) -> float: ...


@dataclass(frozen=True, slots=True)
class Cost:
    batch: int
    context: int  # Tokens in each request's cache.
    rows: int  # For each request: the pending token and its drafts.
    verify_ms: float


class CostTable:
    """Medians of measured passes. Between and beyond the measured points it is linear."""

    def __init__(self, samples: Iterable[Cost]) -> None:
        cells: dict[tuple[int, int, int], list[float]] = defaultdict(list)
        for sample in samples:
            cells[sample.batch, sample.context, sample.rows].append(sample.verify_ms)
        if not cells:
            raise InputError("the cost table has no rows")
        self.costs = [Cost(*cell, float(np.median(cells[cell]))) for cell in sorted(cells)]
        self._curves: dict[int, dict[int, dict[int, float]]] = {}
        for cost in self.costs:
            by_context = self._curves.setdefault(cost.batch, {})
            by_context.setdefault(cost.context, {})[cost.rows] = cost.verify_ms

    def verify_ms(self, rows: int, context: int, batch: int = 1) -> float:
        by_batch = {
            size: _line({at: _line(curve, rows) for at, curve in by_context.items()}, context)
            for size, by_context in self._curves.items()
            if size == batch or batch not in self._curves
        }
        return _line(by_batch, batch)

    def total_ms(self, rows: int, context: int, batch: int) -> float:
        """A pass of `rows` in all, however they are spread over its requests.

        The weights and the arithmetic cost what they do for one request with as many rows, steps
        included. Each further request adds its own cache's reading, which its rows share.
        """
        largest = max(self._curves)
        if min(self._curves) > 1:
            return self.verify_ms(-(-rows // batch), context, batch)
        if batch == 1 or largest == 1:
            return self._alone_ms(rows, context)
        others_ms = self.verify_ms(1, context, largest) - self._alone_ms(largest, context)
        return self._alone_ms(rows, context) + max(others_ms, 0.0) * (batch - 1) / (largest - 1)

    def _alone_ms(self, rows: int, context: int) -> float:
        """Past the widest pass of one request, a row costs what it does in the widest batch."""
        largest, widest = max(self._curves), self._widest(1)
        if rows <= widest:
            return self.verify_ms(rows, context)
        high = self._widest(largest)
        low = (high + 1) // 2
        rise = self.verify_ms(high, context, largest) - self.verify_ms(low, context, largest)
        row_ms = max(rise, 0.0) / (largest * max(high - low, 1))
        return self.verify_ms(widest, context) + (rows - widest) * row_ms

    def _widest(self, batch: int) -> int:
        return max(max(curve) for curve in self._curves[batch].values())


class Curve:
    """What a pass costs by its rows in all, at one batch size and context. It remembers."""

    def __init__(self, costs: Costs, batch: int, context: int) -> None:
        self._costs, self._batch, self._context = costs, batch, context
        self.step_ms = costs.verify_ms(1, context)
        self.ms = functools.cache(self._ms)
        self.least_row_ms = functools.cache(self._least_row_ms)

    def mean_row_ms(self, rows: int, most: int) -> float:
        """Of the next few rows, in a pass that may have up to `most`."""
        end = min(rows + _LOOKAHEAD, most)
        return (self.ms(end) - self.ms(rows)) / max(end - rows, 1)

    def _least_row_ms(self, rows: int, most: int) -> float:
        """The lowest price a row at which a pass of `rows` can be widened."""
        rows = min(rows, most - 1)
        ends = range(rows + 1, min(rows + _LOOKAHEAD, most) + 1)
        return min((self.ms(end) - self.ms(rows)) / (end - rows) for end in ends)

    def _ms(self, rows: int) -> float:
        costs, batch, context = self._costs, self._batch, self._context
        if isinstance(costs, CostTable):
            return costs.total_ms(rows, context, batch)
        if batch == 1:
            return costs.verify_ms(rows, context)
        each, spare = divmod(rows, batch)
        low = costs.verify_ms(each, context, batch)
        return (
            low + (costs.verify_ms(each + 1, context, batch) - low) * spare / batch
            if spare
            else low
        )


class Curves:
    """Those of one table, for all the requests of a drafter."""

    def __init__(self, costs: Costs) -> None:
        self._costs = costs
        self._known: dict[tuple[int, int], Curve] = {}

    def __reduce__(self) -> tuple[type, tuple[Costs]]:
        return Curves, (self._costs,)

    def at(self, batch: int, context: int) -> Curve:
        key = batch, context - context % _CONTEXT_STEP + _CONTEXT_STEP // 2
        if key not in self._known:
            self._known[key] = Curve(self._costs, *key)
        return self._known[key]


def _line(points: dict[int, float], at: int) -> float:
    """Interpolate. Past the last point, go on at the last slope unless that is downward."""
    if at in points:
        return points[at]
    xs = list(points)
    if at < xs[0] or len(xs) == 1:
        return points[xs[0]]
    right = next((index for index, x in enumerate(xs) if x > at), len(xs) - 1)
    low, high = xs[right - 1], xs[right]
    slope = (points[high] - points[low]) / (high - low)
    return points[high] + (max(slope, 0.0) if at > high else slope) * (at - high)
