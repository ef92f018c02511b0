"""The order in which a load's schedules get their prompts."""

import random
from collections import defaultdict
from collections.abc import Sequence

from draftgate.study.prompts import Encoded


def dealt(prompts: Sequence[Encoded], seed: int) -> list[Encoded]:
    """Any run of them has the strata in proportion. A document's prompts stay together."""
    strata = defaultdict[str, dict[str, list[Encoded]]](lambda: defaultdict(list))
    for prompt in prompts:
        strata[prompt.stratum][prompt.document].append(prompt)
    draws, placed = random.Random(seed), []
    for documents in strata.values():
        own, start = draws.sample([*documents.values()], len(documents)), draws.random()
        placed += [((at + start) / len(own), group) for at, group in enumerate(own)]
    return [prompt for _, group in sorted(placed, key=lambda pair: pair[0]) for prompt in group]


def _turns(deck: Sequence[Encoded]) -> dict[str, list[int]]:
    """Each conversation's depths, in order."""
    depths = defaultdict[str, set[int]](set)
    for prompt in deck:
        depths[prompt.document].add(prompt.depth)
    return {document: sorted(own) for document, own in depths.items()}


def apart(deck: Sequence[Encoded], count: int) -> list[Encoded]:
    """A turn of each conversation before a second of any, since a held turn thins the load."""
    turns = _turns(deck)
    return sorted(deck, key=lambda one: turns[one.document].index(one.depth))[:count]


def under_way(deck: list[Encoded], count: int) -> list[Encoded]:
    """The first conversations are joined at any turn, or a first schedule had only openings."""
    turns = _turns(deck)
    joined = {name: own[at % len(own)] for at, (name, own) in enumerate([*turns.items()][:count])}
    left = [prompt for prompt in deck if prompt.depth >= joined.get(prompt.document, 0)]
    return left if len(turns) >= count else deck
