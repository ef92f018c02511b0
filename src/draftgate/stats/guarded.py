"""The interval that a serving verdict rests on.

It is Student's t on the log of the pooled speed-up, with a guard on its lower end. A few dozen
documents can miss a minority of requests that lose, and then look both fast and steady. So the
lower end is also no higher than an empirical likelihood allows, in which any share of the traffic
may be requests that nobody has seen, and that are twice as slow with speculation.
"""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import stdtrit

from draftgate.stats.interval import MIN_DOCUMENTS, Ratio, jackknife_of_totals
from draftgate.stats.mix import Draws

UNSEEN_SLOWDOWN = 2.0
_LEAST_TO_CENTRE = 4  # Draws of a stratum. With fewer, its mean stays in the spread.


def guarded_ratio(draws: Draws, confidence: float) -> Ratio:
    """One timing of a common text may have been luck, so it cannot lift the lower end."""
    lone = draws.common & (np.bincount(draws.strata)[draws.strata] < _LEAST_TO_CENTRE)
    found = _ratio(draws, lone, confidence)
    if not (lone.any() and found.low):
        return found
    tokens, ms, base_tokens, base_ms = draws.weights[~lone] @ draws.totals[~lone]
    others, totals = tokens / ms * base_ms / base_tokens, draws.totals.copy()
    at_their_pace = others * totals[:, 1] * totals[:, 2] / totals[:, 0].clip(1)
    totals[lone, 3] = np.minimum(totals[:, 3], at_their_pace)[lone]
    modest = _ratio(replace(draws, totals=totals), lone, confidence)
    return replace(found, low=min(found.low, modest.low or found.low))


def with_drift(found: Ratio, totals: np.ndarray, blocks: np.ndarray, confidence: float) -> Ratio:
    """Where the sides took turns in `blocks`, the pairs of one block share the machine's drift."""
    weighted = pd.DataFrame(totals).groupby(blocks).sum()
    apart = jackknife_of_totals(weighted.to_numpy(), confidence)
    if not (found.low and found.high and apart.low and apart.high):
        return Ratio(found.value)
    return Ratio(found.value, min(found.low, apart.low), max(found.high, apart.high))


def _ratio(draws: Draws, lone: np.ndarray, confidence: float) -> Ratio:
    weighted = draws.totals * draws.weights[:, None]
    if not weighted.sum(axis=0).all():
        return Ratio(None)
    # The ordinary side's time for the arm's tokens, with the noise of both lengths in it.
    tokens, ms, base_tokens, base_ms = weighted.T
    longer = tokens.sum() / base_tokens.sum()
    base = longer * base_ms + base_ms.sum() / base_tokens.sum() * (tokens - longer * base_tokens)
    value = float(base.sum() / ms.sum())

    # A common text with too few timings to show their spread is given that of the documents.
    rest, sizes = draws.where(~lone), np.bincount(draws.strata[~lone])
    documents = np.unique(rest.documents, return_inverse=True)[1]
    if (count := int(documents.max(initial=0)) + 1) < MIN_DOCUMENTS:
        return Ratio(value)
    bases, times = (
        np.bincount(documents, _centred(side[~lone], rest.strata, sizes)) + side[lone].sum() / count
        for side in (base, ms)
    )
    variance = count * np.var(bases - value * times, ddof=1)
    variance *= 1 + (base[lone] ** 2).sum() / (base[~lone] ** 2).sum()

    # Where a few documents stand for much of the traffic, so may one that was not seen.
    unseen_share = ((np.bincount(documents, rest.weights) / rest.weights.sum()) ** 2).sum()
    spare = count - max(1, int((sizes >= _LEAST_TO_CENTRE).sum()))
    freedom = min(max(spare, count // 2), max(round(1 / unseen_share) - 1, _LEAST_TO_CENTRE - 1))
    errors = stdtrit(freedom, (1 + confidence) / 2)
    reach = math.exp(errors * math.sqrt(variance) / base.sum())

    def surplus(low: float) -> float:
        unseen = unseen_share * base[~lone].sum() * (1 - low * UNSEEN_SLOWDOWN)
        return float(_log_likelihood_ratio(bases - low * times, unseen) - errors**2 / 2)

    low, floor = value / reach, 1.01 / UNSEEN_SLOWDOWN
    if low > floor and surplus(low) < 0:
        low = brentq(surplus, floor, low, xtol=1e-5) if surplus(floor) > 0 else floor
    return Ratio(value, float(low), value * reach)


def _centred(values: np.ndarray, strata: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The strata's weights are known, so what they differ by is no noise. The sum is kept."""
    if not (large := sizes[strata] >= _LEAST_TO_CENTRE).any():
        return values
    within = values - (np.bincount(strata, values) / np.maximum(sizes, 1))[strata]
    within *= np.sqrt(sizes / np.maximum(sizes - 1, 1))[strata]
    return np.where(large, values[large].mean() + within, values)


def _log_likelihood_ratio(savings: np.ndarray, unseen: float) -> float:
    """Against a mean saving of 0, for a law that may also put weight on `unseen`, a loss."""

    def slope(stake: float) -> float:
        return float((savings / (1 + stake * savings)).sum())

    if savings.sum() <= 0:
        return 0.0
    most = -(1 - 1e-9) / min(unseen, savings.min())
    stake = most if slope(most) >= 0 else brentq(slope, 0, most, rtol=1e-6, xtol=1e-30)
    return float(np.log1p(stake * savings).sum())
