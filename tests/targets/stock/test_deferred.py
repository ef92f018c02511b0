from dataclasses import replace

import pytest
import torch

from draftgate.targets.protocol import Block
from draftgate.targets.stock import gdn_bench
from draftgate.targets.stock.deferred import DeferredLayer

pytestmark = pytest.mark.parametrize("family", ["qwen3_next", "qwen3_5_text"])
commit = DeferredLayer.commit


def states(request):
    layer = request.session.cache.layers[0]
    return [layer.conv_states[0].clone(), layer.recurrent_states[0].clone()]


@pytest.mark.parametrize("width", [1, 5])
def test_verify_leaves_the_state_alone_and_commit_runs_no_module(pair_of, text, family, width):
    pair, calls = pair_of(family), []
    request = pair.start(text(6))
    before = states(request)
    with torch.nn.modules.module.register_module_forward_pre_hook(lambda m, _: calls.append(m)):
        request.verify(Block.chain(text(width)))
        assert calls.count(pair.target.model) == 1
        assert all(map(torch.equal, before, states(request)))
        calls.clear()
        request.session.commit([0])
        assert calls == []
    assert not any(map(torch.equal, before, states(request)))


def one_row_too_many(layer, path):
    commit(layer, torch.cat([path, path[-1:] + 1]))


def one_row_too_few(layer, path):
    commit(layer, path[:-1])


def the_other_branch(layer, path):
    commit(layer, torch.arange(len(path)))


def without_the_convolution(layer, path):
    layer.conv_inputs = {}
    commit(layer, path)


def without_the_recurrence(layer, path):
    layer.updates = None
    commit(layer, path)


def without_decay(layer, path):
    layer.updates = replace(layer.updates, log_decay=layer.updates.log_decay * 0)
    commit(layer, path)


@pytest.mark.parametrize(
    "planted",
    [
        commit,
        one_row_too_many,
        one_row_too_few,
        the_other_branch,
        without_the_convolution,
        without_the_recurrence,
        without_decay,
    ],
)
def test_the_next_logits_show_a_wrong_commit(pair_of, text, monkeypatch, family, planted):
    request, block = pair_of(family).start(text(6)), Block.chain(text(3))
    tree = Block(text(6), [-1, 0, 1, 0, 3, 4])
    request.verify(tree)
    monkeypatch.setattr(DeferredLayer, "commit", planted)
    request.session.commit([0, 3, 4])
    request.session.length = len(request.history) + 3  # Only the state may give the fault away.
    request.history += [tree.tokens[row] for row in (0, 3, 4)]
    error = request.error(block, request.verify(block))
    assert error < 1e-4 if planted is commit else error > 1e-2


def test_a_block_holds_less_than_one_state_where_recording_holds_one_a_row(pair_of, family):
    config = pair_of(family, linear_key_head_dim=64, linear_value_head_dim=64).reference.config
    mixer = type(pair_of(family).reference.model.layers[0].linear_attn)(config, 0)
    recorded, deferred = gdn_bench.measure(mixer, rows=5, repeats=1)
    state_bytes = 4 * 4 * 64 * 64
    assert 0 < deferred.held_bytes < state_bytes
    assert recorded.held_bytes >= 5 * state_bytes
