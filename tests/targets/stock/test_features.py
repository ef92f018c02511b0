import pytest
import torch
from support.families import FAMILIES

from draftgate.targets.protocol import Block

FINAL_NORMS = ("norm", "ln_f", "norm_f", "embedding_norm", "final_layernorm")


@pytest.mark.parametrize("family", FAMILIES)
@torch.inference_mode()
def test_each_session_gets_its_own_side_of_the_final_norm(pair_of, text, family):
    pair, tokens = pair_of(family), text(8)
    body = pair.reference.base_model
    norm = next(getattr(body, name) for name in FINAL_NORMS if hasattr(body, name))
    expected = body(torch.tensor([tokens]), use_cache=False).last_hidden_state[0]
    post, _ = pair.target.prefill(tokens[:5], 8, "post_norm")
    pre, _ = pair.target.prefill(tokens[:2], 8, "pre_norm")
    plain, _ = pair.target.prefill(tokens[:3], 8)
    torch.testing.assert_close(post.features, expected[:5], rtol=0, atol=1e-4)
    blocks = [Block.chain(tokens[3:4]), Block.chain(tokens[5:]), Block.chain(tokens[2:6])]
    pair.target.verify(list(zip([plain, post, pre], blocks, strict=True)))
    post.commit([0])
    assert plain.features is None
    torch.testing.assert_close(post.features, expected[5:], rtol=0, atol=1e-4)
    torch.testing.assert_close(norm(pre.features), expected[2:6], rtol=0, atol=1e-4)
    assert not torch.allclose(pre.features, expected[2:6], atol=1e-2)


@pytest.mark.parametrize("family", FAMILIES)
@torch.inference_mode()
def test_a_session_gets_the_inputs_of_the_layers_that_it_asks_for(pair_of, text, family):
    pair, tokens = pair_of(family), text(8)
    body, last, inputs = pair.reference.base_model, pair.target.anatomy.layers, []
    layers = body.h if hasattr(body, "h") else body.layers

    def note(_, given, named):
        inputs.append((given[0] if given else named["hidden_states"])[0].clone())

    hooks = [layer.register_forward_pre_hook(note, with_kwargs=True) for layer in layers]
    body(torch.tensor([tokens]), use_cache=False)
    for hook in hooks:
        hook.remove()
    inputs.append(pair.target.prefill(tokens, 0, "pre_norm")[0].features)
    session, plain = (pair.target.prefill(tokens[:5], 8, kind)[0] for kind in ((1, 0, last), None))
    prompt = session.features
    pair.target.verify([(one, Block.chain(tokens[5:])) for one in (plain, session)])
    expected = torch.cat([inputs[1], inputs[0], inputs[last]], 1)
    torch.testing.assert_close(
        torch.cat([prompt, session.features]), expected, rtol=1e-4, atol=1e-4
    )
