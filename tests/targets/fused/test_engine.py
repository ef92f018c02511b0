import platform

import pytest
import torch
from support.llamas import block_error, llama, text, uncached

from draftgate import FunctionDrafter, generate
from draftgate.errors import ConfigError, UnsupportedError
from draftgate.targets.fused.engine import FusedTarget
from draftgate.targets.protocol import Block

CLOSE = 2e-4
TREE = Block(text(8, 5), [-1, 0, 0, 1, 2, 2, 5, 3])
ODD = {"vocab_size": 61, "hidden_size": 42, "intermediate_size": 53, "num_attention_heads": 3}
SCALED = {"rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 128}
MODELS = {
    "llama": {},
    "biases": {"attention_bias": True, "mlp_bias": True, "exact": True},
    "odd sizes": ODD | {"num_key_value_heads": 1, "mlp_bias": True},
    "odd sizes, tied": ODD | {"num_key_value_heads": 3, "tie_word_embeddings": True, "exact": True},
    "a group of 14": {"hidden_size": 56, "num_attention_heads": 14, "num_key_value_heads": 1},
    "mistral": {"family": "mistral", "head_dim": 40},
    "qwen2": {"family": "qwen2", "tie_word_embeddings": True},
    "qwen3": {"family": "qwen3", "attention_bias": True, "head_dim": 18},
    "head of 128": {"family": "qwen3", "head_dim": 128, "exact": True},
    "linear": {"rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0}},
    "yarn": {"rope_parameters": SCALED | {"rope_type": "yarn"}},
    "llama3": {
        "rope_parameters": SCALED
        | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    },
}


def worst_error(target, model, prompt):
    """Over a prefill, a tree kept on a late branch, a wide chain mostly rejected, and a step."""
    session, logits = target.prefill(prompt, 4)
    history, errors = list(prompt), [(logits - uncached(model, prompt)[-1]).abs().max().item()]
    for block, row in ((TREE, 6), (Block.chain(text(17, 6)), 2), (Block.chain([3]), 0)):
        (logits,) = target.verify([(session, block)])
        assert logits.dtype == torch.float32
        errors.append(block_error(model, history, block, logits))
        session.commit(block.path(row))
        history += [block.tokens[step] for step in block.path(row)]
        assert session.length == len(history)
    return torch.tensor(errors).max()


@pytest.mark.parametrize("name", MODELS)
def test_every_row_equals_an_uncached_forward(build, name):
    model = llama(**MODELS[name])
    assert worst_error(build(model), model, text(29)) < CLOSE


@pytest.mark.parametrize("length", [1, 144, 145, 1100])
def test_a_prompt_may_take_one_prefill_chunk_or_several(build, length):
    model = llama(max_position_embeddings=2048)
    assert worst_error(build(model), model, text(length)) < CLOSE


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are those of x86")
@pytest.mark.parametrize(("flag", "most_bits"), [("-mno-avx512f", 256), ("-mno-avx", 128)])
def test_the_narrower_builds_are_right_too(native, monkeypatch, flag, most_bits):
    monkeypatch.setenv("CC", f"cc {flag}")
    for name in ("biases", "odd sizes", "odd sizes, tied", "a group of 14", "head of 128"):
        model = llama(**MODELS[name])
        target = native(model)
        assert int(target.info.kernels.split()[1].removesuffix("-bit,")) <= most_bits
        assert worst_error(target, model, text(150)) < CLOSE


@pytest.mark.parametrize(
    ("dtype", "most"), [("bfloat16", 0.5), ("float16", 0.0625), ("float64", 1e-4)]
)
def test_other_precisions_stay_within_their_tolerance(dtype, most):
    model = llama("qwen3").to(getattr(torch, dtype))
    target = FusedTarget(model)
    assert target.info.dtype == dtype
    assert worst_error(target, model, text(29)) < most


def test_the_cache_grows_past_what_was_reserved(build):
    model, tokens = llama(head_dim=40), text(300)
    target = build(model)
    session, _ = target.prefill(tokens[:6], 0)
    rows = []
    for start in range(6, 300, 7):
        rows += target.verify([(session, Block.chain([*tokens[start : start + 7], 0, 0]))])[0][:7]
        session.commit(range(7))
    assert (torch.stack(rows) - uncached(model, tokens)[6:]).abs().max() < CLOSE


def test_a_batch_keeps_its_sessions_apart(build):
    model = llama()
    target = build(model)
    jobs = [
        (text(40, 1), Block.chain([7])),
        (text(1, 2), TREE),
        (text(9, 3), Block.chain(text(14))),
    ]
    scores = target.verify([(target.prefill(prompt, 4)[0], block) for prompt, block in jobs])
    for (prompt, block), logits in zip(jobs, scores, strict=True):
        assert block_error(model, prompt, block, logits) < CLOSE


@pytest.mark.parametrize("kind", ["pre_norm", "post_norm"])
def test_a_drafter_reads_the_features_of_each_cached_token_once(build, kind):
    model, prompt, read = llama(), text(150), []
    target = build(model)
    truth = prompt + generate(target, prompt, 10).tokens

    class Reader:
        features = kind

        def read(self, features):
            read.append(features)

        def propose(self, history, limit):
            return [truth[len(history)], 0, 0]

    generate(target, prompt, 10, drafter=Reader())
    norm = {}
    model.model.norm.register_forward_hook(lambda _, x, y: norm.update(pre_norm=x[0], post_norm=y))
    uncached(model, truth)
    features = torch.cat(read)
    assert len(features) > len(prompt) + 4
    torch.testing.assert_close(features, norm[kind][0, : len(features)], atol=CLOSE, rtol=CLOSE)


def test_requests_in_one_pass_each_get_the_inputs_of_their_own_layers(build):
    model, tokens = llama(), text(160)
    target, last = build(model), model.config.num_hidden_layers
    inputs = []
    for module in (*model.model.layers, model.model.norm):
        module.register_forward_pre_hook(lambda _, given: inputs.append(given[0][0]))
    uncached(model, tokens)
    kinds = [(1, 0), (0, 1, last), (1,)]
    sessions = [target.prefill(tokens[:150], 10, kind)[0] for kind in kinds]
    prompts = [session.features for session in sessions]
    target.verify([(session, Block.chain(tokens[150:])) for session in sessions])
    for kind, prompt, session in zip(kinds, prompts, sessions, strict=True):
        expected = torch.cat([inputs[layer] for layer in kind], 1)
        torch.testing.assert_close(
            torch.cat([prompt, session.features]), expected, atol=CLOSE, rtol=CLOSE
        )
    assert torch.equal(target.anatomy.embed(tokens), inputs[0])
    with pytest.raises(UnsupportedError, match=f"0 to {last}"):
        target.prefill(tokens, 0, (last + 1,))


def test_the_caller_owns_the_logits_and_features(build):
    target = build(llama())
    session, first = target.prefill(text(5), 4, "pre_norm")
    (logits,) = target.verify([(session, TREE)])
    kept = logits.clone()
    target.verify([(target.prefill(text(7), 4)[0], TREE)])
    assert torch.equal(logits, kept)
    for owned in (first, logits, session.features):
        assert not owned.zero_().any()


def test_decoding_ends_where_the_models_context_does(build):
    target = build(llama(max_position_embeddings=32))
    drafter = FunctionDrafter(lambda history, limit: [1] * 10)
    result = generate(target, text(28), 9, drafter=drafter, max_draft=10)
    assert (len(result.tokens), result.stop_reason) == (4, "context")


@pytest.mark.parametrize(
    ("block", "words"),
    [
        (Block([], []), "root row"),
        (Block([1, 2], [-1]), "one parent"),
        (Block([1, 2], [-1, 1]), "after its parent"),
        (Block([1, 2], [-1, -1]), "after its parent"),
        (Block.chain([1, 64]), "token ids"),
        (Block.chain([-1]), "token ids"),
        (Block.chain([1] * 5), "past the context"),
    ],
)
def test_a_bad_block_is_refused_and_leaves_its_batch_usable(native, block, words):
    target = native(llama(max_position_embeddings=32))
    sound, other = target.prefill(text(3), 4)[0], target.prefill(text(28), 4)[0]
    with pytest.raises(ConfigError, match=words):
        target.verify([(sound, TREE), (other, block)])
    assert len(target.verify([(sound, TREE), (other, Block.chain([1]))])) == 2


def test_a_commit_must_be_one_path_of_the_scored_block(native):
    target = native(llama())
    session, _ = target.prefill(text(3), 4)
    with pytest.raises(ConfigError, match="no scored block"):
        session.commit([0])
    target.verify([(session, TREE)])
    for rows in ([], [1], [0, 1, 2], [0, 8], [0, -1]):
        with pytest.raises(ConfigError, match="not a path"):
            session.commit(rows)


def test_a_session_is_scored_once_a_pass_and_only_by_its_own_target(native):
    target = native(llama())
    session, _ = target.prefill(text(3), 4)
    with pytest.raises(ConfigError, match="another target"):
        native(llama()).verify([(session, TREE)])
    with pytest.raises(ConfigError, match="only one block"):
        target.verify([(session, TREE), (session, TREE)])
    assert target.verify([]) == []
