"""Each test plants one fault, and names the fixtures that must catch it."""

import pytest
import torch
from support.families import tiny
from support.llamas import llama, text

from draftgate.decoding import processors, request
from draftgate.decoding.stopping import StopRule
from draftgate.subjects.engine.verifier.run import run_gate
from draftgate.subjects.engine.verifier.verdict import FIXTURES, verdict
from draftgate.targets.fused import packing
from draftgate.targets.fused.engine import FusedSession, FusedTarget
from draftgate.targets.fused.native import NativeBackend
from draftgate.targets.protocol import Block
from draftgate.targets.stock.deferred import DeferredLayer
from draftgate.targets.stock.engine import TransformersTarget


def gate(target=None, model=None):
    target, model = target or FusedTarget(llama()), model or llama()
    return run_gate(target, model, {"p": text(14)}, max_new_tokens=8, max_draft=4)


def caught(record, words=""):
    """The fixtures with a failure whose detail has these words."""
    assert not verdict(record.checks, allow_near_ties=True).passed
    return {c.fixture for c in record.checks if c.status == "failed" and words in c.detail}


@pytest.fixture
def plant(monkeypatch):
    """Replaces an attribute with a function that gets the original as its first argument."""

    def replace_with(owner, name, fault):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, **kw: fault(original, *args, **kw))

    return replace_with


def test_an_off_by_one_commit_is_caught(plant):
    def keep_a_rejected_row(commit, session, rows):
        rejected = len(session._block.tokens) > len(rows)
        commit(session, rows)
        session.length += rejected

    plant(FusedSession, "commit", keep_a_rejected_row)
    record = gate()
    assert caught(record, "the cache holds") >= {"wrong_first_token", "later_mismatch", "commit"}
    assert "no_proposal" not in caught(record)


def test_a_stale_row_is_caught_though_every_length_is_right(plant):
    def leave_the_rejected_row_in_the_last_slot(commit, session, rows):
        if len(session._block.tokens) > len(rows) > 1:
            commit(session, rows)
            session.backend.compact(session.cache, session.length - 1, [1])
        else:
            commit(session, rows)

    plant(FusedSession, "commit", leave_the_rejected_row_in_the_last_slot)
    record = gate()
    assert caught(record, "logits:") >= {"later_mismatch", "commit", "one_token_prompt"}
    assert not caught(record, "the cache holds")


def test_a_wrong_logit_is_caught_on_a_rejected_row_that_changes_no_token(plant):
    def nudge_the_last_of_five(score, target, work, greedy):
        scores = score(target, work, greedy)
        for logits in scores:
            logits[4:5, 0] += 0.002
        return scores

    plant(FusedTarget, "_score", nudge_the_last_of_five)
    record = gate()
    assert "wrong_first_token" in caught(record, "logits:")
    assert not record.mismatches


def test_float64_catches_a_logit_error_too_small_for_float32(plant):
    def nudge_the_last_of_five(score, target, work, greedy):
        scores = score(target, work, greedy)
        for logits in scores:
            logits[4:5, 0] += 0.0005
        return scores

    plant(FusedTarget, "_score", nudge_the_last_of_five)
    record = gate(FusedTarget(llama().double()), llama().double())
    assert "wrong_first_token" in caught(record, "logits:")


def test_a_logit_that_is_not_a_number_is_caught(plant):
    def spoil(score, target, work, greedy):
        scores = score(target, work, greedy)
        scores[0][4:, 0] = torch.nan
        return scores

    plant(FusedTarget, "_score", spoil)
    assert "wrong_first_token" in caught(gate(), "logits:")


def test_a_screen_whose_bound_is_too_tight_is_caught(plant):
    def coarser_than_it_says(to_eight_bits, weight):
        whole, scales, slack = to_eight_bits(weight)
        return whole // 64 * 64, scales, slack

    plant(packing, "to_eight_bits", coarser_than_it_says)
    if not (target := FusedTarget(llama())).info.screens:
        pytest.skip("this processor has no screen")
    assert caught(gate(target), "the screen changed") >= {"no_proposal", "tree", "ragged_batch"}


def test_an_overrun_is_caught(plant):
    def one_token_more(init, rule, *arguments):
        init(rule, *arguments)
        rule.last_length += 1

    plant(StopRule, "__init__", one_token_more)
    record = gate()
    assert caught(record, "overrun a budget") >= {"small_budget", "all_match", "context_limit"}
    assert {(row.expected_token, row.near_tie) for row in record.mismatches} == {(None, False)}


def test_a_missed_eos_is_caught(plant):
    def check_only_a_rounds_first_token(reason, rule, history, fresh):
        why = reason(rule, history, fresh)
        return None if why == "eos" and len(fresh) > 1 else why

    plant(StopRule, "reason", check_only_a_rounds_first_token)
    record = gate()
    assert "eos_in_block" in caught(record, "goes on after")
    assert caught(record) == {"eos_in_block", "processors"}


def test_a_loop_that_never_ends_is_caught_and_stopped(plant):
    plant(StopRule, "reason", lambda *_: None)
    assert "no_proposal" in caught(gate(), "far past its budget")


def test_a_verifier_that_accepts_nothing_is_caught_though_its_tokens_are_right(plant):
    def ignore_the_draft(accept, block, choose, stop):
        return accept(Block.chain(block.tokens[:1]), choose, stop)

    plant(request, "accept_prefix", ignore_the_draft)
    record = gate()
    assert caught(record, "rounds:") >= {"oracle_proposal", "all_match", "tree"}
    assert caught(record, "tokens:") <= {"cancellation", "changing_batch"}  # Cut off sooner.


def test_a_processor_that_misses_the_blocks_earlier_rows_is_caught(plant):
    plant(request.Request, "_processed", lambda run, self, logits, fresh: run(self, logits, ()))
    assert "processors" in caught(gate(), "tokens:")


def test_a_missing_refusal_is_caught(plant):
    plant(processors, "refuse_unsupported", lambda *_: None)
    assert caught(gate(), "not refused") == {"unsupported"}


def test_a_wrong_tree_compaction_is_caught(plant):
    plant(
        NativeBackend,
        "compact",
        lambda compact, own, cache, at, path: compact(own, cache, at, path[:-1]),
    )
    record = gate()
    assert caught(record, "logits:") == caught(record) == {"tree", "widest_tree", "ragged_batch"}


def test_cross_talk_in_a_batch_is_caught(plant):
    def leak(score, target, work, greedy):
        scores = score(target, work, greedy)
        return [scores[0], *(logits + 0.01 * scores[0][0] for logits in scores[1:])]

    plant(FusedTarget, "_score", leak)
    record = gate()
    assert caught(record, "logits:") >= {"ragged_batch", "changing_batch"}
    assert {FIXTURES[name] for name in caught(record)} == {"batch"}


def test_a_cache_shared_between_requests_is_caught(plant):
    shared = {}
    plant(
        NativeBackend, "cache", lambda new, own, *_: shared.setdefault(own, new(own, 256, None, 0))
    )
    record = gate()
    assert "reentrancy" in caught(record, "logits:")
    assert "later_mismatch" not in caught(record)


def test_a_wrong_deferred_commit_is_caught(plant):
    def apply_the_rejected_rows_too(commit, layer, path):
        updates, layer.updates = layer.updates, None
        commit(layer, path)
        layer.updates = updates
        commit(layer, torch.arange(updates.keys.shape[1]))
        layer.cumulative_length_linear -= updates.keys.shape[1]

    target = TransformersTarget(tiny("qwen3_5_text"))  # Loading would refuse the fault.
    plant(DeferredLayer, "commit", apply_the_rejected_rows_too)
    record = gate(target, tiny("qwen3_5_text"))
    assert "commit" in caught(record, "logits:")
    assert not caught(record) & {"no_proposal", "oracle_proposal"}


def test_an_exception_is_a_failed_check_that_does_not_quote_the_prompt(plant):
    def fail(score, target, work, greedy):
        raise RuntimeError("private words")

    plant(FusedTarget, "_score", fail)
    record = gate()
    assert caught(record, "RuntimeError in fail") >= {"no_proposal", "ragged_batch"}
    assert not caught(record, "private")


def test_a_near_tie_is_recorded_and_refused_unless_allowed():
    def twins(favoured):
        """Tokens 32 to 63 score as 0 to 31 do, and a hair decides between the two halves."""
        model = llama()
        model.model.embed_tokens.weight[32:] = model.model.embed_tokens.weight[:32]
        model.lm_head.weight[32:] = model.lm_head.weight[:32]
        model.lm_head.bias = torch.nn.Parameter(
            torch.zeros(2, 32).index_fill(0, torch.tensor(favoured), 2e-4).flatten()
        )
        return model

    record = gate(FusedTarget(twins(1)), twins(0))
    assert "near tie" in verdict(record.checks, allow_near_ties=False).reason
    assert not verdict(record.checks, allow_near_ties=False).passed
    assert verdict(record.checks, allow_near_ties=True).passed
    first = record.mismatches[0]
    assert first.actual_token == first.expected_token + 32
    assert (first.position, first.margin) == (0, pytest.approx(2e-4, abs=1e-5))
