"""The serving rule: a pure function of figures, and of thresholds that were set beforehand."""

from draftgate.settings.decision import Thresholds
from draftgate.stats.interval import Ratio
from draftgate.stats.outcomes import Cause, Serve

NOTHING_TO_SPECULATE_ON = Cause.NOTHING_TO_SPECULATE_ON.sentence()


def serving_verdict(
    speedup: Ratio,
    bars: Thresholds,
    *,
    without_loops: Ratio,
    looping_share: float,
    other_cores: float,
) -> tuple[Serve, Cause]:
    """For one request at a time, and under load alike."""
    if speedup.low is None or speedup.high is None:
        cause = Cause.TOO_FEW
    elif other_cores > bars.max_contention:
        cause = Cause.CONTENTION
    elif speedup.high < bars.min_speedup:
        return Serve.OFF, Cause.BELOW_BAR
    elif speedup.low < bars.min_speedup:
        cause = Cause.SPANS_BAR
    elif without_loops.value is None or looping_share > 0.5:
        cause = Cause.MOSTLY_LOOPS
    elif (without_loops.low or without_loops.value) < bars.min_speedup:
        cause = Cause.ONLY_WITH_LOOPS
    else:
        return Serve.ON, Cause.ABOVE_BAR
    return Serve.INCONCLUSIVE, cause
