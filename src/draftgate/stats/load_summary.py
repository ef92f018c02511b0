"""What the clients saw at one load, on one side: the raw rows of all its repeats, pooled."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from draftgate.stats.acceptance import ratio


@dataclass(frozen=True, slots=True)
class SideSummary:
    requests: int
    completed: int
    cancelled: int
    failed: int
    dropped: int
    looping: int
    tokens: int
    tokens_per_s: float  # Over the whole replay, idle time included.
    busy_share: float
    mean_batch: float | None  # Requests in a verify pass.
    burst_share: float | None  # Of the gaps, those of 0: tokens that came with the one before.
    drafted: int
    accepted: int
    hit_rate: float | None
    tokens_per_pass: float | None  # For each request in the pass.
    peak_memory_bytes: int


@dataclass(frozen=True, slots=True)
class Latency:
    metric: str  # queue, prefill, first_token, gap or completion.
    samples: int
    mean_ms: float
    p50_ms: float
    p95_ms: float
    p99_ms: float
    max_ms: float


@dataclass(frozen=True, slots=True)
class GapQuantile:
    share: float
    gap_ms: float  # That share of the gaps are no longer than this.


def gaps_ms(bursts: pd.DataFrame) -> np.ndarray:
    """The wait for each token after a request's first. Inside a burst it is 0."""
    waits = bursts.groupby(["repeat", "request"])["at_ms"].diff().dropna()
    return np.concatenate([waits, np.zeros(int((bursts["tokens"] - 1).sum()))])


def side_summary(
    replays: pd.DataFrame, outcomes: pd.DataFrame, rounds: pd.DataFrame, gaps: np.ndarray
) -> SideSummary:
    ends = Counter(outcomes["status"])
    tokens, wall_ms = int(outcomes["tokens"].sum()), replays["wall_ms"].sum()
    drafted, accepted = int(rounds["drafted"].sum()), int(rounds["accepted"].sum())
    return SideSummary(
        requests=len(outcomes),
        **{end: ends[end] for end in ("completed", "cancelled", "failed", "dropped")},
        looping=int(outcomes["loops"].sum()),
        tokens=tokens,
        tokens_per_s=float(1e3 * tokens / wall_ms),
        busy_share=float(replays["busy_ms"].sum() / wall_ms),
        mean_batch=ratio(len(rounds), (1 / rounds["batch"]).sum()),
        burst_share=ratio((gaps == 0).sum(), len(gaps)),
        drafted=drafted,
        accepted=accepted,
        hit_rate=ratio(accepted, drafted),
        tokens_per_pass=ratio(rounds["committed"].sum(), len(rounds)),
        peak_memory_bytes=int(replays["peak_memory_bytes"].max()),
    )


def latencies(outcomes: pd.DataFrame, gaps: np.ndarray) -> list[Latency]:
    """Each over the requests that got that far. A cancelled one has no completion latency."""
    samples = {
        name: outcomes[f"{name}_ms"].dropna() for name in ("queue", "prefill", "first_token")
    }
    samples["gap"] = gaps
    samples["completion"] = outcomes.loc[outcomes["status"] == "completed", "completion_ms"]
    return [
        Latency(name, len(ms), float(ms.mean()), *np.percentile(ms, [50, 95, 99, 100]).tolist())
        for name, ms in samples.items()
        if len(ms)
    ]


def gap_quantiles(gaps: np.ndarray) -> list[GapQuantile]:
    shares = [step / 200 for step in range(201)] if len(gaps) else []
    return [GapQuantile(s, float(np.quantile(gaps, s, method="inverted_cdf"))) for s in shares]
