import pytest
import torch

from draftgate.drafters.topk import top_k


@pytest.mark.parametrize("vocab", [5, 258, 49152])
def test_it_equals_the_frameworks_top_k_and_leaves_the_logits_alone(vocab):
    logits = torch.randn(4, vocab, generator=torch.Generator().manual_seed(vocab))
    before, expected = logits.clone(), logits.topk(min(8, vocab))
    values, ids = top_k(logits, 8)
    assert ids.tolist() == expected.indices.tolist()
    assert values.tolist() == expected.values.tolist()
    assert torch.equal(logits, before)
