"""Where the time of a server's requests goes, and what a drafted token costs there."""

import pandas as pd

from draftgate.stats.mix import Shares, weights


def mean_ms(side: pd.DataFrame, shares: Shares) -> tuple[float, float]:
    """Of a request's prefill, and of its decoding."""
    weight = weights(side["stratum"], shares)
    prefill_ms, total_ms = weight @ side[["prefill_ms", "total_ms"]] / weight.sum()
    return float(prefill_ms), float(total_ms - prefill_ms)


def row_steps(ordinary: pd.DataFrame, arm: pd.DataFrame) -> float | None:
    """What one draft token costs, in steps. None unless the server counted some.

    That includes the time of any model that drafts.
    """
    counts = arm[["drafted", "accepted"]]
    if counts.isna().to_numpy().any() or not counts["drafted"].sum():
        return None
    passes = (arm["output_tokens"] - 1 - arm["accepted"]).sum()
    steps = (arm["total_ms"] - arm["prefill_ms"]).sum() / mean_step_ms(ordinary)
    return max(float((steps - passes) / arm["drafted"].sum()), 0.0)


def mean_step_ms(ordinary: pd.DataFrame) -> float:
    decode_ms = (ordinary["total_ms"] - ordinary["prefill_ms"]).sum()
    return float(decode_ms / max((ordinary["output_tokens"] - 1).sum(), 1))
