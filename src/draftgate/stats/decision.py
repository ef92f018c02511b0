"""The decision rules: pure functions of figures and of thresholds that were set beforehand."""

from dataclasses import dataclass

from draftgate.stats.bootstrap import MIN_DOCUMENTS
from draftgate.stats.interval import Ratio

NOTHING_TO_SPECULATE_ON = "nothing to speculate on: every output ends at its first token"


@dataclass(frozen=True, slots=True)
class Decision:
    verdict: str
    reason: str


def serving_decision(
    speedup: Ratio,
    *,
    without_loops: Ratio,
    looping_share: float,
    documents: int,
    other_cores: float,
    min_speedup: float,
    max_contention: float,
) -> Decision:
    """On, off or inconclusive."""
    bar = f"{min_speedup:g}x"
    if speedup.low is None or speedup.high is None:
        reason = f"too few test documents for an interval: {documents} of {MIN_DOCUMENTS}"
    elif other_cores > max_contention:
        reason = f"other processes kept {other_cores:.2f} cores busy while it was timed"
    elif speedup.high < min_speedup:
        return Decision("off", f"the whole interval is below {bar}")
    elif speedup.low < min_speedup:
        reason = f"the interval spans {bar}"
    elif without_loops.value is None or looping_share > 0.5:
        reason = "most outputs loop, which inflates acceptance"
    elif (without_loops.low or without_loops.value) < min_speedup:
        reason = f"without the outputs that loop, {without_loops.value:.2f}x does not clear {bar}"
    else:
        return Decision("on", f"the whole interval is at or above {bar}")
    return Decision("inconclusive", reason)
