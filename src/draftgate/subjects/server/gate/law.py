"""With sampling on: are an arm's draws from a fixed prefix distributed as the ordinary server's?"""

import hashlib
import math
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from scipy.stats import fisher_exact, norm

from draftgate.backends.protocol import Query, Sampling
from draftgate.backends.servers.server import RequestOptions, Server
from draftgate.subjects.engine.stochastic.binomial import POWER

_DRAW_TOKENS = 8  # The first comes from the prefill. Only later ones can have been drafted.
_EVENTS = 12  # For each prefix.


@dataclass(frozen=True, slots=True)
class Draw:
    prefix: int
    units: list[int]  # Tokens; or checksums of words, where a server shows only text.
    drafted: int | None


@dataclass(frozen=True, slots=True)
class Event:
    """How often a draw began with one sequence."""

    arm: str
    prefix: int
    depth: int
    draws: int  # On each server.
    ordinary: int
    count: int
    drafted: int | None  # In all the arm's draws from this prefix.

    @property
    def p_value(self) -> float:
        table = [[hits, self.draws - hits] for hits in (self.ordinary, self.count)]
        return float(fisher_exact(table).pvalue)


def draws_of(
    server: Server, prefixes: Sequence[list[int]], sampling: Sampling, count: int, seed: int
) -> Iterator[Draw]:
    """Each is a request of its own, with a seed that no other request of any server has."""
    for at, prefix in enumerate(prefixes):
        for index in range(count):
            own = hashlib.sha256(repr((seed, server.connection.name, at, index)).encode()).digest()
            query = Query(prefix, _DRAW_TOKENS, sampling, int.from_bytes(own[:7]))
            seen = server.counted(query, RequestOptions(cached=True)).seen
            words = [zlib.crc32(word.encode(errors="replace")) for word in seen.text.split()]
            yield Draw(at, seen.tokens if server.SHOWS_IDS else words, seen.drafted)


def events(arm: str, ordinary: Sequence[Draw], own: Sequence[Draw]) -> Iterator[Event]:
    """The beginnings that come nearest to half of all draws, where a test is most telling.

    They are chosen by both servers' counts together, on which Fisher's test is conditional.
    """
    for prefix in sorted({draw.prefix for draw in own}):
        sides = [[draw for draw in side if draw.prefix == prefix] for side in (ordinary, own)]
        theirs, ours = (
            Counter(
                tuple(one.units[:depth]) for one in side for depth in range(1, len(one.units) + 1)
            )
            for side in sides
        )
        both, draws = theirs + ours, len(sides[1])
        counted = [draw.drafted for draw in sides[1] if draw.drafted is not None]
        for start in sorted(both, key=lambda one: (abs(both[one] - draws), -len(one), one))[
            :_EVENTS
        ]:
            drafted = sum(counted) if counted else None
            yield Event(arm, prefix, len(start), draws, theirs[start], ours[start], drafted)


def detectable_gap(draws: int, level: float) -> float:
    """A difference in one event's probability that is caught with `POWER`, wherever it lies."""
    spread = math.sqrt(0.5 / draws)  # Of a difference of two shares, at its widest.
    return min(1.0, float((norm.isf(level / 2) + norm.ppf(POWER)) * spread + 1 / draws))
