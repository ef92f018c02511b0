"""Models of three tokens, each made to reach one corner of the acceptance rule."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from transformers import GenerationConfig

from draftgate.decoding.draft import AnyDrafter
from draftgate.decoding.options import Options
from draftgate.drafters.policies import with_policy
from draftgate.subjects.engine.stochastic.case import Scenario
from draftgate.subjects.engine.stochastic.tables import Table, TableDrafter, TableTarget

P, Q = (5, 3, 2), (1, 2, 7)


@dataclass(frozen=True, slots=True)
class Steps:
    """A cost table for the adaptive width: the time of a pass of 1, 2, 3... rows."""

    times_ms: Sequence[float]

    def verify_ms(self, rows: int, context: int, batch: int = 1) -> float:
        return self.times_ms[min(rows, len(self.times_ms)) - 1]


def rotating(weights: Sequence[int]) -> Table:
    """These weights, turned by the sum of the tokens so far: a wrong history changes the law."""
    logits = torch.tensor(weights, dtype=torch.float32).log()
    return cache(lambda output: logits.roll(sum(output)))


def small_case(
    name: str,
    p: Sequence[int],
    drafter: AnyDrafter,
    tokens: int = 3,
    *,
    can_branch: bool = True,
    config: Any = None,
    **options: Any,
) -> Scenario:
    """`tokens` is how many follow the fixed prefix."""
    target = TableTarget(rotating(p), 0, config or GenerationConfig(), can_branch)
    options = {"temperature": 1.0, "eos_token_id": [], **options}
    return Scenario(
        name, target, [0], Options(max_new_tokens=1 + tokens, drafter=drafter, **options)
    )


def chain(q: Sequence[int], length: int = 2) -> TableDrafter:
    return TableDrafter([rotating(q)], range(-1, length - 1))


def enumerable_cases() -> list[Scenario]:
    q, fork = [rotating(Q)], (-1, -1, 1)
    certain = TableDrafter(q, (-1, 0), "point_mass")
    penalised = GenerationConfig(repetition_penalty=1.5)
    return [
        small_case("equal", P, chain(P)),
        small_case("disjoint", (2, 1, 0), chain((0, 0, 1))),
        small_case("target_only", P, chain((1, 3, 0))),
        small_case("proposal_only", (3, 1, 0), chain(Q)),
        small_case("near_equal", (50_001, 49_999, 0), chain((1, 1, 0))),
        small_case("point_mass", P, certain),
        small_case("every_rejection", (3, 1, 0), chain((1, 2, 0), 3), 4),
        small_case("eos_inside", P, chain(Q), eos_token_id=[2]),
        small_case("budget_inside", P, chain(Q), 2),
        small_case("temperature", P, chain(Q, 1), 2, temperature=0.5),
        small_case("top_k", P, chain(Q), top_k=2, temperature=2.0),
        small_case("top_p", P, chain(Q), top_p=0.75),
        small_case("processors", (9, 3, 2), chain(Q, 1), 2, config=penalised),
        small_case("tau_gate", P, with_policy(chain(Q), tau=0.5)),
        small_case("adaptive_width", P, with_policy(chain(Q), tau=0.5, costs=Steps((1, 1.3, 1.6)))),
        small_case("adaptive_point_mass", P, with_policy(certain, costs=Steps((1, 1.1, 1.2)))),
        small_case("point_mass_tree", P, TableDrafter(q, fork, "point_mass")),
        small_case("sampled_tree", (3, 1, 1), TableDrafter([rotating((0, 1, 2))], fork)),
        small_case("mixed_tree", P, TableDrafter(q, (-1, -1, -1), certain=[1]), 2),
        small_case("tree_as_chain", P, TableDrafter(q, (-1, -1)), 2, can_branch=False),
        small_case("factorised", P, TableDrafter([*q, rotating((3, 1, 0))], [-1], "factorised"), 2),
    ]
