"""Cases on the configured target. Its logits along one path are computed once, then replayed.

Only the logits on that path are real, so a draw is read up to the token at which it leaves.
"""

import copy
from dataclasses import dataclass, replace
from typing import Any

import torch

from draftgate.decoding.options import Options
from draftgate.subjects.engine.stochastic.case import Output, Scenario
from draftgate.subjects.engine.stochastic.reference import processed
from draftgate.subjects.engine.stochastic.tables import TableDrafter, TableTarget
from draftgate.targets.protocol import Block, Target

POSITIONS = 3  # Two drafts and the bonus token.


@dataclass(frozen=True, slots=True)
class Replayed:
    case: Scenario
    path: Output  # The likeliest token at each position.


def without_stop_strings(config: Any) -> Any:
    config = copy.deepcopy(config)
    config.stop_strings = None
    return config


def replayed_cases(
    target: Target, name: str, prompt: list[int], options: Options, seed: int
) -> list[Replayed]:
    config = without_stop_strings(target.generation_config)
    options = replace(options, max_new_tokens=1 + POSITIONS)
    session, logits = target.prefill(prompt, POSITIONS)
    likeliest, rows = [int(processed(config, options, prompt, [], logits).argmax())], []
    for _ in range(POSITIONS):
        rows.append(target.verify([(session, Block.chain(likeliest[-1:]))])[0][0].cpu())
        session.commit([0])
        likeliest.append(int(processed(config, options, prompt, likeliest, rows[-1]).argmax()))

    # A plausible drafter: flatter than the target, and often of another opinion.
    noise = torch.Generator().manual_seed(seed)
    blurred = [0.8 * row + torch.randn(len(row), generator=noise) for row in rows]
    true, guess = (lambda output: rows[len(output)]), (lambda output: blurred[len(output)])
    drafters = {
        "point_mass": TableDrafter([true], (-1, 0), "point_mass"),
        "sequential": TableDrafter([guess], (-1, 0)),
        "tree": TableDrafter([guess], (-1, -1, 0), certain=[1]),
    }
    replay, path = TableTarget(true, likeliest[0], config), tuple(likeliest[1:])
    return [
        Replayed(
            Scenario(f"{name}/{kind}", replay, prompt, replace(options, drafter=drafter)), path
        )
        for kind, drafter in drafters.items()
    ]
