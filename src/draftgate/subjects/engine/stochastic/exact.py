"""The exact layer: take every random branch of the real loop, and add up what comes out."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np
import torch

from draftgate.decoding.streams import Law, Streams
from draftgate.decoding.trace import Result
from draftgate.decoding.transform import Transform
from draftgate.subjects.engine.stochastic.case import Output, Scenario, count_branches
from draftgate.subjects.engine.stochastic.records import Branches, Enumerated


class _Path:
    """A stream that follows `script`, then takes first options and notes the paths it left."""

    def __init__(self, script: list[int], untaken: list[list[int]]) -> None:
        self._script, self._untaken = script, untaken
        self._taken: list[int] = []
        self.probability: Any = 1

    def happens(self, chance: Any) -> bool:
        chance = min(chance, 1)
        return bool(self._take([1 - chance, chance]))

    def pick(self, weights: Law) -> int:
        return self._take(weights.tolist())

    def _take(self, weights: list[Any]) -> int:
        if len(self._taken) < len(self._script):
            choice = self._script[len(self._taken)]
        else:
            choice, *others = [index for index, weight in enumerate(weights) if weight]
            self._untaken += [[*self._taken, other] for other in others]
        self._taken.append(choice)
        if weights[choice] != (total := sum(weights)):
            self.probability *= weights[choice] / total
        return choice


def every_path(
    case: Scenario, transform: Callable[[torch.Tensor], Law] | None = None
) -> Iterator[tuple[Any, Result]]:
    """Each way in which the request can go, with its probability."""
    scripts: list[list[int]] = [[]]
    while scripts:
        path = _Path(scripts.pop(), scripts)
        result = case.decode(Streams(path, path, path), transform)
        yield path.probability, result


def enumerate_case(case: Scenario, arithmetic: str) -> tuple[Enumerated, Branches]:
    """Rational arithmetic judges the acceptance rule, and float32 the transform and rounding."""
    if arithmetic == "rational":
        transform = _rational(case)
        expected = case.outputs(lambda output: transform(case.logits(output)))
        paths = list(every_path(case, transform))
    else:
        expected, paths = case.outputs(case.law), list(every_path(case))
    excess: dict[Output, Any] = defaultdict(int, {key: -share for key, share in expected.items()})
    for probability, result in paths:
        excess[tuple(result.tokens[1:])] += probability
    firsts = [result.rounds[0] for _, result in paths]
    row = Enumerated(
        case=case.name,
        arithmetic=arithmetic,
        paths=len(paths),
        outcomes=len(excess),
        total_variation=float(sum(map(abs, excess.values())) / 2),
        rejection_depths=len({first.accepted for first in firsts if first.branch == "correct"}),
    )
    return row, count_branches("exact", f"{case.name}/{arithmetic}", (r for _, r in paths))


def _rational(case: Scenario) -> Callable[[torch.Tensor], Law]:
    """The real transform, with its output read as fractions and scaled to a sum of exactly 1."""
    options, known = case.options, dict[tuple[float, ...], Law]()
    real = Transform.resolve(
        case.target.generation_config, options.temperature, options.top_k, options.top_p
    )

    def transform(logits: torch.Tensor) -> Law:
        if (key := tuple(logits.tolist())) not in known:
            shares = np.array([Fraction(share) for share in real(logits).tolist()])
            known[key] = shares / shares.sum()
        return known[key]

    return transform
