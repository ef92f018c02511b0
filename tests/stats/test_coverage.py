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


@pytest.mark.parametrize(("groups", "repeats"), [(3, 3), (6, 6), (4, 12)])
def test_the_load_interval_covers_the_workload_even_if_schedules_share_documents(groups, repeats):
    random, covered = np.random.default_rng(repeats), []
    replays = pd.DataFrame({"speculation": [False, True], "wall_ms": 1.0, "other_cores": 0.0})
    for _ in range(300):
        own = study(random, groups * 8, 1.2).reshape(groups, 8, 2).sum(axis=1)
        rows = [
            (repeat, repeat % groups, on, ms * random.lognormal(0, 0.03))
            for repeat in range(repeats)
            for on, ms in zip((True, False), own[repeat % groups], strict=True)
        ]
        outcomes = pd.DataFrame(rows, columns=["repeat", "group", "speculation", "completion_ms"])
        alike = {"request": 0, "status": "completed", "identity": "identical", "loops": False}
        gain = load_gain(replays, outcomes.assign(tokens=9, **alike), 0.95, BARS)
        covered.append(gain.low <= 1.2 <= gain.high)
    assert 0.92 <= np.mean(covered) <= 0.98
