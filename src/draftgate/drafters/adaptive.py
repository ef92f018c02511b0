"""The adaptive width: verify as many draft tokens as give the most tokens for each millisecond.

It reads the frozen cost table and the request's own tokens, and never the clock.
"""

from collections.abc import Sequence
from typing import Protocol, cast

from draftgate.decoding.draft import (
    Draft,
    Proposer,
)
from draftgate.drafters.source import pass_hooks

_MEMORY = 0.9  # What a round's evidence still weighs one judged round later.
_PRIOR_HITS, _PRIOR_FORECAST = 1.5, 2.0  # Hopeful enough to try, and soon outweighed.
_PATIENCE = 4  # After so many wasted drafts in a row, it drafts only once in so many rounds.
_CONTEXT_STEP = 64  # The cost table is read once for each stretch of so many tokens.


class Costs(Protocol):
    def verify_ms(self, rows: int, context: int, batch: int = 1) -> float: ...


class AdaptiveWidth:
    """Wraps one request's proposer, which returns well-formed drafts.

    A draft is judged against the tokens that came after it, whether or not it was verified.
    That is how the width comes back from zero.
    """

    def __init__(self, proposer: Proposer, costs: Costs) -> None:
        self._proposer, self._costs = proposer, costs
        self._pass_ms: dict[tuple[int, int], float] = {}
        self._hits, self._forecast = _PRIOR_HITS, _PRIOR_FORECAST
        self._draft, self._drafted_at = Draft(), 0
        self._wanted: int | None = None
        self._wasted = 0
        pass_hooks(self, [proposer])

    def propose(self, history: Sequence[int], limit: int) -> Draft:
        if self._judge(history[self._drafted_at :]):
            self._wasted = 0
        self._drafted_at = len(history)
        if self._wasted > _PATIENCE and self._wasted % _PATIENCE:
            self._draft, self._wasted = Draft(origin=self._draft.origin), self._wasted + 1
            return self._draft
        asked = min(limit, self._wanted or limit)
        self._draft = draft = cast(Draft, self._proposer.propose(history, asked))
        offered = min(asked, len(draft.tokens))
        # Sampled tokens must not decide their own fate, so their width is that of a blank chain.
        judged = draft if draft.q is None else Draft([0] * asked)
        width = min(offered, self._best_width(judged, asked, len(history)))
        if offered:
            # Drafting has a cost too, so ask for little more than was last worth verifying.
            self._wanted = limit if width == offered else width + 2
            self._wasted = 0 if width else self._wasted + 1
        return draft if width == len(draft.tokens) else draft.select(range(width))

    def _judge(self, actual: Sequence[int]) -> int:
        """Score the last draft's tokens whose parent came true. Returns how many were right."""
        depths, hits, forecast = {-1: 0}, 0, 0.0
        nodes = zip(self._draft.tokens, self._draft.links, _confidences(self._draft), strict=True)
        for node, (token, parent, confidence) in enumerate(nodes):
            if (depth := depths.get(parent, len(actual))) < len(actual):
                forecast += confidence
                if token == actual[depth]:
                    depths[node], hits = depth + 1, hits + 1
        if forecast > 0:
            self._hits = self._hits * _MEMORY + hits
            self._forecast = self._forecast * _MEMORY + forecast
        return hits

    def _best_width(self, draft: Draft, most: int, context: int) -> int:
        # Without confidences, this is the running acceptance rate. With them, it corrects them.
        trust = self._hits / self._forecast
        links, confidences = draft.links, _confidences(draft)
        reach, tokens, rates = {-1: 1.0}, 1.0, [1 / self._verify_ms(1, context)]
        for node in range(min(most, len(draft.tokens))):
            reach[node] = reach[links[node]] * min(1.0, trust * confidences[node])
            tokens += reach[node]
            rates.append(tokens / self._verify_ms(node + 2, context))
        return rates.index(max(rates))

    def _verify_ms(self, rows: int, context: int) -> float:
        key = rows, context - context % _CONTEXT_STEP + _CONTEXT_STEP // 2
        if key not in self._pass_ms:
            self._pass_ms[key] = self._costs.verify_ms(*key)
        return self._pass_ms[key]


def _confidences(draft: Draft) -> Sequence[float]:
    if draft.confidences is None or draft.q is not None:
        return [1.0] * len(draft.tokens)
    return draft.confidences
