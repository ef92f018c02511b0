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
