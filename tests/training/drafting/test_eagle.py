from types import SimpleNamespace

import pytest
import torch
from support.heads import chain_logits, random_head

from draftgate.drafters.learned.eagle import EagleDrafter
from draftgate.errors import InputError
from draftgate.training.drafting import eagle, unrolling
from draftgate.training.drafting.corpus import Examples
from draftgate.training.drafting.fit import TrainingInputs
from draftgate.training.drafting.shards import LOG, read_shard
from draftgate.training.drafting.teacher import teach_shard


@pytest.mark.parametrize("position", [2, 9, 15])
def test_the_unrolled_loss_sees_the_states_that_a_draft_does(pilot, monkeypatch, position):
    monkeypatch.setattr(unrolling, "NOISE", 0.0)
    model, seen, streams = random_head(kv_heads=4), [], pilot.tune[:2]
    hook = model.norm.register_forward_hook(lambda _, __, output: seen.append(output[1, 0]))
    loss = eagle.EagleLoss(model, SimpleNamespace(features=1, states=1), pilot.parts, model.tokens)
    loss(Examples(streams, torch.tensor([[4], [position]]), torch.ones(2, 1, dtype=torch.bool)))
    hook.remove()
    drafter, tokens = EagleDrafter(model, pilot.parts.embed), streams[1].tokens.tolist()
    drafted = chain_logits(drafter, streams[1].layer_inputs((0, 1, 2)), tokens, position - 2, 3)
    torch.testing.assert_close(model.lm_head(torch.stack(seen)), drafted, atol=1e-4, rtol=0)


def test_a_logged_response_is_read_with_the_states_that_writing_it_would_give(pilot, tmp_path):
    written, layers = pilot.tune[0], pilot.tune[0].layers
    logged = [(written.prompt, written.outputs.tolist()), (written.prompt, [5] * 70)]
    cost = teach_shard(
        pilot.target, [], tmp_path / "shard", max_new_tokens=1, layers=layers, logged=logged
    )
    read, long = read_shard(tmp_path / "shard").streams
    assert (cost.history_model, long.outputs.tolist()) == (LOG, [5] * 70)
    assert torch.equal(read.top_ids, written.top_ids.int())
    for one, other in (
        (read.pre_norm, written.pre_norm),
        (read.layer_inputs(layers), written.layer_inputs(layers)),
    ):
        torch.testing.assert_close(one, other, atol=1e-3, rtol=2e-3)


def test_teacher_data_without_layers_is_refused(pilot, tmp_path):
    teach_shard(pilot.target, pilot.prompts[:4], tmp_path / "shard", max_new_tokens=8)
    with pytest.raises(InputError, match="three layers"):
        eagle.train_eagle(
            pilot.recipes["eagle"],
            TrainingInputs([tmp_path / "shard"], pilot.tune, pilot.parts, tmp_path, 0),
        )
