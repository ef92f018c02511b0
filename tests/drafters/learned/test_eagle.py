import pytest
import torch
from support.heads import random_head

from draftgate.decoding.loop import Batch, generate
from draftgate.drafters.auto import Auto
from draftgate.drafters.learned import eagle
from draftgate.drafters.learned.eagle import EagleDrafter
from draftgate.drafters.learned.eagle_model import default_layers
from draftgate.errors import ConfigError, UnsupportedError
from draftgate.targets.load import load_target
from draftgate.targets.reuse import ReusingTarget

TARGET = load_target("builtin:tiny")
TOKENS = torch.randint(2, 258, (260,), generator=torch.Generator().manual_seed(0)).tolist()
WAVES = [[()], [(4,), (6,)], [(4, 8), (6, 8), (10,)], [(6, 8, 2)]]
OPTIONS = [
    {},
    {"norm_before_residual": True, "norm_output": True},
    {"fc_norm": True, "qk_norm": True, "attention_bias": True},
    {"norm_before_fc": True, "own_embedding": True, "width": 48},
]


def in_torch(model, monkeypatch):
    def unavailable(model):
        raise UnsupportedError("no compiler")

    with monkeypatch.context() as patch:
        patch.setattr(eagle, "NativeEagle", unavailable)
        return EagleDrafter(model, TARGET.anatomy.embed)


def rounds(drafter, lengths=(110, 111, 115, 260), waves=WAVES):
    """Each node's candidates, over rounds that outgrow the cache."""
    features = TARGET.prefill(TOKENS, 0, drafter.features)[0].features
    source, read, found = drafter.source(TOKENS[:2]), 0, {}
    for length in lengths:
        source.read(features[read : length - 1])
        source.advance(TOKENS[:length])
        read = length - 1
        for wave in waves:
            found |= zip([(length, path) for path in wave], source.expand(wave), strict=True)
    return found


def largest_gap(one, other):
    assert all(len(one[node].keys() & other[node].keys()) >= 4 for node in one)
    return max(
        abs(chance / other[node][token] - 1)
        for node in one
        for token, chance in one[node].items()
        if token in other[node]
    )


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_the_kernel_gives_torch_s_chances_but_for_8_bit_rounding(options, threads, monkeypatch):
    model = random_head(**options)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    native = rounds(EagleDrafter(model, TARGET.anatomy.embed))
    assert 0 < largest_gap(native, rounds(in_torch(model, monkeypatch))) < 0.06


@pytest.mark.parametrize("native", [True, False])
def test_a_node_sees_its_ancestors_and_no_other_draft(native, monkeypatch):
    model = random_head()
    drafter = EagleDrafter(model, TARGET.anatomy.embed) if native else in_torch(model, monkeypatch)
    alone = rounds(drafter, [115], [[()], [(6,)], [(6, 8)], [(6, 8, 2)]])
    assert largest_gap(alone, rounds(drafter)) < 1e-3
    assert alone[115, (6, 8)] != pytest.approx(rounds(drafter)[115, (4, 8)])


@pytest.mark.parametrize("engine", ["fused", "transformers"])
@pytest.mark.parametrize("shape", ["chain", "tree"])
def test_it_changes_no_token_alone_merged_or_beside_other_requests(engine, shape):
    target = load_target("builtin:tiny", engine)
    drafter = EagleDrafter(random_head(), target.anatomy.embed, shape)
    batch = Batch(target)
    requests = [
        batch.add(TOKENS[:9], max_new_tokens=20, drafter=one)
        for one in (drafter, Auto(learned=drafter), None)
    ]
    while len(batch):
        batch.step()
    alone, merged, plain = (request.result() for request in requests)
    assert alone.tokens == merged.tokens == plain.tokens
    assert alone.rounds[0].drafted > 1


def test_a_reused_prompt_gives_the_same_layers_as_a_fresh_one():
    target = ReusingTarget(TARGET, 1 << 24)
    generate(target, TOKENS[:30], 2)
    first, second = (target.prefill(TOKENS[:length], 0, (1, 0))[0] for length in (35, 40))
    assert (first.reused, second.reused) == (0, 35)
    assert torch.equal(second.features, TARGET.prefill(TOKENS[:40], 0, (1, 0))[0].features)
    assert target.prefill(TOKENS[:40], 0)[0].reused == 39


def test_it_refuses_a_history_whose_features_it_has_not_read():
    source = EagleDrafter(random_head(), TARGET.anatomy.embed).source([1, 2])
    with pytest.raises(ConfigError, match="must read the features"):
        source.advance([1, 2, 3])
    with pytest.raises(ConfigError, match="another target"):
        source.read(torch.zeros(2, 48))


def test_the_default_layers_are_the_published_ones_and_exist_in_any_target():
    assert default_layers(32) == [2, 16, 29]
    for count in range(2, 12):
        low, middle, high = default_layers(count)
        assert 0 <= low < middle < high <= count
