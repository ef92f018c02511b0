import pytest

from draftgate.stats.decision import serving_decision
from draftgate.stats.interval import Ratio


@pytest.mark.parametrize(
    ("speedup", "changes", "verdict", "reason"),
    [
        (Ratio(1.3, 1.05, 1.5), {}, "on", "at or above"),
        (Ratio(1.3, 1.049, 1.5), {}, "inconclusive", "spans"),
        (Ratio(1.0, 0.9, 1.05), {}, "inconclusive", "spans"),
        (Ratio(1.02, 1.01, 1.04), {}, "off", "below"),
        (Ratio(3.0), {"documents": 7}, "inconclusive", "7 of 8"),
        (Ratio(0.2), {"documents": 7}, "inconclusive", "too few"),
        (Ratio(2, 1.9, 2.1), {"other_cores": 0.5}, "inconclusive", "other processes"),
        (Ratio(2, 1.9, 2.1), {"without_loops": Ratio(1.0)}, "inconclusive", "loop"),
        (Ratio(2, 1.9, 2.1), {"without_loops": Ratio(1.2, 1.0, 1.4)}, "inconclusive", "loop"),
        (Ratio(2, 1.9, 2.1), {"looping_share": 0.6}, "inconclusive", "most outputs loop"),
    ],
)
def test_the_serving_verdict(speedup, changes, verdict, reason):
    usual = {"without_loops": speedup, "looping_share": 0, "documents": 8, "other_cores": 0.0}
    found = serving_decision(speedup, **usual | changes, min_speedup=1.05, max_contention=0.25)
    assert found.verdict == verdict
    assert reason in found.reason
