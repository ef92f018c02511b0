"""The reference's own noise: its logits for one prefix, step by step and in one pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from draftgate.backends.framework import last_logits, reference_tokens
from draftgate.decoding.processors import refuse_unsupported
from draftgate.stats.regret import RIVALS, Noise, noise

_BANNED = -6e4  # A model bans a token with the lowest number that it has.


@dataclass(frozen=True, slots=True)
class NoisyOutput:
    """One output of `generate`, with a value for each of its positions."""

    tokens: list[int]
    runners_up: list[int]  # The likeliest token but the one that was taken.
    noise: list[Noise]


def measure_noise(
    model: Any,
    tokenizer: Any,
    prompt_id: str,
    prompt: Sequence[int],
    budget: int,
    settings: Mapping[str, Any],
) -> NoisyOutput:
    refuse_unsupported(model.generation_config)  # Another search makes other forwards.
    steps: list[torch.Tensor] = []

    def keep(_: Any, __: Any, output: Any) -> None:
        steps.append(output.logits[0, -1].to("cpu", torch.float32, copy=True))

    with model.register_forward_hook(keep):
        tokens = reference_tokens(model, tokenizer, prompt, budget, **settings)
    at_once = last_logits(model, [*prompt, *tokens[:-1]], len(tokens)).cpu()
    measured = NoisyOutput(tokens, [], [])
    for position, (step, whole) in enumerate(zip(steps[-len(tokens) :], at_once, strict=True)):
        best = step.topk(min(1 + RIVALS, len(step))).indices.tolist()
        measured.runners_up.append(next(one for one in best if one != tokens[position]))
        if (apart := row_distance(step, whole)) == torch.inf:
            measured.noise.append(Noise(prompt_id, position, apart, apart, 0.0))
            continue
        best = [token for token in best if step[token] > _BANNED]
        lead = noise(*({token: float(row[token]) for token in best} for row in (step, whole)))
        grain = torch.finfo(model.dtype).eps * abs(float(step.max()))
        measured.noise.append(Noise(prompt_id, position, lead or 0.0, apart, grain))
    return measured


def row_distance(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """The largest gap between two rows once their common offset, which moves no chance, is gone."""
    actual, expected = actual.cpu(), expected[: len(actual)].cpu()
    gaps = (actual - expected)[~((actual <= _BANNED) & (expected <= _BANNED))]
    if not gaps.isfinite().all():
        return torch.inf
    return float((gaps - gaps.mean()).abs().max()) if len(gaps) else 0.0
