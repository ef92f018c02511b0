"""Spend the rows of a verify pass on a source's candidates: as a chain, leaf fill or a tree.

In every shape a token whose confidence is below tau is drafted, and nothing is drafted after it.
"""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from draftgate.decoding.draft import Draft
from draftgate.drafters.source import Candidates, Path, Source, free_part, pass_hooks
from draftgate.errors import ConfigError

_LEAVES = 2  # Leaf fill offers the second and third candidates of each step.
_CHEAP_ROWS = 4  # So few draft rows add next to nothing to a pass, so no floor applies to them.
_NEXT_CHANCE = 0.55  # What a model's best candidate is taken to have, until it is asked.
_MOST_GUESSED, _LEAST_GUESS = 6, 0.15


@dataclass(slots=True)
class Prices:
    """One round's, in tokens. By default nothing costs anything."""

    row: Callable[[int], float] = lambda taken: 0.0  # Of the next row, after so many draft rows.
    call: float = 0.0  # Of one call of a source that runs a model.
    calls: int = 0  # Those that were paid for.


class _Node(NamedTuple):
    rank: float  # Minus the probability of the whole path, so that the likeliest sorts first.
    path: Path
    confidence: float


_ROOT = _Node(-1.0, (), 1.0)


def _children(node: _Node, candidates: Candidates, most: int) -> list[_Node]:
    best = sorted(candidates, key=candidates.__getitem__, reverse=True)[:most]
    return [_Node(node.rank * candidates[t], (*node.path, t), candidates[t]) for t in best]


def _walk(
    source: Source, length: int, tau: float, prices: Prices, leaves: int
) -> tuple[list[_Node], list[_Node]]:
    """The best candidate of each step, and the runners-up that were passed on the way."""
    spine, passed, node = list[_Node](), list[_Node](), _ROOT
    while len(spine) < length and node.confidence >= tau:
        bar = prices.row(len(spine))
        if spine and -node.rank < bar:
            break
        if prices.call and -node.rank * _NEXT_CHANCE - bar < prices.call:
            source, prices = free_part(source), Prices(prices.row)
        prices.calls += 1
        children = _children(node, source.expand([node.path])[0], 1 + leaves)
        if not children:
            break
        node = children[0]
        spine.append(node)
        passed += children[1:]
    return spine, passed


def _chain(source: Source, limit: int, tau: float, prices: Prices) -> list[_Node]:
    return _walk(source, limit, tau, prices, 0)[0]


def _leaf_fill(source: Source, limit: int, tau: float, prices: Prices) -> list[_Node]:
    """The chain, and in the rows that it leaves spare, the likeliest runners-up."""
    spine, passed = _walk(source, limit, tau, prices, _LEAVES)
    return sorted(spine + sorted(passed)[: limit - len(spine)])


def _tree(
    source: Source, limit: int, tau: float, prices: Prices, floor: float = 0.0
) -> list[_Node]:
    """The `limit` likeliest paths, or as many as repay their rows, but always the first.

    If calls are free, the source's wave changes the calls, and never the tree.
    """
    chosen, frontier, node = list[_Node](), list[_Node](), _ROOT
    expanded: dict[Path, Candidates] = {}
    while room := limit - len(chosen):
        bar = prices.row(len(chosen)) if chosen else 0.0
        if node.confidence >= tau and -node.rank >= bar:
            if node.path not in expanded:
                wave = [node]
                rivals = heapq.nsmallest(room, frontier) if source.wave > 1 or prices.call else []
                # Only these can still earn a row, with one left over for a child.
                wave += [
                    rival
                    for rival in rivals[: room - 1]
                    if -rival.rank >= max(floor, bar)
                    and rival.confidence >= tau
                    and rival.path not in expanded
                ][: source.wave - 1]
                if prices.call and not _repays(source, wave, rivals, len(chosen), room, prices):
                    source, prices, wave = free_part(source), Prices(prices.row), [node]
                prices.calls += 1
                paths = [one.path for one in wave]
                if getattr(source, "looks_ahead", False):
                    paths += _guessed(free_part(source), node.path, room - 1)
                expanded.update(zip(paths, source.expand(paths), strict=True))
            for child in _children(node, expanded[node.path], room):
                heapq.heappush(frontier, child)
        if not frontier:
            break
        if -frontier[0].rank < (max(bar, floor) if len(chosen) >= _CHEAP_ROWS else bar):
            break
        node = heapq.heappop(frontier)
        chosen.append(node)
    return chosen


def _guessed(free: Source, path: Path, most: int) -> list[Path]:
    """The free sources' likely chain. If the model agrees, its forward has scored these already."""
    chain, reach = list[Path](), 1.0
    while len(chain) < min(most, _MOST_GUESSED) and (candidates := free.expand([path])[0]):
        token = max(candidates, key=candidates.__getitem__)
        if (reach := reach * candidates[token]) < _LEAST_GUESS:
            break
        chain.append(path := (*path, token))
    return chain


def _repays(
    source: Source, wave: list[_Node], rivals: list[_Node], taken: int, room: int, prices: Prices
) -> bool:
    """Whether a wave should add a call's price in tokens. A child pays for a row, or takes one."""
    paying = [-one.rank for at, one in enumerate(rivals) if -one.rank >= prices.row(taken + at)]
    new_row = prices.row(taken + len(paying)) if len(paying) < room else 1.0
    least = min([new_row, *paying])
    worth = 0.0
    for node in wave:
        if (gain := -node.rank * _NEXT_CHANCE - least) > 0:
            if added := getattr(source, "added", None):
                gain = min(gain, -node.rank * added(node.path))
            if (worth := worth + gain) >= prices.call:
                return True
    return False


_SHAPES: dict[str, Callable[[Source, int, float, Prices], list[_Node]]] = {
    "chain": _chain,
    "leaf_fill": _leaf_fill,
    "tree": _tree,
}


class ShapedDrafter(ABC):
    """A drafter that is a source and a shape. `Auto` can merge it with others."""

    name: str
    floor = 0.0  # A tree leaves out the paths that are less likely than this.

    def __init__(self, shape: str = "tree") -> None:
        if not isinstance(shape, str) or shape not in _SHAPES:
            raise ConfigError(f"shape must be one of {', '.join(_SHAPES)}, not {shape!r}")
        self.shape = shape

    @abstractmethod
    def source(self, prompt: Sequence[int]) -> Source:
        """A new request's source. Leave costly work to its first `advance`."""

    def start(self, prompt: Sequence[int]) -> "ShapedProposer":
        origin = f"{self.name}/{self.shape}"
        return ShapedProposer(self.source(prompt), self.shape, origin, self.floor)


class ShapedProposer:
    def __init__(self, source: Source, shape: str, origin: str, floor: float = 0.0) -> None:
        self._source, self._origin = source, origin
        self._grow = partial(_tree, floor=floor) if shape == "tree" else _SHAPES[shape]
        pass_hooks(self, [source])

    def propose(self, history: Sequence[int], limit: int, tau: float = 0.0) -> Draft:
        return self.propose_at(history, limit, tau, Prices())

    def propose_at(self, history: Sequence[int], limit: int, tau: float, prices: Prices) -> Draft:
        """It stops where a row or a call would cost more than it is likely to gain."""
        self._source.advance(history)
        nodes = self._grow(self._source, limit, tau, prices)
        index = {node.path: at for at, node in enumerate(nodes)}
        return Draft(
            tokens=[node.path[-1] for node in nodes],
            parents=[index.get(node.path[:-1], -1) for node in nodes],
            confidences=[node.confidence for node in nodes],
            origin=self._origin,
        )
