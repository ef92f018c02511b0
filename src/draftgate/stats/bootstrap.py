"""The speed-up of one arm over another, with a paired interval over source documents.

The interval is a studentised bootstrap of the log ratio. Plain percentiles would cover the truth
in only nine studies of ten at eight documents.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from draftgate.stats.interval import MIN_DOCUMENTS, Ratio
from draftgate.stats.mix import Shares, weights

_LEAST_IN_A_TAIL = 25  # Resamples beyond each end of an interval.
_MOST_CELLS = 1 << 21  # Resamples times documents, in memory at once.
_SIGNS = np.array([1, -1, -1, 1])  # Of tokens, ms, base tokens and base ms, in the log ratio.


@dataclass(frozen=True, slots=True)
class Bootstrap:
    confidence: float
    resamples: int
    seed: int
    cautious: bool = False  # Neither end is nearer than Student's t would put it.
    shares: Shares = field(default_factory=dict)

    def shared_by(self, intervals: int) -> "Bootstrap":
        """For one of so many intervals, which are to hold all together at this confidence.

        A few documents say little of a tail so far out, so their skew may only widen it.
        """
        return replace(self, confidence=1 - (1 - self.confidence) / intervals, cautious=True)


def throughput_ratio(arm: pd.DataFrame, base: pd.DataFrame, bootstrap: Bootstrap) -> Ratio:
    """Pooled throughput of `arm` over that of `base`, on the prompts that both ran.

    Both have a row for each request, with `document`, `prompt_id`, `tokens` and `ms`. A document
    is drawn whole, with all its prompts and their repeats, on both sides. With shares, `arm`
    has a `stratum` too.
    """
    sides = [
        side.groupby(["document", "prompt_id"])[["tokens", "ms"]].mean() for side in (arm, base)
    ]
    paired = pd.concat(sides, axis=1, join="inner")
    if bootstrap.shares:
        strata = arm.groupby(["document", "prompt_id"])["stratum"].first().loc[paired.index]
        paired = paired.mul(weights(strata, bootstrap.shares), axis=0)
    return ratio_of_totals(paired.groupby(level="document").sum().to_numpy(float), bootstrap)


def ratio_of_totals(totals: np.ndarray, bootstrap: Bootstrap) -> Ratio:
    """`totals` is [documents, (tokens, ms, base tokens, base ms)]."""
    count, tail = len(totals), (1 - bootstrap.confidence) / 2
    if not totals.sum(axis=0).all():
        return Ratio(None)
    (log,), (error,) = _log_ratio(totals, np.ones((1, count)))
    if count < MIN_DOCUMENTS:
        return Ratio(math.exp(log))
    size = max(bootstrap.resamples, math.ceil(_LEAST_IN_A_TAIL / tail))
    chance, at_once = np.random.default_rng(bootstrap.seed), max(1, _MOST_CELLS // count)
    batches = (
        chance.multinomial(count, [1 / count] * count, min(at_once, size - done))
        for done in range(0, size, at_once)
    )
    logs, errors = np.hstack(
        [_log_ratio(totals, draws[(draws @ totals).all(axis=1)]) for draws in batches]
    )
    # A resample with no spread has no t. Where all documents agree, nor has the sample.
    spread = errors > 1e-12
    ts = (logs[spread] - log) / errors[spread] if spread.any() else np.zeros(1)
    upper, lower = np.quantile(ts, [tail, 1 - tail])
    reach = stdtrit(count - 1, 1 - tail) * math.sqrt(count / (count - 1))
    if bootstrap.cautious:
        upper, lower = min(upper, -reach), max(lower, reach)
    # Resamples of a few like documents have a huge t. So an end goes no further than the most
    # extreme document or than Student's t, whichever is further.
    own = np.log(totals[totals.all(axis=1)]) @ _SIGNS
    limits = own.min(initial=log - error * reach), own.max(initial=log + error * reach)
    low, high = np.exp(np.clip(log - error * np.array([lower, upper]), *limits))
    return Ratio(math.exp(log), float(low), float(high))


def _log_ratio(totals: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row of `draws` [resamples, documents]: the log ratio, and its standard error."""
    sums = draws @ totals
    influence = (_SIGNS / sums) @ totals.T
    return np.log(sums) @ _SIGNS, np.sqrt((draws * influence**2).sum(axis=1))
