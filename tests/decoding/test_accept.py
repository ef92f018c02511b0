from hypothesis import given, settings
from hypothesis import strategies as st

from draftgate.decoding.accept import accept_prefix
from draftgate.targets.protocol import Block

tokens = st.integers(0, 2)  # So few that matches and equal siblings are common.
quick = settings(derandomize=True, max_examples=100, deadline=None, database=None)


@st.composite
def blocks(draw):
    values = draw(st.lists(tokens, min_size=1, max_size=10))
    return Block(values, [-1, *(draw(st.integers(0, row)) for row in range(len(values) - 1))])


def follow(block, truth, stop=lambda fresh: None):
    return accept_prefix(block, lambda row, fresh: truth[len(fresh)], stop)


@quick
@given(st.lists(tokens, max_size=8), st.lists(tokens, min_size=9, max_size=9))
def test_a_chain_keeps_its_common_prefix_and_one_token_more(draft, truth):
    common = next((i for i, token in enumerate(draft) if token != truth[i]), len(draft))
    outcome = follow(Block.chain([0, *draft]), truth)
    assert outcome.accepted == common
    assert outcome.tokens == truth[: common + 1]
    assert outcome.rows == list(range(common + 1))


@quick
@given(blocks(), st.lists(tokens, min_size=10, max_size=10))
def test_a_tree_is_followed_until_no_child_is_the_targets_choice(block, truth):
    outcome = follow(block, truth)
    assert outcome.tokens == truth[: outcome.accepted + 1]
    assert outcome.rows == block.path(outcome.rows[-1])
    assert [block.tokens[row] for row in outcome.rows[1:]] == outcome.tokens[:-1]
    children = [
        t for t, p in zip(block.tokens, block.parents, strict=True) if p == outcome.rows[-1]
    ]
    assert outcome.tokens[-1] not in children


@quick
@given(blocks(), st.lists(tokens, min_size=10, max_size=10), st.integers(1, 4))
def test_a_stop_only_cuts_the_walk_short(block, truth, room):
    whole = follow(block, truth)
    cut = follow(block, truth, lambda fresh: "length" if len(fresh) == room else None)
    assert (cut.tokens, cut.rows) == (whole.tokens[:room], whole.rows[:room])
    assert cut.accepted == min(whole.accepted, room)
    assert cut.stop_reason == ("length" if len(whole.tokens) >= room else None)


@quick
@given(blocks(), st.lists(tokens, min_size=10, max_size=10))
def test_each_choice_is_asked_once_of_the_row_that_ends_what_was_emitted(block, truth):
    asked = []

    def choose(row, fresh):
        asked.append(row)
        assert [block.tokens[step] for step in block.path(row)[1:]] == list(fresh)
        return truth[len(fresh)]

    assert accept_prefix(block, choose, lambda fresh: None).rows == asked
