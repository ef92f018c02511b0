"""The adaptive width: a request's bid for rows, and whether drafting repays its own time.

It reads a frozen cost table and the request's own tokens, and never the clock.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from draftgate.decoding.costs import Curves
from draftgate.decoding.draft import Draft, observes
from draftgate.decoding.sharing import Bidder, Market, Pace
from draftgate.drafters.shapes import Prices
from draftgate.drafters.source import pass_hooks

_MEMORY = 0.9  # What a round's evidence still weighs one round later.
_LONG_MEMORY = 0.98  # The same for a source's confidences, which follow the text by themselves.
_PRIOR_HITS, _PRIOR_FORECAST = 1.5, 2.0  # Hopeful enough to try, and soon outweighed.
_BENEFIT_OF_DOUBT = 5.0  # A source's confidences count as so many hits that were forecast.
# The interpreter's time: to bid at all, for each token offered, and for each row observed.
_BID_MS, _TOKEN_MS, _OBSERVE_MS = 0.18, 0.04, 0.035
_SHORTEST_STEP_MS = 5.0  # A table with a shorter step has those three scaled down with it.
_OBSERVING_BAR = 0.25  # Where a row needs a higher chance than this, logits teach too little.
_DRAFTING_BAR = 0.65  # Where a row costs this share of an undrafted token, no draft is sought.
_FIRST_SAVINGS, _MOST_SAVINGS = 0.25, 1.0  # In tokens. A request that runs out of them rests.
_OVERDRAFT_CALLS = 6  # One that pays for forwards has dearer rounds, and may owe for so many.
_TRIAL_SHARE = 0.01  # Of a resting request's time, what it may spend on trying again.
_SHORTEST_REST, _LONGEST_REST = 3, 32  # Rounds.


class Priced(Protocol):
    """A proposer that returns well-formed drafts."""

    shaped: bool  # It heeds `prices`, and can do without observing a pass.

    def propose(
        self, history: Sequence[int], limit: int, prices: Prices | None = None
    ) -> Draft: ...


@dataclass(slots=True)
class _Switched:
    """A hook that can be off. A method would make a cycle, which keeps a model's cache alive."""

    hook: Callable[..., None] | None = None
    on: bool = True

    def __call__(self, *arguments: object) -> None:
        if self.on and self.hook:
            self.hook(*arguments)


class AdaptiveWidth(Bidder):
    """Wraps one request's proposer. `call_ms` is the time of one forward of its model, if any.

    A draft is judged against the tokens that came after it, whether or not it was verified.
    That is how the width comes back from zero.
    """

    def __init__(self, proposer: Priced, curves: Curves, call_ms: float) -> None:
        self._proposer, self._call_ms = proposer, call_ms
        self.curves, self.pace = curves, Pace()
        self._doubt = _BENEFIT_OF_DOUBT if proposer.shaped else 0.0
        self._hits, self._forecast = (0.0, 0.0) if self._doubt else (_PRIOR_HITS, _PRIOR_FORECAST)
        self._trust = 1.0
        self._draft, self._drafted_at, self._asked = Draft(), 0, 0
        self._wanted: int | None = None
        self._savings, self._rest = _FIRST_SAVINGS, 0
        self._observer = _Switched()
        self._market: Market
        self._draft_ms = self._observe_ms = 0.0
        pass_hooks(self, [proposer])
        if proposer.shaped and observes(proposer):
            self.observe = self._observer = _Switched(proposer.observe)

    def sits_out(self) -> bool:
        if not self._rest:
            return False
        self._rest, self._observer.on = self._rest - 1, False
        return True

    def offer(self, history: Sequence[int], limit: int, market: Market) -> Draft:
        is_first = not self._drafted_at
        self._judge(history[self._drafted_at :])
        self._drafted_at, self._market = len(history), market
        self._draft = Draft()
        prices, shaped = self._priced_round(market), self._proposer.shaped
        self._asked = limit if shaped else min(limit, self._wanted or limit)
        if self._call_ms and not shaped:
            self._asked = min(self._asked, self._longest_chain(limit, prices))
        row_ms = market.curve.least_row_ms(market.rows_before(self), market.load.most_rows)
        # A user's `observe` is always called, and may rely on an earlier `propose`.
        if row_ms < _DRAFTING_BAR * market.token_ms or (is_first and not shaped):
            self._draft = self._proposer.propose(history, self._asked, prices).first(self._asked)
        tokens = len(self._draft.tokens)
        self._draft_ms = _scale(market) * (_BID_MS + _TOKEN_MS * tokens)
        self._draft_ms += self._call_ms * (prices.calls if shaped else tokens)
        return self._draft

    def gains(self, draft: Draft) -> list[float]:
        if draft.q is not None:
            # Sampled tokens must not decide their own fate, not even by where the draft ends.
            draft = Draft([0] * self._asked)
        reach, trust = [1.0], self._trust
        for parent, confidence in zip(draft.links, _confidences(draft), strict=True):
            reach.append(reach[parent + 1] * min(1.0, trust * confidence))
        observing = self._market.tokens_per_ms * self._observe_ms
        return [chance - observing for chance in reach[1:]]

    def granted(self, gains: Sequence[float], row_ms: float) -> None:
        market, pace, width = self._market, self.pace, len(gains)
        gain, spent_ms = sum(gains), self._draft_ms + self._observe_ms
        pace.tokens += (1 - _MEMORY) * (1 + gain - pace.tokens)
        pace.draft_rows += (1 - _MEMORY) * (width - pace.draft_rows)
        pace.draft_ms += (1 - _MEMORY) * (spent_ms - pace.draft_ms)
        if offered := len(self._draft.tokens):
            # Drafting has a cost too, so ask for little more than was last worth verifying.
            self._wanted = None if width >= offered else width + 2
        profit = gain - market.tokens_per_ms * (width * row_ms + spent_ms)
        self._savings = min(self._savings + profit, _MOST_SAVINGS)
        least = -_OVERDRAFT_CALLS * market.tokens_per_ms * self._call_ms
        if self._savings < least:
            rounds = math.ceil(spent_ms / (_TRIAL_SHARE * market.token_ms))
            self._savings, self._rest = least, min(max(rounds, _SHORTEST_REST), _LONGEST_REST)

    def _priced_round(self, market: Market) -> Prices:
        """Settles whether the pass is observed. The prices are in the drafter's own confidence."""
        curve, before, most = market.curve, market.rows_before(self), market.load.most_rows
        self._observer.on = market.tokens_per_ms * curve.mean_row_ms(before, most) < _OBSERVING_BAR
        watches = hasattr(self, "observe") and (self._observer.on or not self._proposer.shaped)
        self._observe_ms = _scale(market) * _OBSERVE_MS * watches
        own_ms = _scale(market) * _TOKEN_MS + self._observe_ms
        per_ms = market.tokens_per_ms / self._trust
        return Prices(
            row=lambda taken: per_ms * (curve.least_row_ms(before + taken, most) + own_ms),
            call=per_ms * self._call_ms,
        )

    def _longest_chain(self, limit: int, prices: Prices) -> int:
        """Tokens that repay a forward and a row each; at least one, to be judged."""
        chance = min(self._trust, 1.0)
        pays = (
            n for n in range(limit, 1, -1) if chance ** (n - 1) > prices.call + prices.row(n - 1)
        )
        return next(pays, 1)

    def _judge(self, actual: Sequence[int]) -> None:
        """Score the last draft's tokens whose parent came true."""
        depths, hits, forecast = {-1: 0}, 0, 0.0
        nodes = zip(self._draft.tokens, self._draft.links, _confidences(self._draft), strict=True)
        for node, (token, parent, confidence) in enumerate(nodes):
            if (depth := depths.get(parent, len(actual))) < len(actual):
                forecast += confidence
                if token == actual[depth]:
                    depths[node], hits = depth + 1, hits + 1
        if forecast > 0:
            memory = _LONG_MEMORY if self._proposer.shaped else _MEMORY
            self._hits = self._hits * memory + hits
            self._forecast = self._forecast * memory + forecast
        # Without confidences, this is the running acceptance rate. With them, it corrects them.
        self._trust = max((self._hits + self._doubt) / (self._forecast + self._doubt), 1e-6)


def _scale(market: Market) -> float:
    return min(market.curve.step_ms / _SHORTEST_STEP_MS, 1.0)


def _confidences(draft: Draft) -> Sequence[float]:
    if draft.confidences is None or draft.q is not None:
        return [1.0] * len(draft.tokens)
    return draft.confidences
