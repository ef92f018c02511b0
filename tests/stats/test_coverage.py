"""Seeded simulations: do the intervals hold as often as they say, on skewed data?

The log speed-up varies by 0.26 between documents, with one long tail, and by 0.14 from timing.
Request times are log-normal. These spreads are those of real timings.
"""

import functools

import numpy as np
import pandas as pd
import pytest

from draftgate.settings.decision import Thresholds
from draftgate.stats.bootstrap import Bootstrap, ratio_of_totals
from draftgate.stats.load_gain import load_gain
from draftgate.study.looks import Looks, looks_of

pytestmark = pytest.mark.slow
BARS = Thresholds(min_speedup=1.05, max_contention=0.25)


def documents(random, count, skew):
    """[count, (speculative ms, ordinary ms)]. A `skew` of -1 has a few documents that lose."""
    ordinary_ms = random.lognormal(7, 0.5, count)
    gain = skew * 0.26 * (random.gamma(4, 1, count) - 4) / 2
    noise = random.normal(0, 0.14 / 2**0.5, (2, count))
    return np.stack([ordinary_ms * np.exp(noise[0] - gain), ordinary_ms * np.exp(noise[1])], 1)


@functools.cache
def pooled_speedup(skew):
    speculative_ms, ordinary_ms = documents(np.random.default_rng(0), 2_000_000, skew).sum(axis=0)
    return ordinary_ms / speculative_ms


def study(random, count, speedup, skew=1):
    """Documents of a workload whose pooled speed-up is truly `speedup`."""
    return documents(random, count, skew) * [pooled_speedup(skew) / speedup, 1]


def interval(times_ms, bootstrap):
    tokens = np.ones(len(times_ms))
    return ratio_of_totals(np.stack([tokens, times_ms[:, 0], tokens, times_ms[:, 1]], 1), bootstrap)


@pytest.mark.parametrize("count", [8, 16, 32])
def test_the_interval_covers_as_often_as_it_says(count):
    random = np.random.default_rng(count)
    found = [interval(study(random, count, 1.05), Bootstrap(0.95, 200, n)) for n in range(2000)]
    assert 0.93 <= np.mean([one.low <= 1.05 <= one.high for one in found]) <= 0.97
    assert np.mean([one.low >= 1.05 for one in found]) <= 0.035


def test_a_few_like_documents_do_not_make_an_interval_absurd():
    gains = np.array([1.44, 1.90, 1.91, 1.92, 1.93, 1.94, 1.95, 2.31])
    found = interval(
        np.stack([1000 / gains, np.full(8, 1000)], 1), Bootstrap(0.95, 200, 0).shared_by(8)
    )
    assert 1.3 < found.low <= 1.44
    assert found.value < found.high < 2.6


def first_verdict(times_ms, looks, bootstrap):
    for look in looks:
        found = interval(times_ms[:look], bootstrap)
        if found.low >= 1.05 or found.high < 1.05:
            return "on" if found.low >= 1.05 else "off", look
    return "inconclusive", look


def test_looks_keep_a_false_on_rare_at_the_threshold():
    random, looks = np.random.default_rng(1), looks_of(8, 32)

    def false_on(bootstrap):
        found = [first_verdict(study(random, 32, 1.05), looks, bootstrap) for _ in range(800)]
        return np.mean([verdict == "on" for verdict, _ in found])

    bootstrap = Bootstrap(0.95, 200, 0)
    assert false_on(bootstrap.shared_by(len(looks))) <= 0.035 < false_on(bootstrap)


@pytest.mark.parametrize(("skew", "most"), [(1, 0.035), (-1, 0.1)])
def test_three_strata_with_two_looks_each_give_few_studies_a_false_on(skew, most):
    """The second case is a known limit: a small sample may hold none of the documents that lose."""
    random, bootstrap = np.random.default_rng(3), Bootstrap(0.95, 200, 0).shared_by(6)
    verdicts = [
        [first_verdict(study(random, 16, 1.05, skew), [8, 16], bootstrap)[0] for _ in range(3)]
        for _ in range(300)
    ]
    assert np.mean(["on" in own for own in verdicts]) <= most


def requests_of(stratum, times_ms):
    rows = [
        (stratum, f"d{document:02}", f"{stratum}/{document}", arm, ms)
        for document, pair in enumerate(times_ms)
        for arm, ms in zip(("lookup@4", "ordinary"), pair, strict=True)
    ]
    frame = pd.DataFrame(rows, columns=["stratum", "document", "prompt_id", "arm", "total_ms"])
    return frame.assign(drafter="lookup", cap=4, output_tokens=9, loops=False, other_cores=0.0)


def test_the_decision_is_the_simulated_rule_with_a_share_for_each_stratum_and_look():
    random, bootstrap = np.random.default_rng(2), Bootstrap(0.95, 200, 0)
    declared = {"a": [8, 16, 32], "b": [8, 16, 32], "too small": [3]}
    looks = Looks(declared, dict.fromkeys(declared, "lookup@4"), bootstrap, BARS)
    seen = set()
    for speedup in [0.6, 0.8, 1.05, 1.3, 1.6, 3] * 3:
        times_ms = study(random, 32, speedup)
        row = looks.verdict("a", requests_of("a", times_ms))
        seen.add(found := (row.verdict, row.documents))
        assert row.confidence == pytest.approx(1 - 0.05 / 6)
        assert found == first_verdict(times_ms, [8, 16, 32], bootstrap.shared_by(6))
    assert {verdict for verdict, _ in seen} == {"on", "off", "inconclusive"}
    assert {count for _, count in seen} == {8, 16, 32}


@pytest.mark.parametrize(("groups", "repeats"), [(3, 3), (6, 6), (4, 12)])
def test_the_load_interval_covers_the_workload_even_if_schedules_share_documents(groups, repeats):
    random, covered = np.random.default_rng(repeats), []
    replays = pd.DataFrame({"speculation": [False, True], "wall_ms": 1.0, "other_cores": 0.0})
    for _ in range(300):
        own = study(random, groups * 8, 1.2).reshape(groups, 8, 2).sum(axis=1)
        rows = [
            (repeat % groups, on, ms * random.lognormal(0, 0.03))
            for repeat in range(repeats)
            for on, ms in zip((True, False), own[repeat % groups], strict=True)
        ]
        outcomes = pd.DataFrame(rows, columns=["group", "speculation", "completion_ms"])
        gain = load_gain(replays, outcomes.assign(tokens=9, status="completed"), 0.95, BARS)
        covered.append(gain.low <= 1.2 <= gain.high)
    assert 0.92 <= np.mean(covered) <= 0.98
