import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import GenerationConfig

from draftgate import Batch, Draft, FunctionDrafter, PromptLookup, generate, load_target
from draftgate.decoding.options import Options
from draftgate.decoding.sampling import DraftSampler, choose_token
from draftgate.decoding.streams import SeededStream, Streams
from draftgate.decoding.transform import Transform
from draftgate.errors import ConfigError, UnsupportedError
from draftgate.subjects.engine.stochastic.enumerable import P, Q, chain, small_case
from draftgate.subjects.engine.stochastic.reference import warped
from draftgate.targets.stock.engine import TransformersTarget
from draftgate.targets.tiny import tiny_model

PROMPT = [5, 6, 7, 5, 6, 7, 5]


@pytest.fixture(scope="module")
def target():
    return load_target("builtin:tiny")


@pytest.mark.parametrize("spread", [0.05, 2.5, 8.0])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "min_p"),
    [
        (0.7, None, None, None),
        (1.0, 40, None, None),
        (1.0, 10**6, 0.9, None),
        (1.5, None, 0.999, None),
        (0.6, 20, 0.8, 0.1),
        (1.0, None, 1e-9, None),
    ],
)
def test_the_transform_equals_the_frameworks_warpers(
    spread, dtype, temperature, top_k, top_p, min_p
):
    logits = (spread * torch.randn(5000, generator=torch.Generator().manual_seed(1))).to(dtype)
    logits[::7] = -torch.inf
    config = GenerationConfig(do_sample=True, min_p=min_p)
    expected = warped(config, Options(temperature=temperature, top_k=top_k, top_p=top_p), logits)
    before = logits.clone()
    law = Transform.resolve(config, temperature, top_k, top_p)(logits)
    assert abs(law - expected).sum() / 2 < 1e-6
    assert not law[expected == 0].any()
    assert torch.equal(logits, before)


def test_each_law_is_the_one_that_the_framework_samples_from_under_the_checkpoints_settings():
    model, laws = tiny_model(), []
    settings = {"repetition_penalty": 1.4, "top_k": 30, "top_p": 0.9, "min_p": 0.2}
    model.generation_config.update(do_sample=True, temperature=0.1, **settings)
    batch = Batch(TransformersTarget(model))
    request = batch.add(PROMPT, max_new_tokens=6, drafter=PromptLookup(), temperature=0.8, seed=0)
    real = request.sampler.transform
    request.sampler.transform = lambda logits: laws.append(real(logits)) or laws[-1]
    while batch:
        batch.step()
    tokens, judge = request.result().tokens, tiny_model()
    assert len(laws) == len(tokens) == 6
    for count, law in enumerate(laws):
        scores = judge.generate(
            torch.tensor([PROMPT + tokens[:count]]),
            max_new_tokens=1,
            do_sample=True,
            temperature=0.8,
            output_scores=True,
            return_dict_in_generate=True,
            **settings,
        ).scores[0][0]
        assert law == pytest.approx(scores.softmax(-1).numpy(), abs=1e-5)


def test_arguments_override_the_checkpoint_and_there_is_no_implicit_top_k():
    config = GenerationConfig(do_sample=True, top_k=5, top_p=0.5)
    assert Transform.resolve(config, 1, None, None) == Transform(1, 5, 0.5)
    assert Transform.resolve(config, 1, 0, 1) == Transform(1)
    assert Transform.resolve(tiny_model().generation_config, 1, None, None) == Transform(1)


@pytest.mark.parametrize("name", ["typical_p", "epsilon_cutoff", "eta_cutoff", "top_h"])
def test_other_warpers_are_refused_by_name_only_when_sampling(name):
    table = small_case("", P, None, config=GenerationConfig(do_sample=True, **{name: 0.5})).target
    assert len(generate(table, [0], 3).tokens) == 3
    with pytest.raises(UnsupportedError, match=name):
        generate(table, [0], 3, temperature=1)


@pytest.mark.parametrize("logits", [[0, torch.nan], [0, torch.inf], [-torch.inf] * 2])
def test_logits_without_a_law_are_refused(logits):
    with pytest.raises(UnsupportedError, match="cannot sample"):
        Transform(1)(torch.tensor(logits))


@pytest.mark.parametrize("options", [{"temperature": 1e-300}, {"temperature": 2, "top_k": 1}])
def test_the_coldest_sampling_is_greedy(target, options):
    sampled = generate(target, PROMPT, 24, drafter=PromptLookup(), **options)
    assert sampled.tokens == generate(target, PROMPT, 24).tokens


def test_a_pick_follows_its_weights_across_groups_and_never_takes_a_zero():
    weights, stream = np.zeros(600, np.float32), SeededStream(0, "test")
    weights[[0, 255, 256, 599]] = 1, 2, 3, 4
    counts = Counter(stream.pick(weights) for _ in range(5000))
    assert counts == pytest.approx({0: 500, 255: 1000, 256: 1500, 599: 2000}, abs=120)


def test_a_rejection_by_rounding_alone_keeps_the_token():
    class Never(SeededStream):
        def happens(self, chance):
            return False

    q = np.array([0.25, 0.75], np.float32)
    p = np.array([0.25, np.nextafter(q[1], 0)], np.float32)
    assert choose_token(p, [(1, q)], Streams(*[Never(0, "")] * 3)) == 1


def test_a_seed_repeats_whatever_the_neighbours_and_no_global_generator_moves():
    case = small_case("", P, chain(Q))
    options = {"max_new_tokens": 40, "drafter": chain(Q), "temperature": 1.0}
    before = torch.get_rng_state(), random.getstate(), np.random.get_state()[1].copy()
    batch = Batch(case.target)
    requests = [batch.add([0], seed=seed, **options) for seed in (1, 2, None, None)]
    while batch:
        batch.step()
    outputs = [tuple(request.result().tokens) for request in requests]
    assert outputs[1] == tuple(generate(case.target, [0], seed=2, **options).tokens)
    assert len(set(outputs)) == 4
    assert torch.equal(before[0], torch.get_rng_state())
    assert before[1] == random.getstate()
    assert (before[2] == np.random.get_state()[1]).all()


def test_the_three_streams_differ():
    streams, even = Streams.seeded(0), np.ones(1000)
    each = (streams.drafting, streams.acceptance, streams.correction)
    assert len({(stream.pick(even), stream.pick(even)) for stream in each}) == 3


@pytest.mark.parametrize(
    ("draft", "eos", "branch"),
    [([], [], "plain"), ([1], [], "bonus"), ([1, 0], [], "correct"), ([1, 0], [1], "stop")],
)
@pytest.mark.parametrize("temperature", [0, 1])
def test_the_trace_names_how_a_round_ended(draft, eos, branch, temperature):
    certain, drafter = small_case("", (0, 1, 0), None).target, FunctionDrafter(lambda *_: draft)
    result = generate(certain, [0], 5, drafter=drafter, eos_token_id=eos, temperature=temperature)
    assert result.rounds[0].branch == branch


def test_q_stays_with_its_token_and_a_sampled_tree_is_cut_to_its_first_path():
    draft = Draft([7, 8, 9, 6], [-1, -1, 1, 0], [0.1, 0.9, 0.9, 0.1], q=list("abcd"))
    assert draft.select([1, 2]).q == ["b", "c"]
    assert (draft.best_chain().tokens, draft.best_chain().q) == ([7, 6], ["a", "d"])
    assert replace(draft, q=None).best_chain().tokens == [8, 9]


@pytest.mark.parametrize(("width", "expected"), [(2, [0.5, 0.5, 0, 0]), (8, [0.25] * 4)])
def test_a_drafters_logits_are_fitted_to_the_targets_vocabulary(width, expected):
    sampler = DraftSampler(SeededStream(0, ""), Transform(1), lambda logits, _: logits, 4)
    assert sampler.law(torch.zeros(width), ()).tolist() == expected


@pytest.mark.parametrize(
    "draft",
    [
        Draft([3], q=[np.array([0.5, 0.5, 0])]),
        Draft([2], q=[np.array([0.5, 0.5, 0])]),
        Draft([0], q=[np.array([0.5, 0.6, 0])]),
        Draft([0], q=[np.array([0.5, 0.5])]),
        Draft([0], q=[]),
    ],
)
def test_a_bad_sampled_draft_is_an_error_but_an_undeclared_q_is_ignored(draft):
    table, drafter = small_case("", P, None).target, FunctionDrafter(lambda *_: draft)
    assert len(generate(table, [0], 4, drafter=drafter, temperature=1, seed=0).tokens) == 4
    drafter.proposal_law = "sequential"
    with pytest.raises(ConfigError, match="would bias"):
        generate(table, [0], 4, drafter=drafter, temperature=1, seed=0)
    drafter.proposal_law = "lucky"
    with pytest.raises(ConfigError, match="proposal_law"):
        generate(table, [0], 4, drafter=drafter, temperature=1)


def test_lenience_is_off_by_default_accepts_more_and_is_labelled():
    exact = small_case("", P, chain(Q), 200)
    lenient = replace(exact, options=replace(exact.options, lenience=0.6))
    results = [case.decode(Streams.seeded(0)) for case in (exact, lenient)]
    assert [result.approximate for result in results] == [False, True]
    assert len(results[1].rounds) < len(results[0].rounds)


@pytest.mark.parametrize(("temperature", "lenience"), [(0, 0.1), (1, 1), (1, -0.1), (1, "some")])
def test_a_bad_lenience_is_refused(temperature, lenience):
    with pytest.raises(ConfigError, match="lenience"):
        Options(temperature=temperature, lenience=lenience)
