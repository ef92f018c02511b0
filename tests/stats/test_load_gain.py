import numpy as np
import pandas as pd
import pytest

from draftgate.decoding.costs import Cost, CostTable
from draftgate.measure.arrivals import Mix, poisson
from draftgate.settings.decision import Thresholds
from draftgate.stats.load_gain import limit, load_gain
from draftgate.stats.load_rows import Gain, Load
from draftgate.stats.outcomes import Cause
from draftgate.subjects.engine.serving_replay import capacity_per_s

BARS = Thresholds(min_speedup=1.05, max_contention=0.25)


def gain_of(on_ms, off_ms=None, other_cores=0.0, dropped_when=None, on_tokens=10, loops=False):
    """One request in each repeat, and perhaps one more in each that one side drops."""
    rows = [
        (repeat, 0, on, on_tokens if on else 10, ms, "completed")
        for on, times in ((False, off_ms or [100] * len(on_ms)), (True, on_ms))
        for repeat, ms in enumerate(times)
    ]
    for repeat in range(0 if dropped_when is None else len(on_ms)):
        rows += [
            (repeat, 1, dropped_when, 0, None, "dropped"),
            (repeat, 1, not dropped_when, 1, 10, "completed"),
        ]
    columns = ["repeat", "request", "speculation", "tokens", "completion_ms", "status"]
    outcomes = pd.DataFrame(rows, columns=columns).assign(identity="near_tie", loops=loops)
    replays = {"speculation": [False, True], "wall_ms": [500, 400], "other_cores": other_cores}
    return load_gain(pd.DataFrame(replays), outcomes.assign(group=outcomes["repeat"]), 0.95, BARS)


def test_the_gain_is_pooled_and_not_a_mean_of_ratios():
    gain = gain_of([50, 1000], [100, 1000])
    assert (gain.gain, gain.throughput_gain) == pytest.approx((1100 / 1050, 1.25))


@pytest.mark.parametrize(
    ("on_ms", "settings", "verdict", "cause"),
    [
        ([50, 51, 49], {}, "on", Cause.ABOVE_BAR),
        ([150, 151, 149], {}, "off", Cause.BELOW_BAR),
        ([98, 98.1, 97.9], {}, "off", Cause.BELOW_BAR),
        ([60, 90, 110], {}, "inconclusive", Cause.SPANS_BAR),
        ([50], {}, "inconclusive", Cause.ONE_GROUP),
        ([50, 51, 49], {"other_cores": 0.5}, "inconclusive", Cause.CONTENTION),
        ([50, 51, 49] * 2, {"dropped_when": True}, "off", Cause.LOST_REQUESTS),
        ([50, 51, 49], {"dropped_when": True}, "inconclusive", Cause.MAY_LOSE_REQUESTS),
        ([150, 151, 149], {"dropped_when": True}, "off", Cause.BELOW_BAR),
        ([150, 151, 149], {"dropped_when": False}, "inconclusive", Cause.LOST_REQUESTS),
        ([150, 151, 149], {"on_tokens": 30}, "off", Cause.BELOW_BAR),
        ([50, 51, 49], {"loops": True}, "inconclusive", Cause.MOSTLY_LOOPS),
    ],
)
def test_speculation_is_on_only_if_a_clean_interval_shows_it(on_ms, settings, verdict, cause):
    gain = gain_of(on_ms, **settings)
    assert (gain.verdict, gain.cause) == (verdict, cause)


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
