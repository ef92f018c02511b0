import pytest

from draftgate.settings.decision import Thresholds
from draftgate.stats.decision import serving_verdict
from draftgate.stats.interval import Ratio
from draftgate.stats.outcomes import Cause, Serve

CLEAR = Ratio(2, 1.9, 2.1)


@pytest.mark.parametrize(
    ("speedup", "changes", "cause"),
    [
        (Ratio(1.3, 1.05, 1.5), {}, Cause.ABOVE_BAR),
        (Ratio(1.3, 1.049, 1.5), {}, Cause.SPANS_BAR),
        (Ratio(1.0, 0.9, 1.05), {}, Cause.SPANS_BAR),
        (Ratio(1.02, 1.01, 1.04), {}, Cause.BELOW_BAR),
        (Ratio(3.0), {}, Cause.TOO_FEW),
        (Ratio(0.2), {}, Cause.TOO_FEW),
        (CLEAR, {"other_cores": 0.5}, Cause.CONTENTION),
        (CLEAR, {"without_loops": Ratio(1.0)}, Cause.ONLY_WITH_LOOPS),
        (CLEAR, {"without_loops": Ratio(1.2, 1.0, 1.4)}, Cause.ONLY_WITH_LOOPS),
        (CLEAR, {"looping_share": 0.6}, Cause.MOSTLY_LOOPS),
    ],
)
def test_the_serving_verdict(speedup, changes, cause):
    usual = {"without_loops": speedup, "looping_share": 0, "other_cores": 0.0}
    bars = Thresholds(min_speedup=1.05, max_contention=0.25)
    verdict = {Cause.ABOVE_BAR: Serve.ON, Cause.BELOW_BAR: Serve.OFF}.get(cause, Serve.INCONCLUSIVE)
    assert serving_verdict(speedup, bars, **usual | changes) == (verdict, cause)
