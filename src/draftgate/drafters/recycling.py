"""Token recycling: propose what the target ranked highly when it last saw the same tokens."""

from collections.abc import Sequence

import numpy as np
import torch

from draftgate.drafters.shapes import ShapedDrafter
from draftgate.drafters.source import Candidates, Path, from_odds, last_tokens
from draftgate.drafters.topk import top_k
from draftgate.targets.protocol import Block

_K = 8
_ODDS = (0.05, 0.6, 0.8)


class TokenRecycling(ShapedDrafter):
    """Learns from every row of each verify pass, the rejected ones too, for one request."""

    name = "recycling"

    def __init__(self, shape: str = "tree") -> None:
        super().__init__(shape)

    def source(self, prompt: Sequence[int]) -> "_Rankings":
        return _Rankings()


class _Rankings:
    wave = 1

    def __init__(self) -> None:
        self._history: Path = ()
        self._seen: dict[Path, tuple[list[int], list[float]]] = {}

    def advance(self, history: Sequence[int]) -> None:
        self._history = tuple(history[-len(_ODDS) :])

    def observe(self, block: Block, logits: torch.Tensor, rows: Sequence[int]) -> None:
        values, ids = top_k(logits, _K)
        shares = np.exp(values - values[:, :1])
        shares /= shares.sum(axis=1, keepdims=True)
        rankings = list(zip(ids.tolist(), shares.tolist(), strict=True))
        contexts = [(*self._history[:-1], block.tokens[0])]
        for token, parent in zip(block.tokens[1:], block.parents[1:], strict=True):
            contexts.append((*contexts[parent][-2:], token))
        for row in [*range(len(contexts) - 1, -1, -1), *rows]:
            for key in ((), contexts[row][-1:], contexts[row][-2:]):
                self._seen[key] = rankings[row]

    def expand(self, paths: Sequence[Path]) -> list[Candidates]:
        return [self._candidates(last_tokens(self._history, path, 2)) for path in paths]

    def _candidates(self, context: Path) -> Candidates:
        odds: dict[int, float] = {}
        for key, weight in zip(((), context[-1:], context), _ODDS, strict=True):
            for token, share in zip(*self._seen.get(key, ((), ())), strict=True):
                odds[token] = odds.get(token, 0.0) + weight * share
        return from_odds(odds)
