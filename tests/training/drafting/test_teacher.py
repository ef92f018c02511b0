import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from draftgate.decoding.loop import generate
from draftgate.drafters.function import FunctionDrafter
from draftgate.targets.load import load_target
from draftgate.training.drafting.corpus import Corpus
from draftgate.training.drafting.frozen import FrozenParts
from draftgate.training.drafting.shards import read_shard
from draftgate.training.drafting.teacher import could_have_written, teach_shard


@pytest.mark.parametrize("engine", ["fused", "transformers"])
def test_a_shard_holds_the_targets_tokens_features_and_logits(pilot, tmp_path, engine):
    target, prompts = load_target("builtin:tiny", engine), [[5, 6, 7], [9], [8, 8, 3, 4]]
    cost = teach_shard(target, prompts, tmp_path / "shard", max_new_tokens=10, batch=2)
    streams = read_shard(tmp_path / "shard").streams
    assert cost.output_tokens == sum(len(stream.outputs) for stream in streams)
    for prompt, stream in zip(prompts, streams, strict=True):
        assert stream.outputs.tolist() == generate(target, prompt, 10).tokens
        assert stream.top_ids[:, 0].tolist() == stream.outputs.tolist()
        for kind in ("pre_norm", "post_norm"):
            session, logits = target.prefill(stream.tokens[:-1].tolist(), 0, kind)
            stored = pilot.parts.features(stream, kind)
            torch.testing.assert_close(stored, session.features, rtol=1e-3, atol=1e-3)
        torch.testing.assert_close(stream.top_logits[-1], logits.topk(8).values.half())


def test_its_own_answers_are_told_from_answers_to_something_else():
    target, prompts = load_target("builtin:tiny"), [[at, 2 * at, 7] for at in range(5, 21)]
    for options in ({}, {"temperature": 0.5, "top_k": 8}):
        own = [
            generate(target, prompt, 48, eos_token_id=[], seed=prompt[0], **options).tokens
            for prompt in prompts
        ]
        assert could_have_written(target, [*zip(prompts, own, strict=True)])
    other = target.tokenizer.encode("An answer that some other model gave.")
    assert not could_have_written(target, [(prompt, other) for prompt in prompts])


def test_a_rollout_marks_the_drafters_tokens_and_the_target_goes_on_from_them(pilot, tmp_path):
    sevens = FunctionDrafter(lambda history, limit: [7] * limit)
    teach_shard(pilot.target, [[5, 6]], tmp_path / "shard", max_new_tokens=20, rollout=sevens)
    shard = read_shard(tmp_path / "shard")
    (stream,) = shard.streams
    assert shard.history_model != "target"
    assert stream.outputs[stream.by_drafter].tolist() == [7] * 4
    assert stream.outputs[16:].tolist() == generate(pilot.target, stream.tokens[:18], 4).tokens


def test_batches_depend_on_seed_and_step_alone_and_an_epoch_has_every_stream(pilot):
    def batch(corpus, seed, step):
        examples = corpus.examples(seed, step, 4, 8)
        return [tuple(s.tokens.tolist()) for s in examples.streams], examples.positions.tolist()

    corpus = Corpus(pilot.shards)
    epoch = [batch(corpus, 0, step) for step in range(1, 13)]
    assert len({tokens for streams, _ in epoch for tokens in streams}) == 48
    assert batch(Corpus(pilot.shards), 0, 9) == epoch[8] != batch(corpus, 1, 9)


def test_a_start_that_prompts_share_is_not_trained_on(pilot, tmp_path):
    system = [*range(10, 40)]
    prompts = [[*system, 5, 6, 7], [3, 4, 8, 9], [*system, 6, 6]]
    teach_shard(pilot.target, prompts, tmp_path / "shard", max_new_tokens=6)
    corpus = Corpus([tmp_path / "shard"])
    assert corpus.shared == [[30, 0, 30]]
    examples = corpus.examples(0, 1, 3, 64, prompt_weight=1.0)
    firsts = examples.positions.masked_fill(~examples.real, 99).amin(1)
    assert sorted(firsts.tolist()) == [2, 31, 31]


def test_training_reads_out_the_logits_of_a_model_that_scales_them():
    sizes = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 1, "intermediate_size": 64}
    config = AutoConfig.for_model("granite", **sizes, num_attention_heads=4, logits_scaling=4)
    model, ids = AutoModelForCausalLM.from_config(config).eval(), torch.tensor([[3, 4, 5]])
    with torch.no_grad():
        ours = model.model(ids).last_hidden_state @ FrozenParts.of(model).output.T
        torch.testing.assert_close(ours, model(ids).logits)
