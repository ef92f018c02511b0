"""Token recycling: propose what the target ranked highly when it last saw the same tokens."""

import math
from collections.abc import Sequence

import torch

from draftgate.drafters.shapes import ShapedDrafter
from draftgate.drafters.source import Candidates, Path, from_odds
from draftgate.drafters.topk import top_k
from draftgate.targets.protocol import Block

_K = 4  # Tokens of one ranking. More cost time and gain next to nothing.
_FAVOURITES = 6  # The request's highest-ranked tokens overall, offered after any token.
_REMEMBERED = 2  # The latest rankings that a key keeps.
# The odds that a ranking lends its tokens, for each of `_keys` and for the favourites, and what is
# left of them with each newer ranking. Fitted by likelihood beside suffix lookup, on greedy
# SmolLM2-135M-Instruct answers to 118 Spec-Bench questions.
_KEY_ODDS, _FAVOURITE_ODDS, _FADE = (4.5, 1.8, 0.27), 0.65, 0.6

_Key = tuple[int | None, int | None]
_Ranking = list[tuple[int, float]]  # A row's top tokens, with a softmax over them alone.


def _rankings(logits: torch.Tensor) -> list[_Ranking]:
    values, ids = top_k(logits, _K)
    found = []
    for tokens, scores in zip(ids.tolist(), values.tolist(), strict=True):
        weights = [math.exp(score - scores[0]) for score in scores]
        total = sum(weights)
        found.append([(t, w / total) for t, w in zip(tokens, weights, strict=True) if w > 0])
    return found


def _keys(before: int, last: int) -> tuple[_Key, ...]:
    """The third skips a token: the target often goes on as it would after a rejected guess."""
    return (before, last), (None, last), (before, None)


class TokenRecycling(ShapedDrafter):
    """Learns from every row of each verify pass, the rejected ones too, for one request."""

    name = "recycling"

    def source(self, prompt: Sequence[int]) -> "_Memory":
        return _Memory()


class _Memory:
    wave = 1
    rough_logits = True

    def __init__(self) -> None:
        self._history: Path = ()
        self._seen: dict[_Key, tuple[_Ranking, ...]] = {}  # The latest first.
        self._shares: dict[int, float] = {}  # Each token's, summed over all rows.
        self._rows = 0
        self._favourites: dict[int, float] = {}  # The odds of the tokens with the highest sums.

    def advance(self, history: Sequence[int]) -> None:
        self._history = (-1, *history[-2:])[-2:]  # -1 stands before the first token.

    def observe(self, block: Block, logits: torch.Tensor, rows: Sequence[int]) -> None:
        rankings = _rankings(logits)
        seen, sums = self._seen, self._shares
        # The least likely rows first and the committed ones last, so that those are the latest.
        for row in [*(row for row in reversed(range(len(rankings))) if row not in rows), *rows]:
            ranking = rankings[row]
            before = block.tokens[block.parents[row]] if row else self._history[0]
            for key in _keys(before, block.tokens[row]):
                seen[key] = (ranking, *seen.get(key, ())[: _REMEMBERED - 1])
            for token, share in ranking:
                sums[token] = sums.get(token, 0.0) + share
        self._rows += len(rankings)
        fresh = {token for ranking in rankings for token, _ in ranking}
        rivals = sorted(fresh.union(self._favourites), key=sums.__getitem__)
        self._favourites = {
            t: _FAVOURITE_ODDS * sums[t] / self._rows for t in rivals[-_FAVOURITES:]
        }

    def expand(self, paths: Sequence[Path]) -> list[Candidates]:
        return [self._candidates(*(self._history + path)[-2:]) for path in paths]

    def _candidates(self, before: int, last: int) -> Candidates:
        odds = self._favourites.copy()
        for key, weight in zip(_keys(before, last), _KEY_ODDS, strict=True):
            for ranking in self._seen.get(key, ()):
                for token, share in ranking:
                    odds[token] = odds.get(token, 0.0) + weight * share
                weight *= _FADE
        return from_odds(odds)
