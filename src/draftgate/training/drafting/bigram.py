"""The floor for a learned drafter: the token that most often followed the last one."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from draftgate.training.drafting.shards import read_shard


class Bigram:
    """Counted over the shards' outputs. After an unseen token it drafts the commonest of all."""

    name = "bigram"

    def __init__(self, shards: Sequence[Path]) -> None:
        pairs, singles = Counter[tuple[int, int]](), Counter[int]()
        for path in shards:
            for stream in read_shard(path).streams:
                tokens = stream.tokens[stream.prompt_length - 1 :].tolist()
                pairs.update(pairwise(tokens))
                singles.update(tokens[1:])
        self._next = dict(pair for pair, _ in reversed(pairs.most_common()))
        self._commonest = max(singles, key=singles.__getitem__, default=0)

    def propose(self, history: Sequence[int], limit: int) -> list[int]:
        tokens = [history[-1]]
        for _ in range(limit):
            tokens.append(self._next.get(tokens[-1], self._commonest))
        return tokens[1:]
