from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

from draftgate import generate, load_drafter, load_target
from draftgate.targets.checkpoint import load_model
from draftgate.training.drafting.assistant import AssistantRecipe, train_assistant
from draftgate.training.drafting.codec import NcmRecipe, train_codec
from draftgate.training.drafting.corpus import Corpus
from draftgate.training.drafting.eagle import EagleRecipe, train_eagle
from draftgate.training.drafting.fit import TrainingInputs
from draftgate.training.drafting.frozen import FrozenParts
from draftgate.training.drafting.head import HeadRecipe, train_head
from draftgate.training.drafting.ncm import latent_accuracy, train_ncm
from draftgate.training.drafting.offline import histories
from draftgate.training.drafting.quality import coverage, text_quality
from draftgate.training.drafting.shards import read_shard
from draftgate.training.drafting.teacher import record, teach_shard

TINY, KINDS, TOKENS = "builtin:tiny", ["eagle", "head", "assistant", "ncm"], 16
PROMPTS = torch.randint(2, 40, (3, 6), generator=torch.Generator().manual_seed(0)).tolist()
BUDGET = {"steps": 2, "streams": 2, "positions": 8, "learning_rate": 1e-2, "time_limit_s": 120}
BUDGET |= {"evaluations": 1, "tune_positions": 2, "vocab_size": 200}
CODEC = {"codec_steps": 2, "codec_time_limit_s": 120, "target_features": True}


def run_pilot(device, dtype, folder):
    """The target is in `dtype`, and so is the arithmetic of training."""
    target, shard = load_target(TINY, dtype=dtype, device=device), folder / "shard"
    teach_shard(target, PROMPTS[:2], shard, max_new_tokens=TOKENS, layers=(0, 1, 2))
    tune = record(target, PROMPTS[2:], max_new_tokens=TOKENS, layers=(0, 1, 2))
    parts = FrozenParts.of(load_model(TINY, None, dtype, device))
    inputs = partial(TrainingInputs, [shard], tune, parts, seed=0)
    budget = BUDGET | {"precision": dtype}
    head = HeadRecipe(**budget, heads=2, head_size=8, hidden=64)
    assistant = AssistantRecipe(**budget, width=32, layers=1)
    ncm = NcmRecipe(**budget, **CODEC, history=4, width=32, layers=1)
    codec = train_codec(ncm, inputs(folder / "ncm"))
    trained = {
        "eagle": train_eagle(EagleRecipe(**budget), inputs(folder / "eagle")),
        "head": train_head(head, inputs(folder / "head")),
        "assistant": train_assistant(assistant, inputs(folder / "assistant")),
        "ncm": train_ncm(ncm, inputs(folder / "ncm"), codec.path),
    }
    return SimpleNamespace(**locals())


@pytest.fixture(scope="module")
def there(device, tmp_path_factory):
    return run_pilot(device, "float32", tmp_path_factory.mktemp("device"))


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    return run_pilot("cpu", "float32", tmp_path_factory.mktemp("cpu"))


def first_loss(trained):
    return next(point.value for point in trained.run.curve if point.metric == "batch_loss")


def test_teacher_data_is_that_of_the_cpu(there, on_cpu):
    ours, theirs = read_shard(there.shard), read_shard(on_cpu.shard)
    assert ours.sha256 == theirs.sha256
    for one, other in zip(ours.streams, theirs.streams, strict=True):
        torch.testing.assert_close(one.pre_norm, other.pre_norm, atol=1e-3, rtol=2e-3)


def test_a_drafter_can_write_part_of_the_teacher_s_text(there, tmp_path):
    rollout = load_drafter(there.trained["assistant"].path, there.target)
    cost = teach_shard(
        there.target, PROMPTS[:1], tmp_path / "shard", max_new_tokens=TOKENS, rollout=rollout
    )
    assert cost.drafter_tokens > 0


def test_a_loss_that_draws_nothing_is_that_of_the_cpu(there, on_cpu):
    ours, theirs = (first_loss(pilot.trained["assistant"]) for pilot in (there, on_cpu))
    assert ours == pytest.approx(theirs, rel=1e-3)


def test_training_in_bfloat16_starts_near_training_in_float32(device, there, tmp_path):
    rounded = run_pilot(device, "bfloat16", tmp_path)
    for kind, trained in rounded.trained.items():
        assert first_loss(trained) == pytest.approx(first_loss(there.trained[kind]), rel=0.25)
        drafter = load_drafter(trained.path, rounded.target)
        assert generate(rounded.target, PROMPTS[2], 4, drafter=drafter).rounds[0].drafted


@pytest.mark.parametrize("kind", KINDS)
def test_a_trained_drafter_drafts_on_the_device_and_changes_no_token(device, there, kind):
    drafter, prompt = load_drafter(there.trained[kind].path, there.target), PROMPTS[2]
    assert {tensor.device.type for tensor in drafter.model.state_dict().values()} == {device}
    for one in (drafter, load_drafter("auto", there.target, learned=drafter)):
        result = generate(there.target, prompt, 6, drafter=one, max_draft=4)
        assert result.tokens == there.tune[0].outputs[:6].tolist()
    sampled = generate(there.target, prompt, 4, drafter=drafter, temperature=1.0, seed=0)
    assert sampled.rounds[0].drafted > 0


@pytest.mark.filterwarnings("ignore:no C compiler")
@pytest.mark.parametrize("kind", KINDS)
def test_its_file_drafts_and_is_judged_alike_on_the_cpu(there, on_cpu, kind, monkeypatch):
    monkeypatch.setenv("CC", "/nonexistent")  # The head's C kernel rounds its weights otherwise.

    def judged(pilot):
        drafter = load_drafter(there.trained[kind].path, pilot.target, shape="chain")
        streams, source = there.tune, drafter.raw_source(PROMPTS[2])
        ((_, history),) = histories(drafter, source, streams[0], pilot.parts, [5])
        source.advance(history)
        chances = [sorted(source.expand([path])[0].values()) for path in ((), (5,))]
        quality = text_quality(drafter, pilot.target, streams, pilot.parts, tokens=3)
        latents = latent_accuracy(drafter, streams, pilot.parts) if kind == "ncm" else None
        return [*chances[0], *chances[1], quality.perplexity], coverage(drafter, streams), latents

    (figures, *counts), (expected, *expected_counts) = judged(there), judged(on_cpu)
    assert figures == pytest.approx(expected, rel=0.02)
    assert counts == expected_counts


def test_an_interrupted_run_resumes_with_the_device_s_random_state(there, tmp_path, monkeypatch):
    recipe = replace(there.head, steps=4, evaluations=2, features="pre_norm")
    whole, examples = train_head(recipe, there.inputs(tmp_path / "whole")), Corpus.examples
    with monkeypatch.context() as patch:
        patch.setattr(Corpus, "examples", lambda *a: examples(*a) if a[2] < 4 else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train_head(recipe, there.inputs(tmp_path / "cut"))
    assert "random/device" in load_file(tmp_path / "cut" / "drafter.state.safetensors")
    resumed = train_head(recipe, there.inputs(tmp_path / "cut"))
    values = [[point.value for point in one.run.curve] for one in (resumed, whole)]
    assert values[0] == pytest.approx(values[1], rel=1e-4)  # CUDA adds in no fixed order.
