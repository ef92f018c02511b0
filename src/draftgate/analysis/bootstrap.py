"""The speed-up of one arm over another, with a paired interval over source documents."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from draftgate.evidence.view import Evidence
from draftgate.settings.statistics import StatisticsSettings

MIN_DOCUMENTS = 8  # A bootstrap over fewer says more about itself than about the workload.


@dataclass(frozen=True, slots=True)
class Bootstrap:
    confidence: float
    resamples: int
    seed: int

    @classmethod
    def of(cls, evidence: Evidence) -> "Bootstrap":
        settings = evidence.settings("statistics", StatisticsSettings)
        return cls(settings.confidence, settings.resamples, evidence.settings("seed", int))


@dataclass(frozen=True, slots=True)
class Ratio:
    value: float | None  # None if either side emitted nothing.
    low: float | None = None
    high: float | None = None


def throughput_ratio(arm: pd.DataFrame, base: pd.DataFrame, bootstrap: Bootstrap) -> Ratio:
    """Pooled throughput of `arm` over that of `base`, on the prompts that both ran.

    Both have a row for each request, with `document`, `prompt_id`, `tokens` and `ms`. A document
    is drawn whole, with all its prompts and their repeats, on both sides.
    """
    sides = [
        side.groupby(["document", "prompt_id"])[["tokens", "ms"]].mean() for side in (arm, base)
    ]
    paired = pd.concat(sides, axis=1, join="inner").groupby(level="document").sum()
    totals = paired.to_numpy(dtype=float)  # [documents, (tokens, ms, base tokens, base ms)]
    if not totals.sum(axis=0).all():
        return Ratio(None)
    value = float(_ratios(totals.sum(axis=0)))
    if len(totals) < MIN_DOCUMENTS:
        return Ratio(value)
    random = np.random.default_rng(bootstrap.seed)
    even = np.full(len(totals), 1 / len(totals))
    sums = random.multinomial(len(totals), even, size=bootstrap.resamples) @ totals
    tail = (1 - bootstrap.confidence) / 2
    low, high = np.quantile(_ratios(sums[sums.all(axis=1)].T), [tail, 1 - tail])
    return Ratio(value, float(low), float(high))


def _ratios(sums: np.ndarray) -> np.ndarray:
    tokens, ms, base_tokens, base_ms = sums
    return (tokens / ms) / (base_tokens / base_ms)
