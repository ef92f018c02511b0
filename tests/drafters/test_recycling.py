import torch

from draftgate.drafters.recycling import TokenRecycling
from draftgate.targets.protocol import Block


def ranked(*rows):
    """Logits in which each row's listed tokens are the highest, in that order."""
    logits = torch.full((len(rows), 50), -30.0)
    for row, tokens in enumerate(rows):
        logits[row, tokens] = -torch.arange(len(tokens)) / 2
    return logits


def after_a_pass(history, block, logits, rows):
    proposer = TokenRecycling().start(history)
    assert proposer.propose(history, 4).tokens == []
    proposer.observe(block, logits, rows)
    return proposer


def test_it_proposes_the_targets_ranking_for_the_same_token():
    proposer = after_a_pass([1, 2], Block.chain([2]), ranked([7, 8, 9]), [0])
    draft = proposer.propose([1, 2, 7, 2], 3)
    assert (draft.tokens, draft.parents) == ([7, 8, 9], [-1, -1, -1])


def test_it_learns_from_a_rejected_row():
    proposer = after_a_pass([1, 2], Block.chain([2, 30]), ranked([7], [31]), [0])
    assert proposer.propose([1, 2, 7, 30], 1).tokens == [31]


def test_a_rows_context_is_its_own_path():
    block = Block([2, 3, 4, 5, 5], [-1, 0, 0, 1, 2])
    logits = ranked([9], [5], [5], [13], [14])
    for before, expected in ((3, 13), (4, 14)):
        proposer = after_a_pass([1, 2], block, logits, [0])
        assert proposer.propose([1, 2, 9, before, 5], 1).tokens == [expected]


def test_banned_tokens_leave_the_confidences_finite():
    logits = torch.full((1, 50), -torch.inf)
    logits[0, 7] = 0
    draft = after_a_pass([1, 2], Block.chain([2]), logits, [0]).propose([1, 2, 7, 2], 4)
    assert draft.tokens[0] == 7
    assert all(0 <= confidence <= 1 for confidence in draft.confidences)
