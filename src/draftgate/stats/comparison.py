"""One timed arm against a base arm, from the raw requests and rounds of both."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from draftgate.stats.acceptance import ratio
from draftgate.stats.bootstrap import Bootstrap, throughput_ratio
from draftgate.stats.interval import Ratio
from draftgate.stats.runs import Runs


@dataclass(frozen=True, slots=True)
class Speed:
    documents: int
    prompts: int
    requests: int
    output_tokens: int
    tokens_per_s: float  # Pooled: all tokens over all time.
    decode_tokens_per_s: float | None
    speedup: float | None
    low: float | None
    high: float | None
    decode_speedup: float | None
    decode_low: float | None
    decode_high: float | None
    break_even_accepted: float | None
    latency_p50_ms: float
    latency_p95_ms: float
    decode_p50_ms: float
    decode_p95_ms: float
    first_token_p50_ms: float
    first_token_p95_ms: float
    gap_p50_ms: float | None  # Between tokens: zero within a burst.
    gap_p95_ms: float | None
    gap_max_ms: float | None
    total_ms: float  # This and the next four are sums over the requests.
    prefill_ms: float
    propose_ms: float
    verify_ms: float
    state_ms: float
    peak_memory_bytes: int
    near_ties: int
    other_cores: float


def whole_ratio(arm: pd.DataFrame, base: pd.DataFrame, bootstrap: Bootstrap) -> Ratio:
    """From the requests of two arms."""
    own, other = (r.assign(tokens=r["output_tokens"], ms=r["total_ms"]) for r in (arm, base))
    return throughput_ratio(own, other, bootstrap)


def decode_ratio(arm: pd.DataFrame, base: pd.DataFrame, bootstrap: Bootstrap) -> Ratio:
    """The same, after the first token."""
    own, other = (
        r.assign(tokens=r["output_tokens"] - 1, ms=r["total_ms"] - r["prefill_ms"])
        for r in (arm, base)
    )
    return throughput_ratio(own, other, bootstrap)


def speed(arm: Runs, base: Runs, bootstrap: Bootstrap) -> Speed:
    """Ratios count every repeat. Totals and latencies count the first, which every prompt has."""
    base = base.where(base.requests["prompt_id"].isin(arm.requests["prompt_id"]))
    whole = whole_ratio(arm.requests, base.requests, bootstrap)
    decode = decode_ratio(arm.requests, base.requests, bootstrap)
    arm, base, near_ties = arm.once(), base.once(), (arm.requests["identity"] == "near_tie").sum()
    requests, rounds = arm.requests, arm.rounds
    tokens, total_ms = int(requests["output_tokens"].sum()), float(requests["total_ms"].sum())
    decode_ms, gaps = requests["total_ms"] - requests["prefill_ms"], _gaps_ms(arm)
    drafting_ms, step_ms = _round_ms(rounds[rounds["drafted"] > 0]), _round_ms(base.rounds)
    return Speed(
        documents=requests["document"].nunique(),
        prompts=requests["prompt_id"].nunique(),
        requests=len(requests),
        output_tokens=tokens,
        tokens_per_s=1e3 * tokens / total_ms,
        decode_tokens_per_s=ratio(1e3 * (tokens - len(requests)), decode_ms.sum()),
        speedup=whole.value,
        low=whole.low,
        high=whole.high,
        decode_speedup=decode.value,
        decode_low=decode.low,
        decode_high=decode.high,
        break_even_accepted=drafting_ms / step_ms - 1 if drafting_ms and step_ms else None,
        latency_p50_ms=requests["total_ms"].median(),
        latency_p95_ms=requests["total_ms"].quantile(0.95),
        decode_p50_ms=decode_ms.median(),
        decode_p95_ms=decode_ms.quantile(0.95),
        first_token_p50_ms=requests["prefill_ms"].median(),
        first_token_p95_ms=requests["prefill_ms"].quantile(0.95),
        gap_p50_ms=float(np.median(gaps)) if len(gaps) else None,
        gap_p95_ms=float(np.quantile(gaps, 0.95)) if len(gaps) else None,
        gap_max_ms=float(gaps.max()) if len(gaps) else None,
        total_ms=total_ms,
        prefill_ms=float(requests["prefill_ms"].sum()),
        propose_ms=float(rounds["propose_ms"].sum()),
        verify_ms=float(rounds["verify_ms"].sum()),
        state_ms=float(rounds["state_ms"].sum()),
        peak_memory_bytes=int(requests["peak_memory_bytes"].max()),
        near_ties=int(near_ties),
        other_cores=float(np.average(requests["other_cores"], weights=requests["total_ms"])),
    )


def _round_ms(rounds: pd.DataFrame) -> float | None:
    return ratio(rounds[["propose_ms", "verify_ms", "state_ms"]].to_numpy().sum(), len(rounds))


def _gaps_ms(runs: Runs) -> np.ndarray:
    rounds = runs.rounds
    first_ms = rounds["request"].map(runs.requests.set_index("request")["prefill_ms"])
    waits = rounds["at_ms"] - rounds.groupby("request")["at_ms"].shift().fillna(first_ms)
    return np.concatenate([waits, np.zeros(int((rounds["committed"] - 1).sum()))])
