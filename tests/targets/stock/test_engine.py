import pytest
import torch
from support.families import FAMILIES, tiny

from draftgate.errors import ConfigError, InputError, UnsupportedError
from draftgate.targets.protocol import Block
from draftgate.targets.stock.engine import TransformersTarget

every_family = pytest.mark.parametrize("family", FAMILIES)


@every_family
@pytest.mark.parametrize("prompt_length", [1, 8])
def test_a_mismatch_at_each_depth_leaves_the_cache_right(pair_of, text, family, prompt_length):
    for kept in range(1, 6):
        request = pair_of(family).start(text(prompt_length))
        request.round(Block.chain(text(5)), range(kept))
        request.round(Block.chain(text(2)), [0])


@every_family
def test_three_accepted_then_empty_drafts(pair_of, text, family):
    request = pair_of(family).start(text(5))
    request.round(Block.chain(text(4)), range(4))
    request.round(Block.chain(text(1)), [0])
    request.round(Block.chain(text(1)), [0])


@every_family
def test_blocks_of_any_width_outgrow_the_reserve(pair_of, text, family):
    request = pair_of(family).start(text(3), reserve=0)
    for width, kept in [(2, 1), (33, 33), (1, 1), (17, 9), (33, 30), (9, 9), (33, 1), (5, 2)]:
        request.round(Block.chain(text(width)), range(kept))


@every_family
def test_greedy_steps_equal_generate(pair_of, text, family):
    pair, prompt = pair_of(family), text(6)
    session, logits = pair.target.prefill(prompt, reserve=8)
    tokens = [int(logits.argmax())]
    while len(tokens) < 8:
        (logits,) = pair.target.verify([(session, Block.chain(tokens[-1:]))])
        session.commit([0])
        tokens.append(int(logits[0].argmax()))
    expected = pair.reference.generate(torch.tensor([prompt]), max_new_tokens=8, do_sample=False)
    assert prompt + tokens == expected[0].tolist()


@every_family
def test_sessions_nest_and_can_be_abandoned_mid_block(pair_of, text, family):
    outer, block = pair_of(family).start(text(6)), Block.chain(text(4))
    logits = outer.verify(block)
    inner = pair_of(family).start(text(3))
    inner.round(Block.chain(text(3)), [0, 1])
    inner.verify(Block.chain(text(6)))
    outer.finish(block, logits, [0, 1])
    outer.round(Block.chain(text(2)), [0])


@pytest.mark.parametrize("family", ["gemma3_text", "qwen3_next", "jamba"])
def test_bfloat16_gives_float32_logits_near_the_models_own(text, family):
    target, tokens = TransformersTarget(tiny(family).bfloat16()), text(9)
    session, _ = target.prefill(tokens[:4], reserve=8)
    target.verify([(session, Block.chain(tokens[4:6] + text(2)))])
    session.commit([0, 1])
    (logits,) = target.verify([(session, Block.chain(tokens[6:]))])
    expected = tiny(family).bfloat16()(torch.tensor([tokens]), use_cache=False).logits[0, 6:]
    assert (target.info.dtype, target.info.can_branch) == ("bfloat16", family != "jamba")
    assert logits.dtype == torch.float32
    assert (logits - expected).abs().mean() < 0.05 * expected.std()


def test_prefill_computes_one_row_of_logits(text):
    target, shapes = TransformersTarget(tiny("llama")), []
    target.model.lm_head.register_forward_hook(lambda _, __, out: shapes.append(out.shape))
    target.prefill(text(20), reserve=0)
    assert shapes == [(1, 1, 64)]


def test_the_caller_may_change_logits_in_place(pair_of, text):
    target = pair_of("llama").target
    session, first = target.prefill(text(3), reserve=0)
    (second,) = target.verify([(session, Block.chain(text(2)))])
    assert first.zero_().sum() == second.zero_().sum() == 0


def test_no_row_sits_at_the_context_limit(pair_of, text):
    pair = pair_of("gpt2", max_position_embeddings=32)
    with pytest.raises(InputError, match="context of 32"):
        pair.target.prefill(text(33), reserve=0)
    request = pair.start(text(28), reserve=10**12)
    with pytest.raises(InputError, match="context of 32"):
        request.verify(Block.chain(text(5)))
    request.round(Block(text(6), [-1, 0, 1, 2, 0, 4]), range(4))  # Depth counts, not width.


@pytest.mark.parametrize("rows", [[], [1], [0, 2], [0, 1, 3], [0, 0], [0, 4], [0, -1], [1, 0]])
def test_a_commit_must_be_a_path_from_the_root(pair_of, text, rows):
    request, block = pair_of("llama").start(text(3)), Block(text(4), [-1, 0, 1, 0])
    logits = request.verify(block)
    with pytest.raises(ConfigError, match="not a path"):
        request.session.commit(rows)
    request.finish(block, logits, [0, 3])


def test_verify_and_commit_alternate(pair_of, text):
    request = pair_of("llama").start(text(3))
    request.verify(Block.chain(text(2)))
    with pytest.raises(ConfigError, match="before verifying another"):
        request.verify(Block.chain(text(2)))
    request.session.commit([0])
    with pytest.raises(ConfigError, match="nothing to commit"):
        request.session.commit([0])


@pytest.mark.parametrize(
    ("block", "error"),
    [
        (Block([], []), ConfigError),
        (Block([1, 2], [-1]), ConfigError),
        (Block([1, 2], [-1, -1]), ConfigError),
        (Block([1, 2], [-1, 1]), ConfigError),
        (Block.chain([1, 64]), InputError),
        (Block.chain([-1]), InputError),
    ],
)
def test_a_bad_block_is_refused_before_any_session_changes(pair_of, text, block, error):
    pair = pair_of("llama")
    good, bad = pair.start(text(3)), pair.start(text(3))
    with pytest.raises(error):
        pair.target.verify([(good.session, Block.chain([1])), (bad.session, block)])
    good.round(Block.chain(text(2)), [0])


def test_empty_prompts_and_repeated_or_foreign_sessions_are_refused(pair_of, text):
    target = pair_of("llama").target
    work = [(target.prefill(text(3), reserve=0)[0], Block.chain([1]))]
    with pytest.raises(InputError, match="empty"):
        target.prefill([], reserve=0)
    with pytest.raises(ConfigError, match="only one block"):
        target.verify(work * 2)
    with pytest.raises(ConfigError, match="another target"):
        pair_of("qwen3").target.verify(work)


def test_a_target_that_cannot_branch_refuses_a_tree(pair_of, text):
    with pytest.raises(UnsupportedError, match="chains only"):
        pair_of("mamba").start(text(3)).verify(Block(text(3), [-1, 0, 0]))


def test_weight_bytes_leave_out_lookup_tables_and_idle_experts(pair_of):
    for family, unread in [("llama", 64 * 32), ("qwen3_next", 64 * 32 + 2 * 2 * 3 * 16 * 32)]:
        pair = pair_of(family)
        assert pair.target.info.weight_bytes == 4 * (pair.reference.num_parameters() - unread)
