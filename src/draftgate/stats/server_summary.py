"""What the clients of a server saw, one request at a time, and what its outputs show."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from draftgate.stats.acceptance import ratio
from draftgate.stats.load_summary import gaps_ms


@dataclass(frozen=True, slots=True)
class Seen:
    stratum: str
    arm: str
    requests: int
    tokens_per_s: float
    first_token_p50_ms: float
    first_token_p95_ms: float
    gap_p50_ms: float | None
    gap_p95_ms: float | None
    gap_max_ms: float | None
    drafted: int | None  # By the server's own counters.
    accepted: int | None
    hit_rate: float | None
    drafted_share: float | None  # Of the output tokens, those that were accepted drafts.
    client_overhead: float | None  # Our time over the server's own, less 1.


def seen(stratum: str, arm: str, requests: pd.DataFrame, bursts: pd.DataFrame) -> Seen:
    gaps = gaps_ms(bursts[bursts["request"].isin(requests["request"])].assign(repeat=0))
    p50, p95, longest = np.percentile(gaps, [50, 95, 100]).tolist() if len(gaps) else [None] * 3
    drafted, accepted, server_ms = (
        None if requests[column].isna().any() else requests[column].sum()
        for column in ("drafted", "accepted", "server_ms")
    )
    tokens, total_ms = int(requests["output_tokens"].sum()), float(requests["total_ms"].sum())
    return Seen(
        stratum=stratum,
        arm=arm,
        requests=len(requests),
        tokens_per_s=1e3 * tokens / total_ms,
        first_token_p50_ms=float(requests["prefill_ms"].median()),
        first_token_p95_ms=float(requests["prefill_ms"].quantile(0.95)),
        gap_p50_ms=p50,
        gap_p95_ms=p95,
        gap_max_ms=longest,
        drafted=None if drafted is None else int(drafted),
        accepted=None if accepted is None else int(accepted),
        hit_rate=None if accepted is None else ratio(accepted, drafted or 0),
        drafted_share=None if accepted is None else ratio(accepted, tokens),
        client_overhead=float(total_ms / server_ms - 1) if server_ms else None,
    )
