from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.counting import VOCAB, CountingTarget, counter, counts

from draftgate import Batch, Draft, FunctionDrafter, generate
from draftgate.errors import ConfigError

ALL_RIGHT = counter(*[1] * 10)


def test_an_eos_inside_an_accepted_block_ends_the_output():
    result = generate(CountingTarget(eos_token_id=6), [3], drafter=counter(1, 1, 1))
    assert (result.tokens, result.stop_reason) == ([4, 5, 6], "eos")
    assert counts(result) == [(2, 2, 2)]


@pytest.mark.parametrize(
    ("eos", "last", "reason"),
    [([9, 6], 6, "eos"), (np.int64(7), 7, "eos"), (None, 8, "eos"), ([], 13, "length")],
)
def test_the_first_of_any_eos_id_ends_the_output_and_none_runs_to_the_budget(eos, last, reason):
    result = generate(CountingTarget(eos_token_id=8), [3], 10, drafter=ALL_RIGHT, eos_token_id=eos)
    assert (result.tokens, result.stop_reason) == (list(range(4, last + 1)), reason)


def test_token_zero_can_be_the_eos():
    assert generate(CountingTarget(eos_token_id=0), [61], drafter=ALL_RIGHT).tokens == [62, 63, 0]


def test_an_eos_in_the_prompt_ends_nothing():
    assert generate(CountingTarget(eos_token_id=3), [3, 3], 2).tokens == [4, 5]


def test_a_budget_of_one_is_one_token_and_no_round():
    result = generate(CountingTarget(), [3], 1, drafter=ALL_RIGHT)
    assert (result.tokens, result.stop_reason, result.rounds) == ([4], "length", [])


@pytest.mark.parametrize("budget", [3, 4])
def test_eos_is_the_reason_when_the_block_also_passes_the_budget(budget):
    result = generate(CountingTarget(eos_token_id=6), [3], budget, drafter=ALL_RIGHT)
    assert (result.tokens, result.stop_reason) == ([4, 5, 6], "eos")


@pytest.mark.parametrize(("budget", "reason"), [(4, "length"), (9, "context")])
def test_no_row_is_placed_past_the_context(budget, reason):
    target = CountingTarget(context_limit=32)
    result = generate(target, list(range(28)), budget, drafter=ALL_RIGHT, max_draft=10)
    assert (result.tokens, result.stop_reason) == ([28, 29, 30, 31], reason)
    assert max(length + max(block.depths()) for [(length, block)] in target.passes) < 32


def test_four_wrong_drafts_give_one_token_a_pass():
    result = generate(CountingTarget(), [3], 9, drafter=counter(0, 0, 0, 0))
    assert counts(result)[:4] == [(4, 0, 1)] * 4
    assert result.rounds[0].rewound == 4


def test_matches_after_a_mismatch_do_not_count():
    assert counts(generate(CountingTarget(), [3], 9, drafter=counter(1, 0, 1, 1)))[0] == (4, 1, 2)


def test_a_tie_goes_to_the_lowest_id_as_in_the_framework():
    class Tied(CountingTarget):
        def scores(self, tokens):
            return super().scores(tokens) + super().scores([token + 5 for token in tokens])

    drafter = FunctionDrafter(lambda history, limit: [history[-1] + 6])
    assert generate(Tied(), [3], 4, drafter=drafter).tokens == [4, 5, 6, 7]


@pytest.mark.parametrize("proposal", [[5, VOCAB], [5, -1], [5.0], "5", Draft([5], parents=[3])])
def test_a_bad_proposal_is_rejected_whole_and_the_trace_says_so(proposal):
    result = generate(CountingTarget(), [3], 5, drafter=FunctionDrafter(lambda *_: proposal))
    assert result.tokens == [4, 5, 6, 7, 8]
    assert result.rounds[0].drafted == 0
    assert result.rounds[0].note.startswith("proposal rejected")


def test_a_drafter_cannot_rewrite_the_history_or_the_prompt():
    class Vandal:
        def start(self, prompt):
            prompt.clear()
            return self

        def propose(self, history, limit):
            history[:] = [40] * len(history)
            return [41]

    prompt = [2, 3]
    assert generate(CountingTarget(), prompt, 4, drafter=Vandal()).tokens == [4, 5, 6, 7]
    assert prompt == [2, 3]


def test_the_drafter_is_told_what_fits_and_is_not_asked_when_nothing_does():
    limits = []
    generate(
        CountingTarget(),
        [3],
        6,
        drafter=FunctionDrafter(lambda _, n: limits.append(n)),
        max_draft=3,
    )
    assert limits == [3, 3, 2, 1]


def test_a_target_that_cannot_branch_verifies_the_best_chain_and_says_so():
    tree = Draft([9, 5, 6], parents=[-1, -1, 1], origin="tree")
    target = CountingTarget(can_branch=False)
    (only,) = generate(target, [3], 4, drafter=FunctionDrafter(lambda *_: tree)).rounds
    assert list(target.passes[0][0][1].tokens) == [4, 5, 6]
    assert (only.accepted, only.origin) == (2, "tree")
    assert "cannot branch" in only.note


def test_an_observer_is_shown_each_block_and_its_committed_path():
    seen = []

    class Watcher:
        def propose(self, history, limit):
            return Draft([0, history[-1] + 1], parents=[-1, -1])

        def observe(self, block, logits, rows):
            seen.append((list(block.tokens), logits.argmax(-1).tolist(), list(rows)))

    generate(CountingTarget(), [3], 4, drafter=Watcher())
    assert seen == [([4, 0, 5], [5, 1, 6], [0, 2])]


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(
    nodes=st.lists(st.tuples(st.integers(0, 4), st.integers(0, 99)), max_size=8),
    budget=st.integers(1, 12),
    cap=st.integers(0, 8),
    eos=st.integers(1, 14),
    can_branch=st.booleans(),
)
def test_no_draft_changes_the_tokens_and_the_counters_add_up(nodes, budget, cap, eos, can_branch):
    parents = [max(node - 1 - back % 3, -1) for node, (_, back) in enumerate(nodes)]
    drafter = FunctionDrafter(lambda seen, _: Draft([seen[-1] + up for up, _ in nodes], parents))
    target = CountingTarget(can_branch=can_branch, eos_token_id=eos)
    result = generate(target, [0], budget, drafter=drafter, max_draft=cap)

    assert result.tokens == list(range(1, min(budget, eos) + 1))
    length, at_ms = 2, result.prefill_ms
    for one, [(cached, block)] in zip(result.rounds, target.passes, strict=True):
        assert (cached, block.tokens[0]) == (length - 1, length - 1)
        length += one.committed
        assert one.drafted == len(block.tokens) - 1 <= cap
        assert (one.committed_length, one.cached_length) == (length, length - 1)
        assert min(one.propose_ms, one.verify_ms, one.state_ms) >= 0
        assert at_ms <= one.at_ms <= result.total_ms
        at_ms = one.at_ms
    assert length == 1 + len(result.tokens)


@pytest.mark.parametrize("lie", [{"accepted": 3}, {"committed": 0}, {"rewound": 0}, {"depth": 5}])
def test_a_round_whose_counters_contradict_each_other_cannot_be_made(lie):
    true = generate(CountingTarget(), [3], 9, drafter=counter(1, 0, 1, 1)).rounds[0]
    with pytest.raises(ValueError, match="contradict"):
        replace(true, **lie)


@pytest.mark.parametrize("prompt", [(2, 3), np.array([2, 3]), torch.tensor([[2, 3]]), range(2, 4)])
def test_a_prompt_may_be_any_sequence_or_a_batch_of_one(prompt):
    assert generate(CountingTarget(), prompt, 2).tokens == [4, 5]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"prompt_ids": []}, "empty"),
        ({"prompt_ids": "hello"}, "integer token ids"),
        ({"prompt_ids": None}, "integer token ids"),
        ({"prompt_ids": [[1], [2]]}, "flat"),
        ({"prompt_ids": [1.5]}, "integer token ids"),
        ({"prompt_ids": [1, VOCAB]}, "outside the vocabulary"),
        ({"prompt_ids": [-1, 1]}, "outside the vocabulary"),
        ({"prompt_ids": [1] * 32}, "no room"),
        ({"max_new_tokens": 0}, "max_new_tokens"),
        ({"max_new_tokens": 2.5}, "max_new_tokens"),
        ({"max_draft": -1}, "max_draft"),
        ({"eos_token_id": "</s>"}, "eos_token_id"),
        ({"temperature": -1}, "temperature"),
        ({"temperature": float("nan")}, "temperature"),
        ({"top_p": 0}, "top_p"),
        ({"top_k": -1}, "top_k"),
        ({"drafter": "lookup"}, "load_drafter"),
        ({"drafter": lambda history, limit: []}, "FunctionDrafter"),
        ({"drafter": FunctionDrafter}, "an object"),
        ({"target": "gpt2"}, "load_target"),
    ],
)
def test_a_bad_argument_is_refused_by_name(arguments, words):
    with pytest.raises(ConfigError, match=words):
        generate(**{"target": CountingTarget(context_limit=32), "prompt_ids": [1]} | arguments)


def test_a_batch_refuses_an_unknown_option():
    with pytest.raises(ConfigError, match="max_tokens"):
        Batch(CountingTarget()).add([1], max_tokens=3)
