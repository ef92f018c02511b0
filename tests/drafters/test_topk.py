import pytest
import torch

from draftgate.drafters.topk import top_k


@pytest.mark.parametrize("vocab", [5, 258, 1024, 49152, 50257])
def test_it_equals_a_top_k_over_the_whole_vocabulary(vocab):
    logits = torch.randn(4, vocab, generator=torch.Generator().manual_seed(vocab))
    logits[1, -3:] += 20  # Past the last whole stripe.
    logits[2, :: max(vocab // 64, 1)] += 20  # All in one column.
    logits[3, :8] += 20  # All in one stripe.
    values, ids = top_k(logits, 8)
    expected = logits.topk(min(8, vocab))
    assert ids.tolist() == expected.indices.tolist()
    assert values.tolist() == expected.values.tolist()
