import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from draftgate.decoding.draft import Draft, MalformedDraftError, as_draft, clip

quick = settings(derandomize=True, max_examples=100, deadline=None, database=None)


@st.composite
def drafts(draw):
    """Token i is i, so that a node can be recognised after it has moved."""
    size = draw(st.integers(0, 9))
    parents = [draw(st.integers(-1, node - 1)) for node in range(size)]
    confidences = [draw(st.sampled_from([0.0, 0.25, 0.5, 1.0])) for _ in range(size)]
    return Draft(list(range(size)), parents, confidences)


def paths(draft):
    block = draft.block(-1)
    return [[block.tokens[r] for r in block.path(row)[1:]] for row in range(1, len(block.tokens))]


@quick
@given(drafts(), st.integers(0, 9), st.integers(0, 5), st.sets(st.integers(0, 8), max_size=2))
def test_clip_keeps_the_first_nodes_that_could_be_emitted(draft, most, deepest, ends):
    clipped = clip(draft, most=most, deepest=deepest, ends=ends)
    emittable = [path for path in paths(draft) if len(path) <= deepest and not ends & {*path[:-1]}]
    assert paths(clipped) == emittable[:most]
    assert list(clipped.confidences) == [draft.confidences[node] for node in clipped.tokens]


@quick
@given(drafts())
def test_the_best_chain_is_the_path_with_the_most_tokens_to_expect(draft):
    def worth(path):
        confidences = [draft.confidences[node] for node in path]
        return sum(math.prod(confidences[: depth + 1]) for depth in range(len(path)))

    chain = draft.best_chain()
    assert chain.block(0).is_chain
    assert chain.tokens in [[], *paths(draft)]
    assert worth(chain.tokens) == max(map(worth, paths(draft)), default=0)


@quick
@given(drafts())
def test_without_confidences_the_best_chain_is_the_first_of_the_longest(draft):
    chain = Draft(draft.tokens, draft.parents).best_chain()
    assert chain.tokens == max(paths(draft), key=len, default=[])


@pytest.mark.parametrize(
    "proposal", [[1, 2], (1, 2), range(1, 3), np.array([1, 2]), torch.tensor([1, 2])]
)
def test_any_sequence_of_integers_is_a_draft(proposal):
    tokens = as_draft(proposal).tokens
    assert tokens == [1, 2]
    assert {type(token) for token in tokens} == {int}


@pytest.mark.parametrize(
    "proposal",
    [
        7,
        "text",
        [1.0],
        [[1, 2]],
        [None],
        Draft([1, 2], parents=[-1]),
        Draft([1, 2], parents=[-1, 1]),
        Draft([1, 2], parents=[-2, 0]),
        Draft([1, 2], confidences=[0.5]),
    ],
)
def test_anything_else_is_malformed(proposal):
    with pytest.raises(MalformedDraftError):
        as_draft(proposal)
