"""The lookup rules of llama-server and vLLM as drafters, so that their drafts can be replayed.

Each serves one request at a time, and some remember earlier ones, as their servers do. A history
is held as a string with one letter for each token, since strings are searched fast.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Self

_CHUNK = 32  # ngram-mod learns from an output after so many tokens.
_POOR_SHARE, _POOR_DRAFTS = 0.25, 5  # It forgets everything after so many such drafts in a row.
_CONTINUATIONS = 4  # That ngram-map-k4v counts for a key.


class Lookup:
    def __init__(self, match: int, length: int) -> None:
        self._match, self._length = match, length
        self._text, self._drafted = "", 0

    def start(self, prompt: Sequence[int]) -> Self:
        self._text, self._drafted = "".join(map(chr, prompt)), 0
        return self

    def propose(self, history: Sequence[int], limit: int) -> list[int]:
        fresh = history[len(self._text) :]
        self._text += "".join(map(chr, fresh))
        if self._drafted:
            self._learn(accepted=len(fresh) - 1)
        self._drafted = len(draft := self._draft())
        return [*map(ord, draft[:limit])]

    def _draft(self) -> str:
        raise NotImplementedError

    def _learn(self, accepted: int) -> None:
        """Of its last draft."""


class LatestMatch(Lookup):
    """ngram-simple. It gives no draft that is shorter than its match."""

    def _draft(self) -> str:
        text, size = self._text, self._match
        at = text.rfind(text[-size:], 1, -2)
        draft = text[at + size : -1][: self._length] if at > 0 else ""
        return draft if len(draft) >= size and len(text) > size + self._length + 2 else ""


class LongestMatch(Lookup):
    """vLLM's ngram: the earliest place of the longest match."""

    def __init__(self, match: int, longest: int, length: int) -> None:
        super().__init__(match, length)
        self._longest = longest

    def _draft(self) -> str:
        text, draft = self._text, ""
        for size in range(self._match, self._longest + 1):
            if (at := text.find(text[-size:], 0, -1)) < 0:
                break
            draft = text[at + size : at + size + self._length]
        return draft


class LastFollower(Lookup):
    """ngram-mod. One table for all requests has the token that last followed each n-gram."""

    def __init__(self, match: int, length: int) -> None:
        super().__init__(match, length)
        self._followers: dict[str, str] = {}
        self._indexed = self._poor = 0

    def start(self, prompt: Sequence[int]) -> Self:
        super().start(prompt)
        self._indexed = 0
        self._index(len(prompt))
        return self

    def _index(self, end: int) -> None:
        text, size = self._text, self._match
        places = range(self._indexed, end - size)
        self._followers |= {text[at : at + size]: text[at + size] for at in places}
        self._indexed = max(0, end - size)

    def _draft(self) -> str:
        if self._indexed + _CHUNK < len(self._text) - 1:
            self._index(len(self._text) - 1)
        chain = self._text[-self._match :]
        for _ in range(self._length):
            if not (follower := self._followers.get(chain[-self._match :])):
                break
            chain += follower
        return chain[self._match :]

    def _learn(self, accepted: int) -> None:
        self._poor = self._poor + 1 if accepted < _POOR_SHARE * self._drafted else 0
        if self._poor == _POOR_DRAFTS:
            self._followers, self._indexed, self._poor = {}, 0, 0


class KeptMatch(Lookup):
    """ngram-map-k. An n-gram drafts no more than was last accepted after it.

    With `votes` it is ngram-map-k4v, which also wants one continuation to be much the commonest.
    A slot indexes only what lies beyond its last request, and so misses much of a new prompt.
    """

    def __init__(self, match: int, length: int, *, votes: bool = False) -> None:
        super().__init__(match, length)
        self._votes, self._key, self._indexed, self._begun = votes, "", 0, 0
        self._places: dict[str, int] = {}
        self._lengths: dict[str, int] = {}

    def start(self, prompt: Sequence[int]) -> Self:
        if len(prompt) < len(self._text) - 1:
            kept = self._begun
            if kept > len(prompt):
                kept = max(0, len(prompt) - self._match - self._length)
            self._places = {key: at for key, at in self._places.items() if at < kept}
            self._lengths = {key: one for key, one in self._lengths.items() if key in self._places}
            self._indexed = max(0, kept - 1)
        self._begun = len(prompt)
        return super().start(prompt)

    def _draft(self) -> str:
        text, size, length = self._text, self._match, self._length
        last = len(text) - size - length - 2
        for at in range(last, self._indexed, -1):
            if not self._begun - size - length <= at <= self._begun:
                self._places.setdefault(text[at : at + size], at)
        self._indexed, self._key = max(self._indexed, last), text[-size:]
        at = self._places.get(self._key, len(text))
        if at > last or not text.startswith(self._key, at):
            return ""
        if self._votes:
            counts = [*Counter(self._continuations(at)).values()][:_CONTINUATIONS]
            if 3 * max(counts) < 2 * sum(counts):
                return ""
        return text[at + size : at + size + self._lengths.get(self._key, length)]

    def _continuations(self, until: int) -> Iterator[str]:
        at = -1
        while 0 <= (at := self._text.find(self._key, at + 1)) <= until:
            yield self._text[at + self._match : at + self._match + self._length]

    def _learn(self, accepted: int) -> None:
        self._lengths[self._key] = accepted
