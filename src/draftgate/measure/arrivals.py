"""A serving schedule: what each request asks for, and when it arrives.

A seed gives the same requests under every kind of arrival and at every load.
"""

import bisect
import itertools
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from draftgate.backends.protocol import Query, Sampling

_LONGEST_WINDOW_MS = 60e3  # A log's arrivals are replayed in real time.


@dataclass(frozen=True, slots=True)
class Mix:
    """Prompts and output lengths are each dealt in shuffled rounds, so all get an even share."""

    prompts: Mapping[str, Sequence[int]]
    output_tokens: Sequence[int]
    cancel_share: float = 0.0  # These clients hang up somewhere inside their output.
    own: Mapping[str, Query] = field(default_factory=dict)  # For its sampling and stop strings.
    budgets: Mapping[str, int] = field(default_factory=dict)  # In place of a dealt length.
    turns: Mapping[str, tuple[str, int]] = field(default_factory=dict)  # Conversation and depth.


@dataclass(frozen=True, slots=True)
class Arrival:
    prompt_id: str
    prompt: Sequence[int]
    max_new_tokens: int
    cancel_after: int | None  # Tokens.
    arrival_ms: float | None  # None: when a client's last request ends, as in a closed loop.
    seed: int = 0
    own: Query | None = None
    after: int | None = None  # An earlier turn. It arrives no sooner than that one has ended.

    def query(self, sampling: Sampling) -> Query:
        """With a sampling of its own, it takes only the lenience from the one given."""
        if self.own and self.own.request:
            return replace(self.own, seed=self.seed)
        if self.own:
            lenience = sampling.lenience if self.own.sampling.temperature else 0.0
            sampling = replace(self.own.sampling, lenience=lenience)
        stop = self.own.stop if self.own else ()
        return Query(self.prompt, self.max_new_tokens, sampling, self.seed, stop)


def closed_loop(mix: Mix, count: int, clients: int, seed: int) -> list[Arrival]:
    """Each client sends the next request as soon as its last one has ended."""
    return _arrivals(mix, [0.0 if index < clients else None for index in range(count)], seed)


def poisson(mix: Mix, count: int, rate_per_s: float, seed: int) -> list[Arrival]:
    """The first arrives at 0. Another rate stretches the same pattern.

    The process is conditioned on its mean rate, which a short schedule would otherwise miss widely.
    """
    draws = random.Random(f"{seed} arrivals")
    gaps = [draws.expovariate(1) for _ in range(count - 1)]
    span_ms, total = 1e3 * len(gaps) / rate_per_s, sum(gaps)
    gaps_ms = [span_ms * gap / total for gap in gaps]
    return _arrivals(mix, list(itertools.accumulate(gaps_ms, initial=0.0)), seed)


def timestamps(mix: Mix, times_ms: Sequence[float], seed: int) -> list[Arrival]:
    """One request for each time, the earliest at 0."""
    ordered = sorted(times_ms)
    return _arrivals(mix, [time_ms - ordered[0] for time_ms in ordered], seed)


def busiest(times_ms: Sequence[float], most: int) -> Sequence[float]:
    """Of sorted times, up to `most` that follow each other most closely, within a minute."""

    def window(start: int) -> Sequence[float]:
        end = bisect.bisect_right(times_ms, times_ms[start] + _LONGEST_WINDOW_MS)
        return times_ms[start : min(end, start + most)]

    windows = map(window, range(len(times_ms)))
    return max(windows, key=lambda one: (len(one), one[0] - one[-1]), default=[])


def _arrivals(mix: Mix, arrivals_ms: Sequence[float | None], seed: int) -> list[Arrival]:
    count, draws = len(arrivals_ms), random.Random(f"{seed} requests")
    ids = list(mix.prompts)
    names = [ids[index] for index in _dealt(len(ids), count, draws)]
    earlier = _put_in_turn(names, mix.turns)
    if None in arrivals_ms or not any(arrivals_ms):  # A closed loop keeps all its clients busy.
        earlier = {}
    lengths = [mix.output_tokens[index] for index in _dealt(len(mix.output_tokens), count, draws)]
    lengths = [mix.budgets.get(name, dealt) for name, dealt in zip(names, lengths, strict=True)]
    leaving = draws.sample(range(count), round(mix.cancel_share * count))
    cancels = {index: draws.randrange(1, lengths[index]) for index in leaving if lengths[index] > 1}
    return [
        Arrival(
            name,
            mix.prompts[name],
            length,
            cancels.get(index),
            at_ms,
            draws.getrandbits(63),
            mix.own.get(name),
            earlier.get(index),
        )
        for index, (name, length, at_ms) in enumerate(zip(names, lengths, arrivals_ms, strict=True))
    ]


def _put_in_turn(names: list[str], turns: Mapping[str, tuple[str, int]]) -> dict[int, int]:
    """Sorts each conversation among its places. Gives the place that each later turn follows."""
    places, earlier = defaultdict[str, list[int]](list), dict[int, int]()
    for at, name in enumerate(names):
        if name in turns:
            places[turns[name][0]].append(at)
    for own in places.values():
        for at, name in zip(
            own, sorted((names[at] for at in own), key=turns.__getitem__), strict=True
        ):
            names[at] = name
        earlier |= {b: a for a, b in itertools.pairwise(own) if turns[names[a]] < turns[names[b]]}
    return earlier


def _dealt(size: int, count: int, draws: random.Random) -> list[int]:
    rounds = (draws.sample(range(size), size) for _ in range(-(-count // size)))
    return list(itertools.chain.from_iterable(rounds))[:count]
