import pytest
import torch
from support.families import FAMILIES, tiny
from support.llamas import block_error, text

from draftgate import generate, load_drafter, load_target
from draftgate.subjects.engine.stochastic import run as stochastic_gate
from draftgate.subjects.engine.stochastic.verdict import verdict as stochastic_verdict
from draftgate.subjects.engine.verifier import run as verifier_gate
from draftgate.subjects.engine.verifier.verdict import verdict as verifier_verdict
from draftgate.targets.checkpoint import load_model
from draftgate.targets.fused.engine import FusedTarget
from draftgate.targets.protocol import Block
from draftgate.targets.stock.engine import TransformersTarget

TINY, PROMPT = "builtin:tiny", [9, 4, 77, 130, 4, 77, 21, 9, 4]
SETUPS = [
    ("fused", "bfloat16"),
    pytest.param("fused", "float32", marks=pytest.mark.slow),
    pytest.param("transformers", "float32", marks=pytest.mark.slow),
    pytest.param("transformers", "bfloat16", marks=pytest.mark.slow),
]


@pytest.mark.parametrize(
    ("engine", "family"),
    [(FusedTarget, "qwen3"), *((TransformersTarget, family) for family in FAMILIES)],
)
def test_an_engine_gives_the_logits_of_the_cpu_after_a_partial_commit(device, engine, family):
    target, prompt = engine(tiny(family).requires_grad_(False).to(device)), text(9)
    block = Block([3, 4, 5, 6], [-1, 0, 0, 2]) if target.info.can_branch else Block.chain([3, 5, 6])
    session, _ = target.prefill(prompt, 8, "post_norm")
    target.verify([(session, block)])
    session.commit(block.path(block.tokens.index(5)))
    (logits,) = target.verify([(session, block)])
    assert logits.device.type == session.features.device.type == device
    assert block_error(tiny(family), [*prompt, 3, 5], block, logits.cpu()) < 1e-3


@pytest.mark.parametrize(("engine", "dtype"), SETUPS)
def test_the_greedy_gate_passes(device, engine, dtype):
    target = load_target(TINY, engine, dtype, device=device)
    model, sizes = load_model(TINY, None, dtype, device), {"max_new_tokens": 8, "max_draft": 4}
    reuse = engine == "fused"
    record = verifier_gate.run_gate(target, model, {"p": PROMPT}, **sizes, prompt_reuse=reuse)
    decision = verifier_verdict(record.checks, allow_near_ties=dtype == "bfloat16")
    assert decision.passed, decision.reason
    assert {"chain", "tree", "batch"} <= set(decision.modes)


@pytest.mark.parametrize(("engine", "dtype"), SETUPS)
def test_the_stochastic_gate_passes(device, engine, dtype):
    target = load_target(TINY, engine, dtype, device=device)
    model, sampling = load_model(TINY, None, dtype, device), {"temperature": 0.5, "top_p": 0.9}
    record = stochastic_gate.run_gate(target, model, {"p": PROMPT}, **sampling, draws=100)
    decision = stochastic_verdict(record)
    assert decision.passed, decision.failures


@pytest.mark.parametrize("name", ["lookup", "suffix", "ngram", "recycling", "auto", "assistant"])
def test_a_shipped_drafter_changes_no_token_and_drafts_when_sampling(device, name):
    target, on_cpu = load_target(TINY, device=device), load_target(TINY)
    for one in (target, on_cpu):
        one.generation_config.update(repetition_penalty=1.1, suppress_tokens=[7], min_new_tokens=4)
    prompt = list(range(target.info.vocab_size))  # So that a lookup finds whatever comes.
    expected = generate(on_cpu, prompt, 10).tokens
    options = {"ngram": {"responses": [expected]}, "assistant": {"model": TINY}}.get(name, {})
    drafter = load_drafter(name, target, **options)
    greedy = generate(target, prompt, 10, drafter=drafter)
    assert greedy.tokens == expected
    sampled = generate(target, prompt, 6, drafter=drafter, temperature=0.5, seed=0)
    assert all(any(one.drafted for one in result.rounds) for result in (greedy, sampled))


def test_the_device_refuses_what_these_tests_count_on_it_to_refuse(device):
    here, host = torch.ones(2, device=device), torch.ones(2)
    for mistake in (
        lambda: here + host,
        lambda: torch.cat([here, host]),
        lambda: host[here.long()],
        lambda: here.gather(0, host.long()),
        lambda: host.sum().add_(here.sum()),
    ):
        with pytest.raises(RuntimeError, match="device"):
            mistake()
    with pytest.raises(TypeError, match="numpy"):
        here.numpy()
    assert (here[host.long()] * host.sum()).tolist() == [2, 2]
