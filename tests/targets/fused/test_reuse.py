import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.llamas import llama, text

from draftgate import generate, load_target
from draftgate.errors import UnsupportedError
from draftgate.subjects.engine.verifier.run import run_gate
from draftgate.subjects.engine.verifier.verdict import verdict
from draftgate.targets.checkpoint import load_model
from draftgate.targets.fused.engine import FusedTarget, Prefilled
from draftgate.targets.fused.native import NativeBackend
from draftgate.targets.protocol import Block
from draftgate.targets.reuse import ReusingTarget, held

ROOMY = 1 << 30


@pytest.fixture(scope="module")
def target():
    return FusedTarget(llama(max_position_embeddings=512))


def reused(reusing, prompt):
    return reusing.prefill(prompt, 4)[0].reused


@settings(derandomize=True, max_examples=25, deadline=None)
@given(shared=st.integers(0, 200), first=st.integers(1, 170), second=st.integers(1, 170))
def test_a_reused_prefix_gives_the_same_bits(target, shared, first, second):
    reusing, prefix = ReusingTarget(target, ROOMY), text(shared)
    generate(reusing, [*prefix, 1, *text(first, 1)], 40, eos_token_id=[])
    prompt = [*prefix, 2, *text(second, 2)]
    (own, logits), (whole, expected) = (
        one.prefill(prompt, 1, "post_norm") for one in (reusing, target)
    )
    assert target.info.kernels.startswith("native")
    assert (own.reused, own.length) == (shared, len(prompt))
    assert logits.equal(expected)
    assert own.features.equal(whole.features)
    block = Block.chain(text(40, 3))
    assert torch.equal(*target.verify([(own, block), (whole, block)]))


def test_the_portable_backend_reuses_too():
    target = FusedTarget(llama().double())
    reusing = ReusingTarget(target, ROOMY)
    generate(reusing, text(30), 3)
    result = generate(reusing, prompt := [*text(30)[:20], 60, 60], 9)
    assert (result.reused_tokens, result.tokens) == (20, generate(target, prompt, 9).tokens)


def test_the_size_is_bounded_and_the_prompt_unused_for_longest_goes_first(target):
    a, b, c = ([token] * 20 for token in (1, 2, 3))
    measure = ReusingTarget(target, ROOMY)
    reused(measure, a)
    reusing = ReusingTarget(target, 2 * measure.kept_bytes)
    assert [reused(reusing, one) for one in (a, b, a, c, a, b)] == [0, 0, 19, 0, 19, 0]
    assert reusing.kept_bytes == 2 * measure.kept_bytes


@pytest.mark.parametrize(("keep", "afterwards"), [(True, 29), (False, 10)])
def test_arms_that_answer_one_prompt_do_not_prefill_it_for_each_other(target, keep, afterwards):
    reusing, prompt = ReusingTarget(target, ROOMY), text(30)
    reused(reusing, prompt[:10])
    with held(reusing, keep=keep):
        assert [reused(reusing, prompt) for _ in range(3)] == [10, 10, 10]
    assert reused(reusing, prompt) == afterwards


def test_the_transformers_engine_is_refused():
    with pytest.raises(UnsupportedError, match="needs the fused engine"):
        ReusingTarget(load_target("builtin:tiny", "transformers"), ROOMY)


def one_too_many(monkeypatch):
    shared = Prefilled.shared
    monkeypatch.setattr(Prefilled, "shared", lambda self, t: min(shared(self, t) + 1, len(t)))


def last_value_lost(monkeypatch):
    cache = NativeBackend.cache
    monkeypatch.setattr(
        NativeBackend, "cache", lambda s, n, old, k: cache(s, n, old, max(k - 1, 0))
    )


def never_hits(monkeypatch):
    monkeypatch.setattr(ReusingTarget, "_keep_last", lambda self: None)


@pytest.mark.parametrize("fault", [None, one_too_many, last_value_lost, never_hits])
def test_the_gate_certifies_reuse_and_catches_its_faults(monkeypatch, fault):
    if fault:
        fault(monkeypatch)
    target, reference = load_target("builtin:tiny"), load_model("builtin:tiny")
    options = {"max_new_tokens": 8, "max_draft": 4, "prompt_reuse": True}
    checks = run_gate(target, reference, {"p": text(50, vocab_size=200)}, **options).checks
    failed = {check.fixture for check in checks if check.status == "failed"}
    assert failed == ({"prompt_reuse"} if fault else set())
    assert ("reuse" in verdict(checks, allow_near_ties=False).modes) == (not fault)
