"""Share a pass's rows among its adaptive requests, for the most tokens in each millisecond.

Time has one price: the tokens that the batch has lately been making in a millisecond. A draft row
is verified if its chance of being accepted is worth more than the time that it adds.
"""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from draftgate.decoding.costs import Curve, Curves
from draftgate.decoding.draft import Draft

# The rows that win are those whose chances were overrated, or whose costs were underrated. Near
# the best width a little caution costs next to nothing.
_CAUTION = 1.2


@dataclass(frozen=True, slots=True)
class Load:
    """A pass before its bidders have drafted."""

    batch: int
    context: int  # The mean.
    rows: int  # Every pending token, and the drafts of the requests that do not bid.
    most_rows: int


@dataclass(slots=True)
class Pace:
    """A request's usual round. It starts as that of a modest drafter."""

    tokens: float = 1.3
    draft_rows: float = 0.0
    draft_ms: float = 0.0


class Bidder(ABC):
    """A proposer that leaves its width to the round. It never reads the clock."""

    curves: Curves
    pace: Pace

    @abstractmethod
    def sits_out(self) -> bool:
        """Called first in each round. If true, nothing else is."""

    @abstractmethod
    def offer(self, history: Sequence[int], limit: int, market: "Market") -> Draft:
        """The tokens that might earn a row."""

    @abstractmethod
    def gains(self, draft: Draft) -> list[float]:
        """For each token of the offer, or of the part of it that may be verified: its worth."""

    @abstractmethod
    def granted(self, gains: Sequence[float], row_ms: float) -> None:
        """The tokens with these gains are verified, and each adds `row_ms` to the pass."""

    def propose(self, history: Sequence[int], limit: int) -> Draft:
        """A round as if the request were alone, whatever else is in the pass."""
        if self.sits_out():
            return Draft()
        market = Market(Load(batch=1, context=len(history), rows=1, most_rows=1 + limit), [self])
        draft = self.offer(history, limit, market)
        (width,) = market.share({self: self.gains(draft)[:limit]})
        return draft.first(width)


class Market:
    """One round's prices, from the first bidder's cost table."""

    def __init__(self, load: Load, bidders: Sequence[Bidder]) -> None:
        self.load = load
        self.curve: Curve = bidders[0].curves.at(load.batch, load.context)
        self.curve.ms(load.most_rows)  # A table that ends too soon fails here, before any bid.
        paces = [bidder.pace for bidder in bidders]
        self._draft_rows = sum(pace.draft_rows for pace in paces)
        tokens = load.batch + sum(pace.tokens - 1 for pace in paces)
        usual_ms = self.curve.ms(min(load.rows + round(self._draft_rows), load.most_rows))
        usual_ms += sum(pace.draft_ms for pace in paces)
        self.token_ms = self.curve.ms(load.rows) / load.batch  # If no bidder drafts.
        self.tokens_per_ms = _CAUTION * max(tokens / usual_ms, 1 / self.token_ms)

    def rows_before(self, bidder: Bidder) -> int:
        """How wide the pass will be without this bidder's draft, if the others bid as usual."""
        others = round(self._draft_rows - bidder.pace.draft_rows)
        return min(self.load.rows + others, self.load.most_rows - 1)

    def share(self, bids: dict[Bidder, list[float]]) -> list[int]:
        """How many leading tokens of each bid to verify. The bidders are told."""
        rows, pass_ms = self.load.rows, self.curve.ms
        queues = [[(-gain, at) for gain in gains] for at, gains in enumerate(bids.values())]
        ranked = queues[0] if len(queues) == 1 else list(heapq.merge(*queues))
        tokens, best, count = 0.0, -self.tokens_per_ms * pass_ms(rows), 0
        # Costs rise in steps, so a row that does not pay may be followed by some that are free.
        for taken, (loss, _) in enumerate(ranked, 1):
            tokens -= loss
            if (profit := tokens - self.tokens_per_ms * pass_ms(rows + taken)) > best:
                best, count = profit, taken
        widths = [0] * len(bids)
        for _, at in ranked[:count]:
            widths[at] += 1
        row_ms = (pass_ms(rows + count) - pass_ms(rows)) / max(count, 1)
        for (bidder, gains), width in zip(bids.items(), widths, strict=True):
            bidder.granted(gains[:width], row_ms)
        return widths
