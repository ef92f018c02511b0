"""Prompt lookup: propose what followed the last few tokens when they last occurred."""

from collections.abc import Sequence

from draftgate.errors import ConfigError


class PromptLookup:
    """Matches the longest of the last `min_ngram` to `max_ngram` tokens, in prompt and output."""

    name = "lookup"

    def __init__(self, max_ngram: int = 3, min_ngram: int = 1) -> None:
        if (
            type(max_ngram) is not int
            or type(min_ngram) is not int
            or not 1 <= min_ngram <= max_ngram
        ):
            raise ConfigError(
                f"PromptLookup needs 1 <= min_ngram <= max_ngram, not {min_ngram!r}, {max_ngram!r}"
            )
        self._sizes = range(max_ngram, min_ngram - 1, -1)

    def start(self, prompt: Sequence[int]) -> "_Index":
        return _Index(self._sizes)


class _Index:
    """Where each n-gram was last followed by a token. Each token is indexed once."""

    def __init__(self, sizes: range) -> None:
        self._sizes = sizes
        self._follower: dict[tuple[int, ...], int] = {}
        self._indexed = 0

    def propose(self, history: Sequence[int], limit: int) -> list[int]:
        end = len(history)
        for at in range(self._indexed, end):
            for size in self._sizes:
                if size <= at:
                    self._follower[tuple(history[at - size : at])] = at
        self._indexed = end
        for size in self._sizes:
            if (start := self._follower.get(tuple(history[-size:]))) is not None:
                # A match that runs into the end of the history repeats with that period.
                return [history[start + offset % (end - start)] for offset in range(limit)]
        return []
