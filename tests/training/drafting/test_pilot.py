from collections import Counter
from dataclasses import replace

import pytest
import torch

from draftgate.decoding.loop import generate
from draftgate.decoding.options import Options
from draftgate.drafters.auto import Auto
from draftgate.drafters.function import FunctionDrafter
from draftgate.drafters.learned.file import load_learned
from draftgate.drafters.policies import with_policy
from draftgate.errors import ConfigError, InputError, UnsupportedError
from draftgate.subjects.engine.stochastic.case import Scenario
from draftgate.subjects.engine.stochastic.exact import every_path
from draftgate.targets.fused.engine import FusedTarget
from draftgate.targets.load import load_target
from draftgate.targets.tiny import tiny_model, tiny_tokenizer
from draftgate.training.drafting import head as head_training
from draftgate.training.drafting import unrolling
from draftgate.training.drafting.bigram import Bigram
from draftgate.training.drafting.calibrate import fit_calibration
from draftgate.training.drafting.corpus import Corpus, Examples
from draftgate.training.drafting.fit import Learner, Recipe, fit, precision_on
from draftgate.training.drafting.ncm import latent_accuracy, train_ncm
from draftgate.training.drafting.offline import live_positions, offline_rounds
from draftgate.training.drafting.quality import coverage, text_quality
from draftgate.training.drafting.teacher import teach_shard

KINDS = ["eagle", "head", "assistant", "ncm"]


def load(pilot, kind, **options):
    return load_learned(pilot.trained[kind].path, pilot.target, **options)


@pytest.mark.parametrize("shape", ["chain", "leaf_fill", "tree"])
@pytest.mark.parametrize("kind", KINDS)
def test_live_and_offline_rounds_are_equal_on_the_same_positions(pilot, kind, shape):
    drafter = with_policy(load(pilot, kind, shape=shape), tau=0.1 * (shape == "leaf_fill"))
    live = [generate(pilot.target, p, 24, drafter=drafter, max_draft=5) for p in pilot.prompts[48:]]
    assert [result.tokens for result in live] == [s.outputs.tolist() for s in pilot.tune]
    settings = {"max_draft": 5, "max_new_tokens": 24, "eos_ids": [1]}
    positions = [live_positions(result) for result in live]
    offline = offline_rounds(drafter, pilot.tune, pilot.parts, positions=positions, **settings)
    rounds = [round_ for result in live for round_ in result.rounds]
    counts = [[(r.drafted, r.depth, r.accepted) for r in side] for side in (rounds, offline)]
    assert counts[0] == counts[1]
    assert any(round_.drafted for round_ in offline)


@pytest.mark.parametrize("kind", KINDS)
def test_each_merges_with_the_free_drafters_and_drafts_when_sampling(pilot, kind):
    prompt, drafter = pilot.prompts[48], load(pilot, kind)
    merged = generate(pilot.target, prompt, 24, drafter=Auto(learned=drafter))
    assert merged.tokens == pilot.tune[0].outputs.tolist()
    sampled = generate(pilot.target, prompt, 8, drafter=drafter, temperature=1.0, seed=0)
    assert sampled.rounds[0].drafted > 0
    assert sampled.rounds[0].origin.endswith("sampled") == (kind == "ncm")


def test_over_every_branch_the_sampled_ncm_keeps_the_target_s_law(pilot, monkeypatch):
    monkeypatch.setattr("draftgate.drafters.learned.ncm._Sampled.seeds", 2)
    sampling = {"temperature": 1.0, "top_k": 2, "max_new_tokens": 3, "eos_token_id": []}

    def law(drafter):
        case = Scenario("", pilot.target, pilot.prompts[48], Options(drafter=drafter, **sampling))
        found, drafted = Counter(), 0
        for chance, result in every_path(case):
            found[tuple(result.tokens)] += chance
            drafted += result.rounds[0].drafted
        assert bool(drafted) == (drafter is not None)
        return found

    assert law(load(pilot, "ncm")) == pytest.approx(law(None), abs=1e-5)


def test_the_head_drafts_with_the_states_that_it_was_trained_on(pilot, monkeypatch):
    monkeypatch.setenv("CC", "/nonexistent")  # The C kernel is compared with this path elsewhere.
    drafter, stream = load(pilot, "head"), pilot.tune[0]
    tokens = torch.cat([stream.tokens[:9], stream.tokens[:9]])  # Repeats, so that rows match.
    stream = replace(stream, tokens=tokens, scaled=stream.scaled[:17], scales=stream.scales[:17])
    steps, step = [], drafter.model.layer.step
    drafter.model.layer.step = lambda *given: steps.append(step(*given)) or steps[-1]
    monkeypatch.setattr(unrolling, "NOISE", 0.0)
    examples = Examples([stream], torch.tensor([[14]]), torch.tensor([[True]]))
    head_training.HeadLoss(drafter.model, pilot.parts)(examples)
    source, features = drafter.source([]), pilot.parts.features(stream, "post_norm")
    for start, length in ((0, 7), (6, 14)):  # The first round's draft is rejected.
        source.read(features[start : length - 1])
        source.advance(tokens[:length].tolist())
        for depth in range(3):
            source.expand([tuple(tokens[14 : 14 + depth].tolist())])
    for (trained, _), (live, _) in zip(steps[:3], steps[-3:], strict=True):
        torch.testing.assert_close(live, trained[0], atol=1e-2, rtol=0)


def test_a_file_is_bound_to_its_target_and_tokenizer_but_not_to_an_engine(pilot):
    path = pilot.trained["head"].path
    assert load_learned(path, load_target("builtin:tiny", "transformers")).name == "head"
    model, tokenizer = tiny_model().requires_grad_(False), tiny_tokenizer()
    tokenizer.add_tokens(["new"])
    with pytest.raises(UnsupportedError, match="another tokenizer"):
        load_learned(path, FusedTarget(model, tokenizer))
    model.model.layers[0].mlp.down_proj.weight *= 1.05
    with pytest.raises(UnsupportedError, match="another target"):
        load_learned(path, FusedTarget(model))
    with pytest.raises(InputError, match="not a draftgate-drafter"):
        load_learned(pilot.shards[0], pilot.target)
    with pytest.raises(ConfigError, match="no option width"):
        load_learned(path, pilot.target, width=3)


def test_the_checkpoint_with_the_best_acceptance_is_kept_though_the_loss_falls_on(pilot, tmp_path):
    good = load(pilot, "head", shape="chain")
    bad = load(pilot, "head", shape="chain")
    bad.tokens, bad.slots = [0] * len(bad.tokens), dict.fromkeys(range(258), 0)
    model, drafters = torch.nn.Linear(1, 1), iter([good, bad, good])
    recipe = replace(pilot.recipes["head"], steps=4)

    def loss(step):
        return model.weight.sum()

    learner = Learner(model, loss, lambda: next(drafters), pilot.inputs(tmp_path), recipe)
    run = fit(learner, Corpus(pilot.shards)).run
    early, late = (point.value for point in run.curve if point.metric == "train_loss")
    assert late < early
    assert run.kept_step == 2


def test_an_interrupted_run_resumes_to_the_same_file(pilot, tmp_path, monkeypatch):
    recipe = replace(pilot.recipes["head"], steps=6, features="pre_norm")
    whole = head_training.train_head(recipe, pilot.inputs(tmp_path / "whole"))
    examples = Corpus.examples
    with monkeypatch.context() as patch:
        patch.setattr(Corpus, "examples", lambda *a: examples(*a) if a[2] < 5 else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            head_training.train_head(recipe, pilot.inputs(tmp_path / "cut"))
    resumed = head_training.train_head(recipe, pilot.inputs(tmp_path / "cut"))
    assert resumed.path.read_bytes() == whole.path.read_bytes()


def test_an_on_policy_ncm_records_who_wrote_its_histories(pilot, tmp_path):
    base, shard = load(pilot, "ncm"), tmp_path / "shard"
    recipe = replace(pilot.recipes["ncm"], steps=2, histories="on_policy", target_features=True)
    with pytest.raises(ConfigError, match="written by target"):
        train_ncm(recipe, pilot.inputs(tmp_path), pilot.codec.path)
    cost = teach_shard(pilot.target, pilot.prompts[:4], shard, max_new_tokens=24, rollout=base)
    trained = train_ncm(recipe, replace(pilot.inputs(tmp_path), shards=[shard]), pilot.codec.path)
    assert cost.drafter_tokens > 0
    assert trained.history_models == (base.identity,)
    drafter = load_learned(trained.path, pilot.target)
    assert generate(pilot.target, [5, 6], 8, drafter=drafter).rounds[0].drafted == 4


def test_an_ncm_trains_on_logged_responses_but_not_as_on_policy(pilot, tmp_path):
    shard, logged = tmp_path / "shard", [(prompt, [5, 6, 7] * 8) for prompt in pilot.prompts[:4]]
    teach_shard(pilot.target, [], shard, max_new_tokens=24, logged=logged)
    recipe = replace(pilot.recipes["ncm"], steps=2)
    rest = replace(pilot.inputs(tmp_path), shards=[shard]), pilot.codec.path
    with pytest.raises(ConfigError, match="written by log"):
        train_ncm(replace(recipe, histories="on_policy"), *rest)
    assert train_ncm(recipe, *rest).history_models == ("log",)


def test_the_codec_counts_tokens_outside_its_vocabulary_as_misses(pilot):
    found, drafter = pilot.codec.reconstruction, load(pilot, "ncm")
    assert 0 < found.reconstructed <= found.in_vocabulary < found.tokens
    assert found.accuracy == found.reconstructed / found.tokens
    assert coverage(drafter, pilot.tune).coverage == pytest.approx(found.coverage, abs=0.03)
    levels = latent_accuracy(drafter, pilot.tune, pilot.parts)
    assert [row.codes // levels[0].codes for row in levels] == [1, 4]


def test_text_quality_tells_a_loop_from_the_targets_own_text(pilot):
    stuck = FunctionDrafter(lambda history, limit: [7])
    own, looping, head = (
        text_quality(drafter, pilot.target, pilot.tune, pilot.parts, tokens=13)
        for drafter in (None, stuck, load(pilot, "head", shape="chain"))
    )
    assert own.repetition < looping.repetition == pytest.approx(0.9)
    assert own.perplexity < looping.perplexity
    assert head.tokens == 13 * head.texts


def test_the_bigram_drafts_what_followed_most_often(pilot, tmp_path):
    teach_shard(pilot.target, [[5, 6]], tmp_path / "shard", max_new_tokens=3)
    drafted = Bigram([tmp_path / "shard"]).propose([6], 3)
    assert drafted == generate(pilot.target, [5, 6], 3).tokens


def test_calibration_brings_confidence_to_the_observed_rate():
    offered = {1: 0.95, 2: 0.03}
    calibration = fit_calibration([(offered, token) for token in [1] * 6 + [2] + [3] * 3])
    assert calibration.apply(offered) == pytest.approx({1: 0.6, 2: 0.1}, abs=0.03)


@pytest.mark.parametrize(
    ("asked", "has", "used"),
    [
        ("auto", {"avx2": True, "avx512_bf16": False}, "float32"),
        ("auto", {"avx512_bf16": True}, "bfloat16"),
        ("auto", {"amx_bf16": True}, "bfloat16"),
        ("bfloat16", {}, "bfloat16"),
        ("float32", {"avx512_bf16": True}, "float32"),
    ],
)
def test_bfloat16_is_emulated_only_when_asked_for(monkeypatch, asked, has, used):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: has)
    counts = dict.fromkeys(["steps", "streams", "positions", "evaluations", "tune_positions"], 1)
    recipe = Recipe(**counts, learning_rate=1e-3, time_limit_s=1, precision=asked)
    assert recipe.schedule().precision == used


@pytest.mark.parametrize(
    ("place", "used"), [("cuda:0", "float32"), ("cuda:1", "bfloat16"), ("mps", "float32")]
)
def test_auto_precision_asks_the_device_that_trains(monkeypatch, place, used):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": True})
    monkeypatch.setattr(
        torch.cuda, "get_device_capability", {"cuda:0": (7, 5), "cuda:1": (8, 0)}.get
    )
    assert precision_on(place, "auto") == used
