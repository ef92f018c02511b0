import pytest
import torch

from draftgate.drafters.learned.head import HeadDrafter
from draftgate.drafters.learned.head_model import FeatureHead, HeadConfig
from draftgate.drafters.learned.head_native import NativeCache
from draftgate.errors import ConfigError

WIDTH, VOCABULARY = 40, 90


def random_head(tied=True, vocab_size=37):
    """Its weights are exact in both bfloat16 and float16, so neither path rounds them."""
    torch.manual_seed(0)
    head = FeatureHead(HeadConfig("post_norm", VOCABULARY, WIDTH, tied, vocab_size, 3, 6, 21))
    head.requires_grad_(False)
    for weight in (*head.parameters(), head.embedding, head.output):
        weight.copy_(torch.randint(-16, 17, weight.shape) / 64)
    head.layer.match *= 16
    head.tokens.copy_(torch.randperm(VOCABULARY)[:vocab_size])
    for moments in (head.read_moments, head.state_moments, head.embedding_moments):
        moments[0], moments[1] = torch.randn(WIDTH) / 4, 2.0 ** torch.randint(-2, 1, (WIDTH,))
    return head


@pytest.mark.parametrize(("tied", "vocab_size", "threads"), [(True, 37, 1), (False, 2, 3)])
def test_the_kernel_and_torch_offer_the_same_candidates(monkeypatch, tied, vocab_size, threads):
    head = random_head(tied, vocab_size)
    native = HeadDrafter(head).source([])
    monkeypatch.setenv("CC", "/nonexistent")
    portable = HeadDrafter(head).source([])
    assert isinstance(native, NativeCache)
    assert not isinstance(portable, NativeCache)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    history = torch.cat([torch.randint(4, (40,)), torch.randint(VOCABULARY, (260,))]).tolist()
    features, read = 2 * torch.randn(300, WIDTH), 0
    wide = [(token,) for token in range(14)]  # More than the kernel takes at once.
    for length in (2, 3, 35, 35, 300):  # The last outgrows the cache.
        for source in (native, portable):
            source.read(features[read : length - 1])
            source.advance(history[:length])
        read = length - 1
        for wave in ([()], wide, [(1, 2), (13, 89)], [(1, 2, 3), (0, 0)]):
            for ours, theirs in zip(native.expand(wave), portable.expand(wave), strict=True):
                assert ours == pytest.approx(theirs, abs=1e-4)


def test_unread_features_and_unknown_tokens_are_refused():
    source = HeadDrafter(random_head()).source([])
    with pytest.raises(ConfigError, match="must read the features"):
        source.advance([1, 2])
    source.read(torch.zeros(1, WIDTH))
    source.advance([1, VOCABULARY])
    with pytest.raises(ConfigError, match="token 90"):
        source.expand([()])
    source.advance([1, 2])
    source.expand([()])
    with pytest.raises(ConfigError, match="token -1"):
        source.expand([(-1,)])
