"""From a job's evidence to what the statistics take."""

import pandas as pd

from draftgate.evidence.view import Evidence
from draftgate.settings.server import ORDINARY
from draftgate.stats.bootstrap import Bootstrap
from draftgate.stats.runs import Runs
from draftgate.study.prompts import traffic_shares
from draftgate.study.records import Intervals
from draftgate.study.verdicts import Choice, Retimed


def bootstrap_of(evidence: Evidence) -> Bootstrap:
    asked = evidence.settings(Intervals)
    confidence, resamples = asked.statistics.confidence, asked.statistics.resamples
    return Bootstrap(confidence, resamples, asked.seed, shares=traffic_shares(evidence))


def retimed(requests: pd.DataFrame, choice: Choice) -> Retimed | None:
    """The speed-up on the subsample at its first timing and at its second, if it had one."""
    measured = requests[requests["condition"] == "measured"]
    own = measured[measured["arm"] == measured["stratum"].map(choice.arm_for)]
    again = own.loc[own["repeat"] == 1, "prompt_id"]

    def rate(side: pd.DataFrame, repeat: int) -> float:
        timed = side[side["prompt_id"].isin(again) & (side["repeat"] == repeat)]
        return float(timed["output_tokens"].sum() / timed["total_ms"].sum())

    if again.empty:
        return None
    ordinary = measured[measured["arm"] == ORDINARY]
    first, second = (rate(own, repeat) / rate(ordinary, repeat) for repeat in (0, 1))
    return Retimed(prompts=len(again), first=first, second=second)


def measured_runs(timing: Evidence) -> Runs:
    runs = Runs(timing.frame("requests"), timing.frame("rounds"))
    return runs.where(runs.requests["condition"] == "measured")
