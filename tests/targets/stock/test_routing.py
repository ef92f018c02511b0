import random

import pytest
from support.families import FAMILIES, tiny
from transformers import AttentionInterface
from transformers.models.qwen3_next import modeling_qwen3_next

from draftgate.targets.protocol import Block
from draftgate.targets.stock.engine import TransformersTarget

CHAINS_ONLY = ("mamba", "mamba2", "jamba")
ROUTED = [(family, {}) for family in FAMILIES if family not in CHAINS_ONLY] + [
    # Eager attention with arithmetic of the model's own: capped scores, and sinks.
    ("gemma2", {"head_dim": 8, "sliding_window": 4, "attn_logit_softcapping": 1.0}),
    ("gpt_oss", {"head_dim": 8, "sliding_window": 4, "num_local_experts": 4}),
]
UNROUTED = {
    "bloom": {},  # ALiBi
    "mpt": {},
    "llama4_text": {"head_dim": 8, "attention_chunk_size": 4, "intermediate_size_mlp": 32},
    "falcon_h1": {"mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 8},
}


def random_tree(tokens, rng):
    parents = [rng.randrange(max(0, row - 3), row) for row in range(1, len(tokens))]
    return Block(tokens, [-1, *parents])


@pytest.mark.parametrize(("family", "overrides"), ROUTED, ids=[name for name, _ in ROUTED])
def test_every_node_equals_an_uncached_forward_of_its_path(pair_of, text, family, overrides):
    rng = random.Random(0)
    request = pair_of(family, **overrides).start(text(1))
    for width in (4, 9, 33, 1, 6):
        tree = random_tree(text(width), rng)
        request.round(tree, tree.path(width - 1))
    request.round(Block(text(4), [-1, 0, 0, 0]), [0])
    request.round(Block.chain(text(2)), [0])


@pytest.mark.parametrize("family", FAMILIES)
def test_ragged_blocks_in_any_order_equal_their_solo_runs(pair_of, text, family):
    pair, rng, forwards = pair_of(family), random.Random(0), []
    info = pair.target.info
    assert info.can_batch == info.can_branch == (family not in CHAINS_ONLY)
    requests = [pair.start(text(length)) for length in (1, 11, 5)]
    for joining in (2, 7, 3):
        rng.shuffle(requests)
        blocks = [Block.chain(text(1)), Block.chain(text(3)), Block.chain(text(5))]
        if info.can_branch:
            blocks[2] = random_tree(text(5), rng)
        rng.shuffle(blocks)
        forwards.clear()
        with pair.target.model.register_forward_pre_hook(lambda *_: forwards.append(1)):
            scores = pair.target.verify(
                [(request.session, block) for request, block in zip(requests, blocks, strict=True)]
            )
        assert len(forwards) == (1 if info.can_batch else 3)
        for request, block, logits in zip(requests, blocks, scores, strict=True):
            request.finish(block, logits, block.path(rng.randrange(len(block.tokens))))
        requests[0] = pair.start(text(joining))


@pytest.mark.parametrize("family", UNROUTED)
def test_attention_that_cannot_be_routed_verifies_chains(pair_of, text, family):
    pair = pair_of(family, **UNROUTED[family])
    assert not pair.target.info.can_branch
    assert not pair.target.info.can_batch
    request = pair.start(text(5))
    request.round(Block.chain(text(5)), [0, 1])
    request.round(Block.chain(text(3)), [0])


def test_a_recurrence_too_faint_to_move_the_logits_is_still_not_routed():
    model = tiny("jamba")
    model.model.layers[0].mamba.out_proj.weight.data *= 1e-7
    assert not TransformersTarget(model).info.can_branch


def test_nothing_outside_the_instance_changes():
    def shared_state():
        module = modeling_qwen3_next
        classes = (module.Qwen3NextAttention, module.Qwen3NextGatedDeltaNet)
        return [dict(vars(owner)) for owner in (module, *classes)], dict(AttentionInterface())

    model = tiny("qwen3_next")
    before = shared_state()
    assert TransformersTarget(model).info.can_branch
    assert shared_state() == before
