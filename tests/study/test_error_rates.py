"""Seeded simulations of the whole sequential rule: how often it errs, or cannot say."""

import math
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from support.studies import MEAN_MS, Bench, listed, true_ms

from draftgate.stats.outcomes import Serve
from draftgate.study.sample import Sample
from draftgate.workloads.split import COMMON

pytestmark = pytest.mark.slow
STUDIES = 1000
HOT = f"{COMMON}1"
ONE = Sample(listed(all=128), {}, 0)
FOUR = Sample(listed(a=32, b=32, c=32, d=32), {}, 0)
WITH_HOT = Sample(listed(**{HOT: 77, "rest": 52}), {HOT: 0.6, "rest": 0.4}, 0)


def plain(random, speedup):
    return Bench(ONE, true_ms(random, 128, speedup), random)


def four_strata(random, speedup):
    ms = true_ms(random, 128, speedup)
    ms[:, 0] *= np.array([0.9, 0.96, 1.04, 1.1])[FOUR.stratum_of]
    return Bench(FOUR, ms, random)


def losers(random, speedup):
    return Bench(ONE, true_ms(random, 128, speedup, losers=0.15), random)


def one_text(random, speedup):
    """It is 60% of the requests, and loses what the others gain."""
    ms = true_ms(random, 129, 1.3)
    ms[WITH_HOT.common] = MEAN_MS * (1 / speedup - 0.4 / 1.3) / 0.6, MEAN_MS
    return Bench(WITH_HOT, ms, random)


def one_text_timed_once(random, speedup):
    """As on a server that would remember it."""
    ms = true_ms(random, 129, speedup)
    ms[WITH_HOT.common] = MEAN_MS / speedup, MEAN_MS
    return Bench(WITH_HOT, ms, random, usable=~WITH_HOT.common | (WITH_HOT.rank_of == 0))


def one_lucky_timing(random, speedup):
    """The ordinary side hiccups on the common text's only timing."""
    bench = one_text_timed_once(random, speedup)
    hiccup = np.outer(WITH_HOT.common, [0, 1500])
    return Bench(WITH_HOT, bench.ms, random, hiccup, bench.usable)


def in_blocks(random, speedup):
    """The servers take turns, and each one's speed differs by 5% from block to block."""
    blocks = np.arange(128) // 12
    drift = random.lognormal(0, 0.05, (11, 2))[blocks]
    return Bench(
        ONE, true_ms(random, 128, speedup) * drift, random, columns={"blocks": 1.0 * blocks}
    )


def stall(random, speedup):
    stall_ms = np.zeros((128, 2))
    stall_ms[random.integers(32), random.integers(2)] = 10_000
    return Bench(ONE, true_ms(random, 128, speedup), random, stall_ms)


def slow_one_in_twenty(random, speedup):
    """Those take 10 s longer with speculation, each time that they are sent."""
    ms = true_ms(random, 128, 1 / (1 / speedup - 0.05 * 10_000 / MEAN_MS))
    ms[random.random(128) < 0.05, 0] += 10_000
    return Bench(ONE, ms, random)


def shares(traffic, speedup, studies):
    random = np.random.default_rng(0)
    verdicts = Counter(traffic(random, speedup).overall().verdict for _ in range(studies))
    return {verdict: verdicts[verdict] / studies for verdict in Serve}


@pytest.mark.parametrize(
    ("traffic", "speedup", "most"),
    [
        (plain, 1.05, 0.025),
        (four_strata, 1.05, 0.025),
        (one_text, 1.05, 0.025),
        (one_text_timed_once, 1.05, 0.025),
        (one_lucky_timing, 1.05, 0.025),
        (in_blocks, 1.05, 0.025),
        (losers, 1.0, 0.01),
        (losers, 1.05, 0.06),
        (slow_one_in_twenty, 0.89, 0.04),
    ],
)
def test_a_false_on_is_rare(traffic, speedup, most):
    two_standard_errors = 2 * math.sqrt(most * (1 - most) / STUDIES)
    assert shares(traffic, speedup, STUDIES)[Serve.ON] <= most + two_standard_errors


@pytest.mark.parametrize(
    ("traffic", "speedup", "right"),
    [
        (plain, 1.15, Serve.ON),
        (four_strata, 1.15, Serve.ON),
        (stall, 1.3, Serve.ON),
        (in_blocks, 1.3, Serve.ON),
        (plain, 0.95, Serve.OFF),
        (one_text, 0.7, Serve.OFF),
    ],
)
def test_a_real_difference_is_found(traffic, speedup, right):
    assert shares(traffic, speedup, 200)[right] >= 0.9


def test_sixty_categories_need_little_memory():
    sample = Sample(listed(**{f"kind {at}": 16 for at in range(60)}), {}, 0)
    bench = Bench(sample, true_ms(np.random.default_rng(0), 960, 1.3))
    tracemalloc.start()
    rule, pairs = bench.run("timing.documents=null")
    overall, strata = rule.overall(pairs), rule.strata(pairs)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (overall.verdict, overall.documents, len(strata)) == (Serve.ON, 960, 60)
    assert peak_bytes < 50e6
