import random

import pytest

from draftgate.drafters.server_lookups import KeptMatch, LastFollower, LatestMatch, LongestMatch
from draftgate.measure.recorded import counts_on
from draftgate.measure.replay import replay
from draftgate.targets.load import load_target


def draft(rule, text):
    history = [*text.encode()]
    return bytes(rule.start(history).propose(history, 99)).decode()


@pytest.mark.parametrize(
    ("rule", "text", "drafted"),
    [
        (LatestMatch(2, 3), "_ab123 ab456 ab", "456"),
        (LatestMatch(3, 2), "_abc12 abc45 abc", ""),
        (LongestMatch(1, 3, 2), "b0_ab12 ab34 ab", "34"),
        (LongestMatch(1, 2, 2), "b0_ab12 ab34 ab", "12"),
        (LastFollower(2, 4), "abcd bcxy ab", "cxy "),
        (KeptMatch(2, 3), "_ab123 ab456 ....ab", "456"),
        (KeptMatch(2, 3, votes=True), "_ab123 ab456 ....ab", ""),
    ],
)
def test_each_rule_takes_its_own_match(rule, text, drafted):
    assert draft(rule, text) == drafted


def test_only_the_chained_rule_drafts_from_an_earlier_request():
    for rule, drafted in ((LastFollower(2, 2), "cd"), (LatestMatch(2, 2), "")):
        draft(rule, "_abcdefgh")
        assert draft(rule, "12345678ab") == drafted


@pytest.mark.parametrize("kind", [LatestMatch, LastFollower, KeptMatch])
def test_the_counts_are_those_of_the_engines_own_replay(kind):
    target, draws = load_target("builtin:tiny"), random.Random(0)
    prompt, output = ([draws.randrange(97, 100) for _ in range(size)] for size in (60, 80))
    rounds = replay(target, prompt, output, drafter=kind(2, 4), max_draft=4).rounds
    counts = counts_on(kind(2, 4), prompt, output, budget=len(output))
    assert counts.accepted > 0
    assert counts == (
        len(rounds),
        sum(one.drafted > 0 for one in rounds),
        sum(one.drafted for one in rounds),
        sum(one.accepted for one in rounds),
    )
