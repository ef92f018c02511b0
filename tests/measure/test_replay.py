from dataclasses import replace
from types import SimpleNamespace

import pytest
from support.families import tiny

from draftgate import DraftgateError, FunctionDrafter, generate, load_drafter, load_target
from draftgate.decoding.costs import Cost, CostTable
from draftgate.drafters.policies import with_policy
from draftgate.measure.replay import replay, replayable
from draftgate.targets.fused.engine import FusedTarget
from draftgate.targets.sources import TINY

PROMPT = [5, 6, 7, 5, 6, 8, 9, 5, 6, 7]
COSTS = CostTable([Cost(1, 0, 1, 1.0), Cost(1, 0, 9, 1.5)])


@pytest.fixture
def target():
    return load_target(TINY)


def counters(result):
    rounds = [replace(r, propose_ms=0, verify_ms=0, state_ms=0, at_ms=0) for r in result.rounds]
    return result.tokens, result.stop_reason, rounds


def live_and_replayed(target, **options):
    live = generate(target, PROMPT, **options)
    assert counters(replay(target, PROMPT, live.tokens, **options)) == counters(live)
    return live


def own_assistant(target):
    return load_drafter("assistant", target, model=target)


@pytest.mark.parametrize("policy", [{}, {"tau": 0.1}, {"costs": COSTS}])
@pytest.mark.parametrize(
    ("name", "shape"),
    [("lookup", None)]
    + [(n, s) for n in ("suffix", "ngram", "assistant") for s in ("chain", "leaf_fill", "tree")],
)
def test_replay_equals_the_live_trace(target, name, shape, policy):
    options = {"shape": shape} if shape else {}
    if name == "ngram":
        options["responses"] = [generate(target, PROMPT, 20).tokens]
    if name == "assistant":
        options["model"] = target
    drafter = with_policy(load_drafter(name, target, **options), **policy)
    assert replayable(drafter)
    live = live_and_replayed(target, max_new_tokens=60, drafter=drafter, max_draft=4)
    assert sum(r.accepted for r in live.rounds) > 0


def test_it_needs_a_description_of_the_target_and_no_model(target):
    live = generate(target, PROMPT, 50, drafter=load_drafter("suffix", target))
    described = SimpleNamespace(
        info=SimpleNamespace(vocab_size=258, context_limit=None, can_branch=True),
        generation_config=SimpleNamespace(eos_token_id=1),
    )
    result = replay(described, PROMPT, live.tokens, drafter=load_drafter("suffix", None))
    assert counters(result) == counters(live)
    assert all(r.propose_ms > 0 for r in result.rounds)


@pytest.mark.parametrize("position", [0, 4, 9])
def test_a_stream_that_ends_with_eos(target, position):
    target.generation_config.eos_token_id = generate(target, PROMPT, 10).tokens[position]
    live = live_and_replayed(target, max_new_tokens=40, drafter=own_assistant(target))
    assert live.stop_reason == "eos"


def test_a_stream_that_ends_with_a_stop_string_inside_a_block(target):
    pieces = [target.tokenizer.decode([token]) for token in generate(target, PROMPT, 40).tokens]
    target.generation_config.stop_strings = [next(p for p in pieces[2:] if p.isalnum())]
    live = live_and_replayed(target, max_new_tokens=60, drafter=own_assistant(target))
    assert live.stop_reason == "stop_string"
    assert live.rounds[-1].rewound > 0


def test_a_stream_that_ends_at_the_context_limit():
    target = FusedTarget(tiny("llama", max_position_embeddings=24))
    live = live_and_replayed(target, max_new_tokens=40, drafter=own_assistant(target))
    assert live.stop_reason == "context"


def test_a_target_that_cannot_branch_replays_the_best_chain(target):
    target.info = replace(target.info, can_branch=False)
    live = live_and_replayed(target, max_new_tokens=60, drafter=load_drafter("suffix", target))
    assert any("cannot branch" in r.note for r in live.rounds)


def test_the_checkpoints_processors_are_not_applied_again(target):
    # The bias would overturn a one-hot row, though it is too small to overturn the target's.
    unlikely = int(target.prefill(PROMPT, 0)[1].argmin())
    target.generation_config.sequence_bias = [[[unlikely], 1.5]]
    live = live_and_replayed(target, max_new_tokens=40, drafter=load_drafter("lookup", target))
    assert live.tokens[0] != unlikely


def test_a_smaller_budget_replays_the_start_of_the_stream(target):
    options = {"max_new_tokens": 12, "drafter": own_assistant(target)}
    result = replay(target, PROMPT, generate(target, PROMPT, 40).tokens, **options)
    assert counters(result) == counters(generate(target, PROMPT, **options))


def test_drafters_that_read_the_target_are_not_replayable(target):
    reader = FunctionDrafter(lambda history, limit: [])
    assert replayable(reader)
    assert replayable(None)
    reader.features = "post_norm"
    for drafter in (reader, load_drafter("recycling", target), load_drafter("auto", target)):
        assert not replayable(drafter)
        assert not replayable(with_policy(drafter, tau=0.5, costs=COSTS))
        with pytest.raises(DraftgateError, match="measure it live"):
            replay(target, PROMPT, [2, 3], drafter=drafter)


@pytest.mark.parametrize(
    ("recorded", "options", "message"),
    [
        ([], {}, "empty"),
        ([2, 3], {"max_new_tokens": 5}, "ends after 2 tokens"),
        ([2, 1, 3], {}, r"stopped \(eos\) after 2 of 3"),
        ([2, 999], {}, "outside the vocabulary"),
        ([2, 3], {"temperature": 0.7}, "greedy"),
    ],
)
def test_a_stream_that_does_not_fit_its_options_is_refused(target, recorded, options, message):
    with pytest.raises(DraftgateError, match=message):
        replay(target, PROMPT, recorded, **options)
