import numpy as np
import pytest

from draftgate import DraftgateError, generate
from draftgate.drafters.ngram import NgramDrafter


def candidates(drafter, history):
    source = drafter.source(history)
    source.advance(history)
    found = source.expand([()])[0]
    assert sum(found.values()) <= 1
    return sorted(found, key=found.get, reverse=True)


def test_the_commoner_follower_comes_first():
    assert candidates(NgramDrafter([[1, 2], [1, 3], [1, 3]]), [9, 1])[:2] == [3, 2]


def test_a_longer_context_outweighs_a_shorter_one():
    drafter = NgramDrafter([[7, 8, 1, 2]] * 3 + [[5, 1, 3]] * 4)
    assert candidates(drafter, [7, 8, 1])[0] == 2
    assert candidates(drafter, [6, 6, 1])[0] == 3


def test_an_unseen_context_gets_the_commonest_tokens():
    assert candidates(NgramDrafter(np.array([[1, 2, 3], [4, 2, 2]])), [99])[0] == 2


def test_no_ngram_spans_two_responses():
    drafter = NgramDrafter([[5, 5, 5, 1], [2, 3]])
    assert candidates(drafter, [1]) == candidates(drafter, [99])


def test_a_response_that_was_counted_is_drafted_back(target, prompt):
    tokens = generate(target, prompt, 40).tokens
    result = generate(target, prompt, 40, drafter=NgramDrafter([tokens], shape="chain"))
    assert result.tokens == tokens
    assert len(result.rounds) < 10


@pytest.mark.parametrize("responses", [[], [[]], ["text"], [1, 2], None, [[1.5, 2]], [[-1, 2]]])
def test_responses_must_be_lists_of_ids(responses):
    with pytest.raises(DraftgateError, match="response"):
        NgramDrafter(responses)
