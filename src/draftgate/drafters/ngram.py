"""N-grams: propose what followed the last few tokens in earlier responses of the target."""

import operator
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from draftgate.drafters.shapes import ShapedDrafter
from draftgate.drafters.source import Candidates, Path
from draftgate.errors import InputError

_CONTEXT = 3  # The most tokens that are looked back.
_KEPT = 5  # The commonest followers of each context.
# Each distinct follower of a context counts as this many votes for a shorter one (Witten-Bell).
# Chosen for tokens per pass inside `Auto`, with 30,000 tokens of SmolLM2-135M-Instruct counted.
_ESCAPE = 3.0

# For each context: the probability left to shorter ones, and its followers with theirs.
_Table = dict[Path, tuple[float, list[tuple[int, float]]]]


class NgramDrafter(ShapedDrafter):
    """Counts `responses`, sequences of token ids, once. No request changes the counts."""

    name = "ngram"

    def __init__(self, responses: Iterable[Sequence[int]], shape: str = "tree") -> None:
        super().__init__(shape)
        self._table = _table(_token_lists(responses))

    def source(self, prompt: Sequence[int]) -> "_Lookups":
        return _Lookups(self._table)


def _token_lists(responses: Iterable[Sequence[int]]) -> list[Path]:
    try:
        found = [tuple(map(operator.index, response)) for response in responses]
    except TypeError as error:
        raise InputError("responses must be a list of lists of token ids, not texts") from error
    if any(min(response, default=0) < 0 for response in found):
        raise InputError("a response holds a negative token id; remove any padding or label masks")
    if not any(len(response) > 1 for response in found):
        raise InputError("n-grams need at least one response of two or more tokens")
    return found


def _table(responses: list[Path]) -> _Table:
    counts: dict[Path, Counter[int]] = defaultdict(Counter)
    for response in responses:
        for at, token in enumerate(response):
            for size in range(min(at, _CONTEXT) + 1):
                counts[response[at - size : at]][token] += 1
    table: _Table = {}
    for context, followers in counts.items():
        escape = _ESCAPE * len(followers)
        total = followers.total() + escape
        table[context] = escape / total, [(t, n / total) for t, n in followers.most_common(_KEPT)]
    return table


class _Lookups:
    wave = 1

    def __init__(self, table: _Table) -> None:
        self._table = table
        self._history: Path = ()

    def advance(self, history: Sequence[int]) -> None:
        self._history = tuple(history[-_CONTEXT:])

    def expand(self, paths: Sequence[Path]) -> list[Candidates]:
        return [self._candidates((self._history + path)[-_CONTEXT:]) for path in paths]

    def _candidates(self, context: Path) -> Candidates:
        found: Candidates = {}
        left = 1.0
        for start in range(len(context) + 1):
            if entry := self._table.get(context[start:]):
                for token, share in entry[1]:
                    found[token] = found.get(token, 0.0) + left * share
                left *= entry[0]
        return found
