"""One timed arm against a base arm, from the raw requests and rounds of both."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from draftgate.analysis.acceptance import ratio
from draftgate.analysis.bootstrap import Bootstrap, Ratio, throughput_ratio
from draftgate.analysis.runs import Runs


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


def whole_ratio(arm: Runs, base: Runs, bootstrap: Bootstrap) -> Ratio:
    own, other = (
        r.assign(tokens=r.output_tokens, ms=r.total_ms) for r in (arm.requests, base.requests)
    )
    return throughput_ratio(own, other, bootstrap)


def decode_ratio(arm: Runs, base: Runs, bootstrap: Bootstrap) -> Ratio:
    """After the first token."""
    own, other = (
        r.assign(tokens=r.output_tokens - 1, ms=r.total_ms - r.prefill_ms)
        for r in (arm.requests, base.requests)
    )
    return throughput_ratio(own, other, bootstrap)


def speed(arm: Runs, base: Runs, bootstrap: Bootstrap) -> Speed:
    requests, rounds = arm.requests, arm.rounds
    whole, decode = whole_ratio(arm, base, bootstrap), decode_ratio(arm, base, bootstrap)
    tokens, total_ms = int(requests["output_tokens"].sum()), float(requests["total_ms"].sum())
    decode_ms, gaps = requests["total_ms"] - requests["prefill_ms"], _gaps_ms(arm)
    drafting_ms, step_ms = _round_ms(rounds[rounds["drafted"] > 0]), _round_ms(base.rounds)
    return Speed(
        requests["document"].nunique(),
        requests["prompt_id"].nunique(),
        len(requests),
        tokens,
        1e3 * tokens / total_ms,
        ratio(1e3 * (tokens - len(requests)), decode_ms.sum()),
        *(whole.value, whole.low, whole.high, decode.value, decode.low, decode.high),
        drafting_ms / step_ms - 1 if drafting_ms and step_ms else None,
        *_p50_p95(requests["total_ms"]),
        *_p50_p95(decode_ms),
        *_p50_p95(requests["prefill_ms"]),
        gap_p50_ms=float(np.median(gaps)) if len(gaps) else None,
        gap_p95_ms=float(np.quantile(gaps, 0.95)) if len(gaps) else None,
        gap_max_ms=float(gaps.max()) if len(gaps) else None,
        total_ms=total_ms,
        prefill_ms=float(requests["prefill_ms"].sum()),
        propose_ms=float(rounds["propose_ms"].sum()),
        verify_ms=float(rounds["verify_ms"].sum()),
        state_ms=float(rounds["state_ms"].sum()),
        peak_memory_bytes=int(requests["peak_memory_bytes"].max()),
        near_ties=int((requests["identity"] == "near_tie").sum()),
        other_cores=float(np.average(requests["other_cores"], weights=requests["total_ms"])),
    )


def _p50_p95(values: pd.Series) -> tuple[float, float]:
    return float(values.quantile(0.5)), float(values.quantile(0.95))


def _round_ms(rounds: pd.DataFrame) -> float | None:
    return ratio(rounds[["propose_ms", "verify_ms", "state_ms"]].to_numpy().sum(), len(rounds))


def _gaps_ms(runs: Runs) -> np.ndarray:
    rounds = runs.rounds
    first_ms = rounds["request"].map(runs.requests.set_index("request")["prefill_ms"])
    waits = rounds["at_ms"] - rounds.groupby("request")["at_ms"].shift().fillna(first_ms)
    return np.concatenate([waits, np.zeros(int((rounds["committed"] - 1).sum()))])
