import numpy as np
import pandas as pd
import pytest

from draftgate.decoding.costs import Cost, CostTable
from draftgate.measure.arrivals import Mix, poisson
from draftgate.settings.decision import Thresholds
from draftgate.stats.load_gain import Gain, limit, load_gain
from draftgate.stats.load_rows import Load
from draftgate.subjects.engine.engine_load import capacity_per_s

BARS = Thresholds(min_speedup=1.05, max_contention=0.25)


def gain_of(on_ms, off_ms=None, other_cores=0.0, dropped_when=None):
    """One request of 10 tokens in each repeat, and perhaps a dropped one on one side."""
    rows = [
        (repeat, on, 10, ms, "completed")
        for on, times in ((False, off_ms or [100] * len(on_ms)), (True, on_ms))
        for repeat, ms in enumerate(times)
    ]
    rows += [] if dropped_when is None else [(0, dropped_when, 0, None, "dropped")]
    columns = ["group", "speculation", "tokens", "completion_ms", "status"]
    replays = {"speculation": [False, True], "wall_ms": [500, 400], "other_cores": other_cores}
    return load_gain(pd.DataFrame(replays), pd.DataFrame(rows, columns=columns), 0.95, BARS)


def test_the_gain_is_pooled_and_not_a_mean_of_ratios():
    gain = gain_of([50, 1000], [100, 1000])
    assert (gain.gain, gain.throughput_gain) == pytest.approx((1100 / 1050, 1.25))


@pytest.mark.parametrize(
    ("on_ms", "settings", "verdict", "reason"),
    [
        ([50, 51, 49], {}, "on", "above 1.05x"),
        ([150, 151, 149], {}, "off", "below 1.05x"),
        ([98, 98.1, 97.9], {}, "off", "below 1.05x"),
        ([60, 90, 110], {}, "inconclusive", "spans 1.05x"),
        ([50], {}, "inconclusive", "no interval"),
        ([50, 51, 49], {"other_cores": 0.5}, "inconclusive", "other work"),
        ([50, 51, 49], {"dropped_when": True}, "off", "lost"),
        ([150, 151, 149], {"dropped_when": False}, "inconclusive", "lost"),
    ],
)
def test_speculation_is_on_only_if_a_clean_interval_shows_it(on_ms, settings, verdict, reason):
    gain = gain_of(on_ms, **settings)
    assert gain.verdict == verdict
    assert reason in gain.reason


@pytest.mark.parametrize(
    ("verdicts", "levels", "words"),
    [
        ("on on on", (4, None), "at every load tried, up to 4 clients"),
        ("on on off", (2, 4), "pay up to 2 clients, and stops paying at 4 clients (0.80x; why)"),
        ("on above below", (1, 4), "and by the point estimate alone stops paying at 4 clients"),
        ("on above above", (1, None), "pay up to 1 client, and is inconclusive at 2 clients"),
        ("below off off", (None, 1), "by the point estimate alone does not pay at 1 client"),
        ("above on on", (None, None), "at 2 clients, 4 clients, and is inconclusive at 1 client"),
    ],
)
def test_the_limit_tells_a_shown_gain_from_a_likely_one_and_from_none(verdicts, levels, words):
    kinds = {"on": (1.5, "on"), "off": (0.8, "off")}
    kinds |= {"above": (1.1, "inconclusive"), "below": (0.9, "inconclusive")}
    gains = [
        Gain(gain, 0, 2, 1, verdict, "why") for gain, verdict in map(kinds.get, verdicts.split())
    ]
    found = limit([(Load("closed_loop", 2**at), gain) for at, gain in enumerate(gains)])
    assert (found.pays_up_to, found.stops_paying_at) == levels
    assert words in found.finding


def test_capacity_is_one_prefill_and_a_share_of_each_full_pass():
    passes = CostTable([Cost(1, 100, 1, 5.0), Cost(4, 100, 1, 8.0)])
    prefills = pd.DataFrame({"context": [100, 200], "prefill_ms": [50.0, 100.0]})
    mix = Mix({"a": [0] * 40, "b": [0] * 80}, [6, 16])
    assert capacity_per_s(mix, passes, prefills, 4) == pytest.approx(1e3 / (30 + 10 * 2))


@pytest.mark.parametrize("seed", range(3))
def test_even_a_short_poisson_schedule_offers_the_load_that_it_is_named_for(seed):
    times_ms = [job.arrival_ms for job in poisson(Mix({"a": [0]}, [4]), 9, 2.0, seed)]
    assert (times_ms[0], times_ms[-1]) == pytest.approx((0, 4000))
    assert np.diff(times_ms).std() > 100
