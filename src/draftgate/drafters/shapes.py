"""Spend the rows of a verify pass on a source's candidates: as a chain, leaf fill or a tree.

In every shape a token whose confidence is below tau is drafted, and nothing is drafted after it.
"""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from draftgate.decoding.draft import Draft
from draftgate.drafters.source import Candidates, Path, Source, pass_hooks
from draftgate.errors import ConfigError

_LEAVES = 2  # Leaf fill offers the second and third candidates of each step.
_CHEAP_ROWS = 4  # So few draft rows add next to nothing to a pass, so no floor applies to them.


class _Node(NamedTuple):
    rank: float  # Minus the probability of the whole path, so that the likeliest sorts first.
    path: Path
    confidence: float


_ROOT = _Node(-1.0, (), 1.0)


def _children(node: _Node, candidates: Candidates, most: int) -> list[_Node]:
    best = sorted(candidates, key=candidates.__getitem__, reverse=True)[:most]
    return [_Node(node.rank * candidates[t], (*node.path, t), candidates[t]) for t in best]


def _walk(source: Source, length: int, tau: float, leaves: int) -> tuple[list[_Node], list[_Node]]:
    """The best candidate of each step, and the runners-up that were passed on the way."""
    spine, passed, node = list[_Node](), list[_Node](), _ROOT
    while len(spine) < length and node.confidence >= tau:
        children = _children(node, source.expand([node.path])[0], 1 + leaves)
        if not children:
            break
        node = children[0]
        spine.append(node)
        passed += children[1:]
    return spine, passed


def _chain(source: Source, limit: int, tau: float) -> list[_Node]:
    return _walk(source, limit, tau, 0)[0]


def _leaf_fill(source: Source, limit: int, tau: float) -> list[_Node]:
    """The chain, and in the rows that it leaves spare, the likeliest runners-up."""
    spine, passed = _walk(source, limit, tau, _LEAVES)
    return sorted(spine + sorted(passed)[: limit - len(spine)])


def _tree(source: Source, limit: int, tau: float, floor: float = 0.0) -> list[_Node]:
    """The `limit` likeliest paths. The source's wave changes the calls, and never the tree."""
    chosen, frontier, node = list[_Node](), list[_Node](), _ROOT
    expanded: dict[Path, Candidates] = {}
    while room := limit - len(chosen):
        if node.confidence >= tau:
            if node.path not in expanded:
                paths = [node.path]
                if source.wave > 1:
                    # Only these can still earn a row, with one left over for a child.
                    rivals = heapq.nsmallest(room - 1, frontier)
                    paths += [
                        rival.path
                        for rival in rivals
                        if -rival.rank >= floor
                        and rival.confidence >= tau
                        and rival.path not in expanded
                    ][: source.wave - 1]
                expanded.update(zip(paths, source.expand(paths), strict=True))
            for child in _children(node, expanded[node.path], room):
                heapq.heappush(frontier, child)
        if not frontier or (len(chosen) >= _CHEAP_ROWS and -frontier[0].rank < floor):
            break
        node = heapq.heappop(frontier)
        chosen.append(node)
    return chosen


_SHAPES: dict[str, Callable[[Source, int, float], list[_Node]]] = {
    "chain": _chain,
    "leaf_fill": _leaf_fill,
    "tree": _tree,
}


class ShapedDrafter(ABC):
    """A drafter that is a source and a shape. `Auto` can merge it with others."""

    name: str
    floor = 0.0  # A tree leaves out the paths that are less likely than this.

    def __init__(self, shape: str) -> None:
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
        self._source.advance(history)
        nodes = self._grow(self._source, limit, tau)
        index = {node.path: at for at, node in enumerate(nodes)}
        return Draft(
            tokens=[node.path[-1] for node in nodes],
            parents=[index.get(node.path[:-1], -1) for node in nodes],
            confidences=[node.confidence for node in nodes],
            origin=self._origin,
        )
