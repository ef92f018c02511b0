import itertools
import math
import random

import pytest

from draftgate import DraftgateError
from draftgate.drafters.policies import with_policy
from draftgate.drafters.shapes import ShapedDrafter


class Scripted(ShapedDrafter):
    name = "scripted"

    def __init__(self, candidates, shape, wave=1):
        super().__init__(shape)
        self.candidates, self.wave, self.calls = candidates, wave, []

    def source(self, prompt):
        return self

    def advance(self, history):
        pass

    def expand(self, paths):
        self.calls.append(list(paths))
        return [self.candidates(path) for path in paths]


def fading(path):
    """Sure of the first step, and less so of later ones."""
    return {1: 0.8, 2: 0.1, 3: 0.05, 4: 0.04} if not path else {1: 0.5, 2: 0.3, 3: 0.01}


def random_candidates(seed):
    def candidates(path):
        rng = random.Random(str((seed, path)))
        weights = [rng.random() ** 3 for _ in range(4)]
        return {token: weights[token] / sum(weights) for token in range(3)}

    return candidates


def paths(drafter, limit):
    draft = drafter.start([0]).propose([0], limit)
    found = {-1: ()}
    for node, parent in enumerate(draft.links):
        found[node] = (*found[parent], draft.tokens[node])
    return list(found.values())[1:]


def test_a_chain_takes_the_best_candidate_of_each_step():
    drafter = Scripted(fading, "chain")
    draft = drafter.start([0]).propose([0], 3)
    assert (draft.tokens, draft.parents) == ([1, 1, 1], [-1, 0, 1])
    assert draft.confidences == [0.8, 0.5, 0.5]
    assert len(drafter.calls) == 3


@pytest.mark.parametrize("shape", ["chain", "leaf_fill", "tree"])
def test_the_origin_names_the_shape(shape):
    assert Scripted(fading, shape).start([0]).propose([0], 2).origin == f"scripted/{shape}"


@pytest.mark.parametrize("shape", ["chain", "leaf_fill", "tree"])
def test_no_candidates_give_no_draft(shape):
    assert paths(Scripted(lambda path: {}, shape), 4) == []


def test_the_gate_keeps_the_first_doubtful_token_and_does_no_more_work():
    drafter = Scripted(fading, "chain")
    assert paths(with_policy(drafter, tau=0.6), 8) == [(1,), (1, 1)]
    assert drafter.calls == [[()], [(1,)]]


def test_leaf_fill_gives_spare_rows_to_the_likeliest_second_and_third_candidates():
    gated = with_policy(Scripted(fading, "leaf_fill"), tau=0.6)
    assert paths(gated, 4) == [(1,), (1, 1), (1, 2), (2,)]
    assert paths(gated, 8) == [(1,), (1, 1), (1, 2), (2,), (3,), (1, 3)]


def test_leaf_fill_without_a_spare_row_is_the_chain():
    assert paths(Scripted(fading, "leaf_fill"), 4) == paths(Scripted(fading, "chain"), 4)


def test_a_gated_tree_expands_no_doubtful_node():
    drafter = Scripted(fading, "tree", wave=4)
    assert max(map(len, paths(with_policy(drafter, tau=0.6), 8))) == 2
    assert drafter.calls == [[()], [(1,)]]


@pytest.mark.parametrize("wave", [1, 4])
@pytest.mark.parametrize("seed", range(8))
def test_a_tree_is_the_likeliest_paths_in_order(seed, wave):
    candidates = random_candidates(seed)
    every = [path for depth in range(1, 6) for path in itertools.product(range(3), repeat=depth)]
    every.sort(key=lambda path: -math.prod(candidates(path[:i])[t] for i, t in enumerate(path)))
    assert paths(Scripted(candidates, "tree", wave), 5) == every[:5]


def test_a_wave_builds_the_same_tree_in_fewer_calls():
    single, waved = (Scripted(lambda path: {1: 0.35, 2: 0.3, 3: 0.25}, "tree", w) for w in (1, 4))
    assert paths(single, 8) == paths(waved, 8)
    assert len(single.calls) == 8
    assert len(waved.calls) <= 4
    assert max(map(len, waved.calls)) <= 4


def test_an_unknown_shape_is_refused():
    with pytest.raises(DraftgateError, match="chain, leaf_fill, tree"):
        Scripted(fading, "bush")
