import random

import pytest

from draftgate import generate, load_target
from draftgate.drafters.auto import Auto
from draftgate.drafters.pooling import checked, pool
from draftgate.training.drafting.pooling import Example, Listener, fit, log_loss

SOURCES = ["suffix", "recycling"]


def drawn(count, scales):
    """Examples whose truth follows the law that these scales give."""
    source, examples = random.Random(0), []
    for _ in range(count):
        opinions = [{source.randrange(3): source.uniform(0.02, 0.98)} for _ in SOURCES]
        law = pool(opinions, scales, (1.0, 1.0))
        (truth,) = source.choices([*law, 99], [*law.values(), 1 - sum(law.values())])
        examples.append(Example(opinions, truth))
    return examples


def test_it_finds_which_source_is_too_sure_of_itself():
    examples = drawn(12000, [(0.2, 0.7), (2.0, 1.0)])
    fitted, unseen = fit(examples[:10000], SOURCES), examples[10000:]
    best = log_loss(unseen, SOURCES, {"suffix": (0.2, 0.7), "recycling": (2.0, 1.0)})
    assert log_loss(unseen, SOURCES, fitted) == pytest.approx(best, abs=0.01)
    assert log_loss(unseen, SOURCES, {}) > best + 0.1


@pytest.mark.parametrize("examples", [[], [Example([{}, {}], 1)]])
def test_without_evidence_the_prior_stands(examples):
    assert set(fit(examples, SOURCES).values()) == {(1.0, 1.0)}


def test_a_source_that_is_always_right_still_gets_a_calibration_that_loads():
    fitted = fit([Example([{1: 0.6}, {2: 0.9}], 1)] * 3000, SOURCES)
    assert checked(fitted)["suffix"][0] > 1 > fitted["recycling"][0]


def test_one_request_gives_each_drafter_the_nodes_that_came_true():
    target, prompt = load_target("builtin:tiny"), [5, 6, 7, 5, 6, 8]
    listener = Listener({"plain": Auto(), "ngrams": Auto([[5, 6, 7]])})
    result = generate(target, prompt, 40, drafter=listener)
    found = listener.examples([*prompt, *result.tokens])
    assert {len(one.opinions) for one in found["plain"]} == {2}
    assert {len(one.opinions) for one in found["ngrams"]} == {3}
    truths, later = [one.truth for one in found["plain"]], iter(result.tokens[1:])
    assert len(truths) > len(result.rounds)
    assert all(truth in later for truth in truths)
    assert listener.examples(prompt) == {"plain": [], "ngrams": []}


def test_a_learned_source_is_credited_with_what_the_others_do_not_say():
    def added(learned):
        examples = [Example([{1: 0.3, 2: 0.2}, learned], truth) for truth in (1, 2, 3, 3) * 25]
        return fit(examples, ["suffix", "learned"])["added"][0]

    assert added({1: 0.3, 2: 0.2}) < 0.01 < 0.2 < added({3: 0.5})
