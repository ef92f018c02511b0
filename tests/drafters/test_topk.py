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


@pytest.mark.parametrize(
    "view", [lambda x: x[:, :300], lambda x: x[:, ::2], lambda x: x.T, torch.Tensor.double]
)
def test_any_layout_or_dtype_gives_the_same(view):
    logits = view(torch.randn(9, 320, generator=torch.Generator().manual_seed(0)))
    assert top_k(logits, 4)[1].tolist() == logits.topk(4).indices.tolist()


def test_a_row_with_few_allowed_tokens_lists_those_first():
    logits = torch.full((1, 300), -torch.inf)
    logits[0, [299, 70]] = torch.tensor([1.0, 2.0])
    values, ids = top_k(logits, 3)
    assert (ids[0, :2].tolist(), values[0].tolist()) == ([70, 299], [2, 1, -torch.inf])
