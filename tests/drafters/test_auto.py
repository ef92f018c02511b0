import pytest
import torch

from draftgate import DraftgateError, PromptLookup, generate, load_drafter
from draftgate.decoding.costs import Cost, CostTable
from draftgate.drafters.assistant import Assistant
from draftgate.drafters.auto import Auto
from draftgate.drafters.policies import with_policy
from draftgate.drafters.shapes import Prices, ShapedDrafter
from draftgate.drafters.suffix import SuffixLookup
from draftgate.targets.protocol import Block


class Fixed(ShapedDrafter):
    """Stands in for a learned drafter, and keeps the features that it is handed."""

    name, features, wave = "fixed", "post_norm", 3

    def __init__(self, candidates):
        super().__init__("tree")
        self.candidates, self.rows_read, self.widest = candidates, 0, 0

    def source(self, prompt):
        return self

    def advance(self, history):
        self.behind = len(history) - self.rows_read

    def read(self, features):
        self.rows_read += len(features)

    def expand(self, paths):
        self.widest = max(self.widest, len(paths))
        return [self.candidates for _ in paths]


def first_candidates(drafter, history):
    source = drafter.source(history)
    source.advance(history)
    return source.expand([()])[0]


def test_one_tree_holds_lookup_recycling_and_ngrams():
    proposer, logits = Auto([[2, 30]] * 2, floor=0).start([1]), torch.zeros(1, 50)
    logits[0, 20] = 9
    proposer.propose([2], 8)
    proposer.observe(Block.chain([2]), logits, [0])
    draft = proposer.propose([2, 10, 2], 8)
    assert {token for token, _ in draft.children(0)} >= {10, 20, 30}
    assert draft.origin == "auto/tree"


def test_a_source_that_alone_has_an_opinion_keeps_its_probabilities():
    history = [1, 2, 1, 3, 1]
    assert first_candidates(Auto(), history) == pytest.approx(
        first_candidates(SuffixLookup(), history)
    )


def test_agreement_raises_a_tokens_chance_and_a_rival_lowers_it():
    alone, backed, opposed = (
        first_candidates(Auto(learned=Fixed(opinion)), [1, 2, 1])[2]
        for opinion in ({}, {2: 0.5}, {3: 1.0})
    )
    assert 0 < opposed < alone < backed < 1


def test_features_and_waves_reach_a_learned_source_through_every_wrapper(target, prompt):
    learned = Fixed({1: 0.3, 2: 0.3, 3: 0.3})
    drafter = with_policy(Auto(learned=learned), tau=0.1, costs=CostTable([Cost(1, 0, 1, 1.0)]))
    generate(target, prompt, 20, drafter=drafter)
    assert learned.rows_read > len(prompt)
    assert learned.behind == 1  # The pending token has no features yet.
    assert learned.widest == 3


def test_merging_an_assistant_saves_passes(target, prompt):
    free, merged = (
        generate(target, prompt, 40, drafter=Auto(learned=learned))
        for learned in (None, Assistant(target, target))
    )
    assert merged.tokens == free.tokens
    assert len(merged.rounds) < len(free.rounds)


@pytest.mark.parametrize(
    ("candidates", "options", "rows"),
    [({5: 0.95}, {}, 8), ({5: 0.6}, {}, 5), ({5: 0.05}, {}, 4), ({5: 0.05}, {"floor": 0}, 8)],
)
def test_rows_past_the_fourth_go_only_to_paths_above_the_floor(candidates, options, rows):
    draft = Auto(learned=Fixed(candidates), **options).start([1]).propose([1, 2], 8)
    assert len(draft.tokens) == rows


@pytest.mark.parametrize("floor", [-0.1, 2, "0.1", True])
def test_a_floor_must_be_a_probability(floor):
    with pytest.raises(DraftgateError, match="floor"):
        Auto(floor=floor)


def test_a_drafter_without_candidates_cannot_be_merged():
    with pytest.raises(DraftgateError, match="cannot merge"):
        Auto(learned=PromptLookup())


class Counted(Fixed):
    calls = 0

    def expand(self, paths):
        self.calls += 1
        return super().expand(paths)


FLAT = CostTable([Cost(1, 0, 1, 70.0)])


@pytest.mark.parametrize("shape", ["tree", "chain"])
def test_the_dearer_a_forward_the_sooner_a_model_is_no_longer_asked(shape):
    def calls(call_ms):
        learned = Counted({5: 0.6})
        drafter = with_policy(
            Auto(learned=learned, floor=0, shape=shape), costs=FLAT, call_ms=call_ms
        )
        drafter.start([1]).propose([1, 2], 12)
        return learned.calls

    assert calls(0) == 12 > calls(4) > calls(15) > calls(70) == 0


def test_the_free_sources_go_on_where_a_model_is_too_dear():
    learned, history = Counted({5: 0.6}), [*range(10, 40), *range(10, 25)]
    drafter = with_policy(Auto(learned=learned, floor=0), costs=FLAT, call_ms=70)
    assert drafter.start(history).propose(history, 8).tokens == list(range(25, 33))
    assert learned.calls == 0


def test_an_assistant_as_large_as_its_target_is_never_run(target, prompt, monkeypatch):
    drafter = load_drafter("auto", target, learned=Assistant(target, target))
    counted = Counted({5: 0.9})
    monkeypatch.setattr(Assistant, "source", lambda *_: counted)
    assert generate(target, prompt, 40, drafter=drafter).counts[1] > 0
    assert counted.calls == 0


def test_a_calibration_scales_a_sources_odds_and_then_their_sum():
    def chance(**calibration):
        drafter = Auto(learned=Fixed({5: 0.8}), calibration=calibration)
        return first_candidates(drafter, [1])[5]

    assert chance() == pytest.approx(4 / 5)
    assert chance(learned=[3, 0.5]) == pytest.approx(6 / 7)
    assert chance(learned=[3, 0.5], pooled=[0.25, 2]) == pytest.approx(9 / 10)


@pytest.mark.parametrize(("weight", "asked"), [(0.55, True), (0.05, False)])
def test_a_trained_drafter_is_called_only_where_it_adds_its_price(weight, asked):
    calls = []

    class Trained(ShapedDrafter):
        name, wave = "trained", 1

        def source(self, prompt):
            return self

        def advance(self, history):
            pass

        def expand(self, paths):
            calls.extend(paths)
            return [{9: 0.5} for _ in paths]

    def draft(history):
        calls.clear()
        merged = Auto(learned=Trained("tree"), calibration={"added": [weight, 1]})
        return merged.start(history).propose_at(history, 4, 0.0, Prices(call=0.2)).tokens

    assert (9 in draft([1, 2, 3]), bool(calls)) == (asked, asked)
    assert (draft([*range(10, 40), 1, *range(10, 30)])[0], calls) == (30, [])  # A sure copy.
