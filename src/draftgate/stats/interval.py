"""A ratio with its interval, and the jackknife for where too few groups exist to resample."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

MIN_DOCUMENTS = 8  # An interval from fewer says more about its method than about the workload.


@dataclass(frozen=True, slots=True)
class Ratio:
    value: float | None  # None if either side emitted nothing.
    low: float | None = None
    high: float | None = None


def leave_each_out(totals: np.ndarray) -> np.ndarray:
    """From [groups, ...]: first the sum of all, then the sum without each group in turn."""
    whole = totals.sum(axis=0, keepdims=True)
    return np.concatenate([whole, whole - totals])


def jackknife(ratios: np.ndarray, groups: int, confidence: float) -> Ratio:
    """A t interval on the log scale. `ratios` has one for each row of `leave_each_out`.

    `groups` is how many of those left out count towards the degrees of freedom.
    """
    value = float(ratios[0])
    if groups < 2 or not (np.isfinite(ratios) & (ratios > 0)).all():
        return Ratio(value)
    error = np.sqrt((len(ratios) - 2) * np.log(ratios[1:]).var())
    reach = np.exp(stdtrit(groups - 1, (1 + confidence) / 2) * error)
    return Ratio(value, float(value / reach), float(value * reach))


def jackknife_of_totals(totals: np.ndarray, confidence: float, least: int = 2) -> Ratio:
    """`totals` is [groups, (tokens, ms, base tokens, base ms)]. An interval needs `least` rows."""
    if not totals.sum(axis=0).all():
        return Ratio(None)
    tokens, ms, base_tokens, base_ms = leave_each_out(totals).T
    with np.errstate(invalid="ignore", divide="ignore"):  # Leaving one out may leave nothing.
        ratios = tokens / ms * base_ms / base_tokens
    if len(totals) < least:
        return Ratio(float(ratios[0]))
    return jackknife(ratios, len(totals), confidence)
