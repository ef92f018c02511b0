from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from draftgate.errors import ConfigError, InputError, UnsupportedError
from draftgate.ncm.cache import NoCache, PrefixCache
from draftgate.ncm.config import CodecConfig, GeneratorConfig
from draftgate.ncm.generator import Prefix
from draftgate.ncm.model import NextConceptModel, level_streams, sample

CODEC = CodecConfig(5, (2, 3, 8), 8, 16, 2, encoder_layers=1, decoder_layers=1)
GENERATOR = GeneratorConfig(6, 7, width=16, heads=2, layers=2)
TOKENS = torch.arange(24).reshape(4, 6) % 7


@pytest.fixture
def model():
    return NextConceptModel(CODEC, GENERATOR)


def test_weights_follow_the_seed_and_leave_the_global_stream_alone():
    before = torch.get_rng_state()
    a, b, c = (NextConceptModel(CODEC, GENERATOR, s).generator.queries for s in (1, 1, 2))
    assert torch.equal(a, b)
    assert not torch.equal(a, c)
    assert torch.equal(torch.get_rng_state(), before)


def test_teacher_forced_logits_equal_per_level_logits(model):
    prefix = Prefix.of(TOKENS)
    stepped = model.generate(prefix, temperature=1.0)
    split = model.teacher_force(prefix, stepped.codes, NoCache())
    assert all(map(torch.equal, split, stepped.code_logits))
    torch.testing.assert_close(model.teacher_force(prefix, stepped.codes), stepped.code_logits)


def test_a_level_cannot_see_its_own_codes_or_later_ones(model):
    codes = model.generate(Prefix.of(TOKENS)).codes
    changed = [codes[0], (codes[1] + 1) % 8, (codes[2] + 1) % 8]
    before, after = (model.teacher_force(Prefix.of(TOKENS), c) for c in (codes, changed))
    assert list(map(torch.equal, before, after)) == [True, True, False]


def test_generation_decodes_the_hierarchy_as_the_codec_does(model):
    blocks = torch.arange(16).reshape(2, 8) % 5
    reconstruction = None
    for level, codes in enumerate(model.codec.encode(blocks)):
        reconstruction = model.codec.quantizer.add_level(reconstruction, level, codes)
    torch.testing.assert_close(model.codec.decode(reconstruction), model.codec(blocks)[0])


def test_learned_resampling_starts_as_averaging_and_repetition_and_gets_gradients(model):
    resampling, x = model.codec.quantizer.levels[0].resampling, torch.randn(3, 8, 16)
    torch.testing.assert_close(resampling.down(x), F.avg_pool1d(x.mT, 4).mT)
    torch.testing.assert_close(resampling.up(x[:, :2]), x[:, :2].repeat_interleave(4, 1))
    model.codec(torch.arange(16).reshape(2, 8) % 5)[1].backward()
    assert resampling.gather.grad.any()
    assert resampling.spread.grad.any()


def test_a_level_is_interpolated_and_averaged_with_its_own_convolution(model):
    level, vectors = model.codec.quantizer.levels[1], torch.randn(2, 3, 16)
    spread = F.interpolate(vectors.mT, 8, mode="linear")
    kernel = level.smoothing.weight.unflatten(1, (3, 16)).mT
    smoothed = F.conv1d(spread, kernel, level.smoothing.bias, padding=1)
    torch.testing.assert_close(level.expand(vectors), (spread + smoothed).mT / 2)


def test_dead_codebook_entries_restart_until_every_cluster_has_one(model):
    codebook, vectors = model.codec.quantizer.levels[1].codebook, 10 + torch.eye(16)[:4]
    torch.manual_seed(0)
    for _ in range(200):
        codebook.follow(vectors)
    torch.testing.assert_close(
        codebook.entries[codebook.nearest(vectors)], vectors, atol=1e-2, rtol=0
    )


def test_sampling_follows_the_seed(model):
    a, b, c = (model.generate(Prefix.of(TOKENS), temperature=1.0, seed=s) for s in (1, 1, 2))
    assert torch.equal(a.codes[-1], b.codes[-1])
    assert not torch.equal(a.codes[-1], c.codes[-1])


def test_sampling_draws_from_the_tempered_softmax():
    logits = torch.tensor([0.0, 0.5, 1.0])
    drawn = sample(logits.expand(20_000, 3), 0.5, level_streams(0, 1)[0])
    torch.testing.assert_close(
        drawn.bincount() / 20_000, (2 * logits).softmax(0), atol=0.01, rtol=0
    )


def test_padding_may_hold_any_id(model):
    mask = torch.arange(6) < torch.tensor([[2], [6], [1], [4]])
    a, b = (model.generate(Prefix.of(TOKENS.masked_fill(~mask, pad), mask)) for pad in (3, -100))
    assert all(map(torch.equal, a.code_logits, b.code_logits))


def test_a_cache_refuses_a_second_generation(model):
    cache = PrefixCache()
    model.generate(Prefix.of(TOKENS), lambda: cache)
    with pytest.raises(InputError, match="one generation"):
        model.generate(Prefix.of(TOKENS), lambda: cache)


def test_no_tensor_is_made_off_the_models_device(model):
    mask = torch.ones(4, 6, dtype=torch.bool)
    prefix, wanted = Prefix.of(TOKENS, mask), model.generate(Prefix.of(TOKENS, mask)).tokens
    with torch.device("meta"):
        for path in (PrefixCache, None):
            assert torch.equal(model.generate(prefix, path).tokens, wanted)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Prefix(2), "needs prefix tokens"),
        (lambda: Prefix.of(TOKENS + 1), "from 0 to 6"),
        (lambda: Prefix.of(TOKENS.repeat(1, 2)), "1 to 6 tokens"),
        (lambda: Prefix.of(TOKENS[0]), "batch, length"),
        (lambda: Prefix.of(TOKENS, TOKENS < 0), "keep a token"),
        (lambda: Prefix.of(TOKENS, TOKENS[:1] > 0), "same shape"),
    ],
)
def test_bad_prefixes_are_refused(model, make, message):
    with pytest.raises(InputError, match=message):
        model.generate(make())


def test_block_causal_attention_is_refused():
    with pytest.raises(UnsupportedError, match="block_diagonal"):
        replace(GENERATOR, attention="block_causal")


@pytest.mark.parametrize(
    "change",
    [{"levels": ()}, {"levels": (2, 2, 8)}, {"levels": (3, 8)}, {"heads": 3}, {"width": 0}],
)
def test_impossible_shapes_are_refused(change):
    with pytest.raises(ConfigError):
        replace(CODEC, **change)
