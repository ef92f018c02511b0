"""A pooled figure weighs each stratum by its share of the traffic, whatever was timed of it."""

from collections.abc import Mapping

import pandas as pd

from draftgate.evidence.view import Evidence

Shares = Mapping[str, float]


def traffic_shares(evidence: Evidence) -> Shares:
    """Of the workload that it rests on. Empty for the shipped one, whose prompts count alike."""
    if "workload" in evidence.upstream_names:
        return dict(evidence.upstream("workload").manifest.summary.get("shares", {}))
    timed = [job for job in evidence.upstream_names if job.endswith("_timing")]
    return traffic_shares(evidence.upstream(timed[0])) if timed else {}


def weights(strata: pd.Series, shares: Shares) -> pd.Series:
    """`strata` has each prompt's stratum."""
    if not set(strata) <= shares.keys():
        return pd.Series(1.0, strata.index)
    return strata.map(shares) * len(strata) / strata.map(strata.value_counts())
