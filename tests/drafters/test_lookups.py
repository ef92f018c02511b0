"""Prompt lookup and suffix lookup."""

import random
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from draftgate import DraftgateError, PromptLookup
from draftgate.decoding.draft import as_draft
from draftgate.drafters.suffix import SuffixLookup


def proposed(drafter, history, limit):
    return as_draft(drafter.start(history).propose(history, limit)).tokens


def test_lookup_prefers_the_longer_ngram_and_then_the_later_one():
    assert proposed(PromptLookup(), [1, 2, 3, 9, 2, 4, 1, 2], 2) == [3, 9]
    assert proposed(PromptLookup(), [2, 3, 2, 4, 5, 2], 2) == [4, 5]
    assert proposed(PromptLookup(min_ngram=2), [2, 3, 2, 4, 5, 2], 2) == []


@pytest.mark.parametrize("sizes", [(0, 0), (2, 3), (2.0, 1), (True, 1)])
def test_lookup_refuses_bad_sizes(sizes):
    with pytest.raises(DraftgateError, match="min_ngram"):
        PromptLookup(*sizes)


@pytest.mark.parametrize("drafter", [PromptLookup(), SuffixLookup("chain")])
def test_a_match_that_runs_into_the_end_repeats_with_its_period(drafter):
    assert proposed(drafter, [9, 1, 2, 3, 1, 2], 7) == [3, 1, 2, 3, 1, 2, 3]
    assert proposed(drafter, [1, 2, 3], 4) == []


def test_suffix_lookup_sees_further_back_than_any_fixed_ngram():
    shared = [2, 3, 4, 5]
    history = [20, 21, 22, 1, *shared, 7, 8, *shared, 9, 20, 21, 22, 1, *shared]
    assert proposed(PromptLookup(), history, 1) == [9]
    assert proposed(SuffixLookup(), history, 1) == [7]


def test_suffix_lookup_branches_where_the_text_did():
    history = [1, 2, 1, 3, 1, 4, 1]
    draft = SuffixLookup().start(history).propose(history, 8)
    assert [token for token, _ in draft.children(0)] == [4, 3, 2]


def test_a_longer_match_is_more_confident():
    def confidence(length):
        history = [*range(20), 99, *range(19 - length, 19)]
        return SuffixLookup().start(history).propose(history, 1).confidences[0]

    assert confidence(1) < confidence(3) < confidence(12) < 1


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.integers(0, 3), min_size=1, max_size=40))
def test_the_candidates_hold_what_last_followed_the_longest_repeated_suffix(tokens):
    source = SuffixLookup().source(tokens[:1])
    for end in range(1, len(tokens) + 1):
        history = tokens[:end]
        source.advance(history)
        (candidates,) = source.expand([()])
        matches = [
            (size, at)
            for at in range(1, end)
            for size in range(1, at + 1)
            if history[at - size : at] == history[-size:]
        ]
        assert (history[max(matches)[1]] in candidates) if matches else not candidates


def work_per_round(drafter, text):
    """Python lines run, and history tokens read, for each of the text's last 200 tokens."""
    work = 0

    class CountedHistory(list):
        def __getitem__(self, at):
            nonlocal work
            found = super().__getitem__(at)
            work += len(found) if isinstance(at, slice) else 1
            return found

        def __iter__(self):
            return iter(self[:])

    def count_line(frame, event, argument):
        nonlocal work
        work += 1
        return count_line

    history = CountedHistory(text[:-200])
    proposer = drafter.start(history)
    proposer.propose(history, 4)
    work, tracer = 0, sys.gettrace()
    sys.settrace(count_line)
    try:
        for token in text[-200:]:
            history.append(token)
            proposer.propose(history, 4)
    finally:
        sys.settrace(tracer)
    return work / 200


@pytest.mark.parametrize("drafter", [PromptLookup(), SuffixLookup()])
@pytest.mark.parametrize("alphabet", [1, 2, 8])
def test_a_round_costs_no_more_after_a_long_history(drafter, alphabet):
    text = random.Random(0).choices(range(alphabet), k=20_000)
    assert work_per_round(drafter, text) < 1.5 * work_per_round(drafter, text[:500])
