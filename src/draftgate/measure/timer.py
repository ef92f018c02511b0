"""The one paired timer: every backend answers the same query, in counterbalanced order."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from draftgate.backends.protocol import Backend, Query
from draftgate.decoding.trace import Result
from draftgate.host.memory import restart_peak, stretch_peak_bytes

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Call:
    place: int  # In the order of its turn.
    result: Result
    peak_memory_bytes: int


def counterbalanced(arms: Sequence[T], turn: int) -> list[T]:
    """Over `len(arms)` turns each arm takes each place; the next as many run backwards."""
    lap, shift = divmod(turn, len(arms))
    order = [*arms[shift:], *arms[:shift]]
    return order[::-1] if lap % 2 else order


def time_block(
    names: Sequence[str], backend_of: Callable[[str], Backend], queries: Sequence[Query], turn: int
) -> dict[str, list[Call]]:
    """One backend answers all the queries before the next is asked for."""
    calls: dict[str, list[Call]] = {}
    for place, name in enumerate(counterbalanced(names, turn)):
        backend, calls[name] = backend_of(name), []
        for query in queries:
            restart_peak()
            result = backend.answer(query)
            calls[name].append(Call(place, result, stretch_peak_bytes()))
    return calls


def time_turn(backends: Mapping[str, Backend], query: Query, turn: int) -> dict[str, Call]:
    block = time_block([*backends], backends.__getitem__, [query], turn)
    return {name: call for name, (call,) in block.items()}
