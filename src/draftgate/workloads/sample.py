"""A bounded sample of a stream of requests, in which each stands for so many of the whole.

A conversation's requests are drawn together, a few at a time, so that its later turns still find
its earlier ones in a cache. A rare kind of request is drawn more often, and weighs less.
"""

import sqlite3
import zlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from draftgate.workloads.source import MAX_HELD_BYTES

T = TypeVar("T")
MOST_REPEATS = 4  # Of one document, in a stratum, so many requests are used.
_LETTERS_EACH = 12_800  # Longer requests make a smaller sample.
_OF_A_KIND, _MOST_KINDS, _SHRINK = 256, 1024, 0.8
_COUNTERS = 1 << 20  # Conversations that share one only have their runs cut elsewhere.
_MARKS, _MOST_RECENT = 1 << 24, 1 << 17
_STRIDE = (5**0.5 - 1) / 2  # It spreads the runs of one conversation evenly.


@dataclass(slots=True)
class _Offer(Generic[T]):
    item: T
    chance: float
    kind: Hashable
    size: int
    answer: int


class Sample(Generic[T]):
    def __init__(self, most: int) -> None:
        self._most, self._most_letters = most, min(most * _LETTERS_EACH, MAX_HELD_BYTES)
        self._kept, self._letters, self._counts = list[_Offer[T]](), 0, Counter[Hashable]()
        self._rate, self._of_a_kind = 1.0, float(_OF_A_KIND)
        self._seen = array("I", bytes(4 * _COUNTERS))
        self._first = dict[Hashable, T]()  # It stands for its kind, if none is drawn.
        self._largest: _Offer[T] | None = None
        self._longest: _Offer[T] | None = None

    def offer(self, item: T, group: str, kind: Hashable, size: int, answer: int) -> None:
        """The largest of all, and the one with the longest `answer`, are kept besides."""
        code = zlib.crc32(group.encode(errors="replace")) * 0x9E3779B1 % 2**32
        earlier = self._seen[code % _COUNTERS]
        self._seen[code % _COUNTERS] = earlier + 1
        chance = (code / 2**32 + earlier // MOST_REPEATS * _STRIDE) % 1
        offer: _Offer[T] | None = _Offer(item, chance, kind, size, answer)
        if not self._largest or size > self._largest.size:
            offer, self._largest = self._largest, offer
        if offer and (not self._longest or offer.answer > self._longest.answer):
            offer, self._longest = self._longest, offer
        if offer:
            self._draw(offer)

    def weighted(self) -> Iterator[tuple[T, int]]:
        """The weights of a kind add up to its count."""
        kinds = defaultdict[Hashable, list[T]](list)
        for offer in filter(self._is_drawn, self._kept):
            kinds[offer.kind].append(offer.item)
        for kind, count in self._counts.items():
            kept = len(items := kinds[kind] or [self._first[kind]])
            for at, item in enumerate(items):
                yield item, (at + 1) * count // kept - at * count // kept
        yield from ((offer.item, 1) for offer in (self._largest, self._longest) if offer)

    def _draw(self, offer: _Offer[T]) -> None:
        if offer.kind not in self._counts and len(self._counts) >= _MOST_KINDS:
            offer.kind = None
        self._first.setdefault(offer.kind, offer.item)
        self._counts[offer.kind] += 1
        if not self._is_drawn(offer):
            return
        self._kept.append(offer)
        self._letters += offer.size
        while len(self._kept) > self._most or self._letters > self._most_letters:
            assured = sum(min(count, self._of_a_kind) for count in self._counts.values())
            if 2 * assured > len(self._kept):
                self._of_a_kind *= _SHRINK
            else:
                self._rate *= _SHRINK
            self._kept = list(filter(self._is_drawn, self._kept))
            self._letters = sum(offer.size for offer in self._kept)

    def _is_drawn(self, offer: _Offer[T]) -> bool:
        """Both bounds only ever fall, so what is let go would not be drawn in the end either."""
        return (
            offer.chance < self._rate or offer.chance * self._counts[offer.kind] < self._of_a_kind
        )


class SeenIds:
    """Hashes of ids. The older ones lie in a nameless file, which is seldom asked."""

    def __init__(self) -> None:
        self._recent, self._marks = dict[int, tuple[int, str]](), bytearray(_MARKS)
        self._stored = sqlite3.connect("")
        self._stored.execute("CREATE TABLE seen (id INTEGER PRIMARY KEY, content, place)")

    def earlier(self, key: int, content: int, place: str) -> tuple[int, str] | None:
        """The content and the place that came with this key before, if it did."""
        marks, at, bit = self._marks, key % _MARKS, 1 << (key >> 32) % 8
        if marks[at] & bit:
            query = "SELECT content, place FROM seen WHERE id = ?"
            if found := self._recent.get(key) or self._stored.execute(query, (key,)).fetchone():
                return found
        marks[at] |= bit
        self._recent[key] = (content, place)
        if len(self._recent) >= _MOST_RECENT:
            rows = ((key, *self._recent[key]) for key in sorted(self._recent))
            self._stored.executemany("INSERT INTO seen VALUES (?, ?, ?)", rows)
            self._recent.clear()
        return None

    def close(self) -> None:
        self._stored.close()
