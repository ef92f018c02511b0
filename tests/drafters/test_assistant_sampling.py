from collections import defaultdict

import pytest
import torch
from support.families import tiny

from draftgate.decoding.options import Options
from draftgate.drafters.assistant import Assistant
from draftgate.drafters.policies import with_policy
from draftgate.subjects.engine.stochastic.case import Scenario
from draftgate.subjects.engine.stochastic.exact import every_path
from draftgate.subjects.engine.stochastic.reference import warped
from draftgate.targets.fused.engine import FusedTarget

SAMPLING = {"temperature": 0.8, "top_k": 2, "max_new_tokens": 4, "eos_token_id": []}


def branches(target, prompt, drafter):
    return list(every_path(Scenario("", target, prompt, Options(drafter=drafter, **SAMPLING))))


@pytest.mark.parametrize("tau", [0, 0.5])
@torch.no_grad()
def test_over_every_branch_whole_outputs_follow_the_targets_law(prompt, tau):
    reference, other = tiny("llama"), tiny("llama")
    head = other.lm_head.weight
    head += 0.3 * head.std() * torch.randn(head.shape, generator=torch.Generator().manual_seed(0))
    target = FusedTarget(tiny("llama"))
    drafter = with_policy(Assistant(target, FusedTarget(other)), tau=tau)
    paths, law = branches(target, prompt, drafter), defaultdict(float)
    for chance, result in paths:
        law[tuple(result.tokens)] += chance

    assert len(law) == 2**4
    for output, chance in law.items():
        rows = reference(torch.tensor([[*prompt, *output[:-1]]])).logits[0, -4:]
        laws = [warped(reference.generation_config, Options(**SAMPLING), row) for row in rows]
        steps = torch.tensor([p[token] for p, token in zip(laws, output, strict=True)])
        assert chance == pytest.approx(float(steps.prod()), abs=1e-5)
    assert {"correct", "bonus"} <= {one.branch for _, result in paths for one in result.rounds}


def test_a_target_that_samples_its_own_chain_is_never_rejected_as_a_point_mass_would_be(prompt):
    target = FusedTarget(tiny("llama"))

    def kept_whole(shape):
        paths = branches(target, prompt, Assistant(target, target, shape=shape))
        return sum(chance for chance, result in paths if result.rounds[0].accepted == 2)

    assert kept_whole("chain") == pytest.approx(1, abs=1e-5)
    assert kept_whole("tree") < 0.9
