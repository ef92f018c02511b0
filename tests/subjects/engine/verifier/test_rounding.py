"""The limits follow the reference's noise, and still catch faults in each precision."""

import pytest
import torch
from support.families import tiny
from support.llamas import llama, text
from support.teeth import FAULTS, accepted_runner_up

from draftgate.backends.framework import reference_tokens
from draftgate.settings.verifier import VerifierSettings
from draftgate.stats.regret import Limits, Noise
from draftgate.subjects.engine.noise import row_distance
from draftgate.subjects.engine.verifier.run import run_gate
from draftgate.subjects.engine.verifier.verdict import verdict
from draftgate.targets.fused.engine import FusedTarget
from draftgate.targets.stock.engine import TransformersTarget


def large_logits():
    """As in GPT-2, all logits of a row share a large part, which magnifies rounding."""
    model = tiny("gpt2").requires_grad_(False)
    model.transformer.ln_f.weight.normal_(generator=torch.Generator().manual_seed(0))
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight + 200, requires_grad=False)
    return model


KINDS = {
    "float32": (FusedTarget, llama),
    "bfloat16": (FusedTarget, lambda: llama().to(torch.bfloat16)),
    "large logits": (TransformersTarget, large_logits),
}


def gate(target, model, **options):
    return run_gate(target, model, {"p": text(14)}, max_new_tokens=8, max_draft=4, **options)


def failures(record):
    return [check.detail for check in record.checks if check.status == "failed"]


@pytest.mark.parametrize("kind", KINDS)
def test_an_honest_engine_passes(kind):
    engine, model = KINDS[kind]
    decision = verdict(gate(engine(model()), model()).checks, kind == "bfloat16")
    assert decision.passed, decision.reason


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_planted_fault_is_caught_though_rounding_is_allowed(kind, fault):
    engine, model = KINDS[kind]
    with fault(target := engine(model())):
        record = gate(target, model())
    assert not verdict(record.checks, allow_near_ties=True).passed
    sign = "tokens: position" if fault is accepted_runner_up else "logits: a row"
    assert any(sign in detail for detail in failures(record))
    assert not any("Error" in detail for detail in failures(record))


def test_a_runner_up_is_caught_even_inside_the_limit():
    with accepted_runner_up(target := FusedTarget(llama())):
        record = gate(target, llama(), noise_multiple=1e9, ceiling=1e9)
    assert all(row.near_tie for row in record.mismatches if row.margin is not None)
    assert any("not the best in the engine's own logits" in one for one in failures(record))


@pytest.mark.parametrize("position", [1, 2])
def test_rounding_in_a_request_that_is_then_cancelled_is_no_fault(position, monkeypatch):
    model, score = llama(), FusedTarget._score
    output = reference_tokens(model, None, text(14)[-12:], 10)
    twin = max(set(range(64)) - {*output, *text(14)})
    model.lm_head.weight[twin] = model.lm_head.weight[output[position]] * (1 - 1e-5)

    def rounded(own, work, greedy):
        for logits in (scores := score(own, work, greedy=False)):
            logits[:, twin] += 4e-4
        return scores

    monkeypatch.setattr(FusedTarget, "_score", rounded)
    record = gate(FusedTarget(model), model)
    assert "cancellation" in {row.fixture for row in record.roundings}
    assert not failures(record)


def test_the_limits_do_not_depend_on_the_engine():
    with FAULTS[2](target := FusedTarget(llama())):
        faulty = gate(target, llama())
    assert faulty.noise == gate(target, llama()).noise != []


def test_too_much_noise_ends_the_gate_before_the_engine_runs():
    model = llama().to(torch.bfloat16)
    record = gate(FusedTarget(model), model, ceiling=0.01)
    assert (record.rounds, len(record.checks)) == ([], 1)
    assert "cannot tell" in verdict(record.checks, allow_near_ties=True).reason


def test_a_limit_is_a_multiple_of_the_largest_noise_or_else_a_floor():
    noises = [Noise("p", 0, 0.1, 0.2, 0.01), Noise("p", 1, 0.0, 0.5, 0.02)]
    assert Limits.of(noises, "bfloat16", 4) == Limits(0.4, 2.0)
    assert Limits.of([Noise("p", 0, 0, 0, 0.125)], "bfloat16") == Limits(0.25, 0.25)
    assert Limits.of([Noise("p", 0, 0, 0, 1e-6)], "float32") == Limits(1e-3, 1e-3)


def test_rows_are_compared_without_their_common_offset():
    row = torch.tensor([1.0, 2.0, -torch.inf, 4.0, 5.0])
    assert row_distance(row + 7, row) == 0
    assert row_distance(row + torch.tensor([8.0, 7, 7, 7, 7]), row) == 0.75
    assert row_distance(row.nan_to_num(neginf=0), row) == torch.inf


@pytest.mark.parametrize(
    ("asked", "allowed"), [(None, {"bfloat16", "float16"}), (False, set()), (True, None)]
)
def test_rounding_passes_in_sixteen_bits_unless_the_setting_decides(asked, allowed):
    dtypes = {"bfloat16", "float16", "float32", "float64"}
    settings = VerifierSettings(prompts=1, max_new_tokens=12, max_draft=4, allow_near_ties=asked)
    assert set(filter(settings.allows_rounding, dtypes)) == (dtypes if allowed is None else allowed)
