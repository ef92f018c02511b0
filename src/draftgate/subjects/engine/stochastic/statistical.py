"""The statistical layer: independent requests from a fixed prefix, each giving one outcome."""

import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from draftgate.decoding.streams import Streams
from draftgate.subjects.engine.stochastic.case import Output, Scenario, count_branches
from draftgate.subjects.engine.stochastic.records import Branches, Cell
from draftgate.subjects.engine.stochastic.replayed import Replayed

_IMPOSSIBLE = "impossible"
_RANK_EDGES = (1, 2, 3, 4, 8, 32, 256)  # Tokens off the path are grouped by their rank.


@dataclass(frozen=True, slots=True)
class Experiment:
    """A case with its outcomes and their probabilities, fixed before any draw."""

    case: Scenario
    model: str
    probabilities: dict[str, float]
    outcome: Callable[[Output], str | None]  # None while the output has not settled it.

    def draw(self, draws: int, seed: int) -> tuple[list[Cell], Branches]:
        name, seeds = self.case.name, random.Random(f"{seed} {self.case.name}")
        results = [
            self.case.decode(
                Streams.seeded(seeds.getrandbits(64)),
                enough=lambda output: self.outcome(output) is not None,
            )
            for _ in range(draws)
        ]
        counts = Counter(self.outcome(tuple(one.tokens[1:])) or _IMPOSSIBLE for one in results)
        cells = [
            Cell(name, self.model, outcome, probability, counts[outcome])
            for outcome, probability in self.probabilities.items()
        ]
        return cells, count_branches("statistical", name, results)


def whole_outputs(case: Scenario) -> Experiment:
    """Every output of an enumerable model is an outcome."""
    law = case.outputs(case.law)
    names = {output: f"output {index}" for index, output in enumerate(law)}
    probabilities = {names[output]: share for output, share in law.items()} | {_IMPOSSIBLE: 0.0}
    return Experiment(case, "enumerable", probabilities, names.get)


def departures(replayed: Replayed) -> Experiment:
    """The outcome is where the output leaves the likeliest path, and for a token of what rank."""
    case, path = replayed.case, replayed.path
    probabilities, reach = {_IMPOSSIBLE: 0.0}, 1.0
    groups: list[tuple[np.ndarray, list[str]]] = []
    for position, likeliest in enumerate(path):
        law = case.law(path[:position])
        others = np.where(np.arange(len(law)) == likeliest, 0.0, law)
        ranks = 1 + np.argsort(np.argsort(-others, kind="stable"))
        group = np.where(others > 0, np.searchsorted(_RANK_EDGES, ranks, side="right"), 0)
        names = [_IMPOSSIBLE, *(f"position {position}, rank {edge}+" for edge in _RANK_EDGES)]
        for index, mass in enumerate(np.bincount(group, others)):
            if mass:
                probabilities[names[index]] = reach * float(mass)
        groups.append((group, names))
        reach *= float(law[likeliest])
    probabilities["whole path"] = reach

    def outcome(output: Output) -> str | None:
        for token, likeliest, (group, names) in zip(output, path, groups, strict=False):
            if token != likeliest:
                return names[group[token]]
        return "whole path" if output == path else None

    return Experiment(case, "target", probabilities, outcome)
