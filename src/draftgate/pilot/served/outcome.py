"""The head's gain over the server's best setting that needs no training, and what it cost."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from draftgate.evidence.names import POOLED
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings, Finished
from draftgate.pilot import ledger
from draftgate.pilot.learning import Trend, trend
from draftgate.pilot.payback import Candidate
from draftgate.pilot.records import DrafterPilot, Gain
from draftgate.pilot.served.records import (
    BASE,
    HEAD_TIMING,
    LOOPS,
    TRIED,
    WHOLE,
    Heads,
    HeadSweep,
    Tried,
)
from draftgate.pilot.served.sweep import answered
from draftgate.pilot.training_decision import Sample
from draftgate.stats.acceptance import ratio
from draftgate.stats.bootstrap import Bootstrap
from draftgate.stats.comparison import whole_ratio
from draftgate.stats.credit import credited_rows
from draftgate.stats.guarded import with_drift
from draftgate.stats.interval import jackknife_of_totals, leave_each_out
from draftgate.stats.mix import weights
from draftgate.stats.runs import Slice, slices
from draftgate.study.headroom import held_back
from draftgate.study.reading import bootstrap_of, measured_runs
from draftgate.study.verdicts import Audited


def derive(evidence: Evidence) -> Findings:
    outcome, spent = ledger.outcome_of(evidence)
    if reason := ledger.why_skipped(evidence, HEAD_TIMING):
        unserved = evidence.upstream(Heads.JOB).manifest.verdict == "passed"
        outcome = outcome.model_copy(update={"unserved": unserved})
        return Findings("skipped", reason, outcome, {ledger.SPENT: spent})
    timing, sweep = evidence.upstream(HEAD_TIMING), evidence.upstream(HeadSweep.JOB)
    chosen, bootstrap = sweep.manifest.summary_as(HeadSweep), bootstrap_of(evidence)
    timed = measured_runs(timing)
    # Where a stream was held back, decoding hides in the wait for its first token.
    held = held_back(timed.requests, timing.frame("bursts"))
    requests = timed.requests.assign(prefill_ms=timed.requests["prefill_ms"].mask(held, 0.0))
    parts = {part: runs.requests for part, runs in slices(replace(timed, requests=requests))}
    pooled, cost_s = parts[Slice(POOLED, "all")], ledger.cost_s(evidence, WHOLE)
    # A server has one setting for all its traffic. Chance can only work against the head.
    frees = sorted({*pooled["arm"]} - {chosen.arm})
    free = min(frees, key=lambda arm: _candidate(pooled, chosen.arm, arm, cost_s, bootstrap).gain)
    strata = [part.stratum for part in parts if part.subset == "all"]
    cases, loops = [], timing.frame(LOOPS.name)
    loaded = _loaded(loops, chosen.arm, bootstrap.confidence)
    busy = float(loops["other_cores"].mean()) if loaded else 0.0
    for stratum in strata:
        together = bootstrap if stratum == POOLED else bootstrap.shared_by(len(strata) - 1)
        whole, *plain = (
            _candidate(parts[part], chosen.arm, free, cost_s, together)
            for part in (Slice(stratum, "all"), Slice(stratum, "no_loops"))
            if part in parts
        )
        documents = parts[Slice(stratum, "all")]["document"].nunique()
        sample = Sample(stratum, documents, plain[0].gain if plain else None, **loaded)
        whole = replace(whole, other_cores=max(whole.other_cores, busy))
        cases.append((sample, whole, _trend(sweep, stratum, bootstrap.confidence)))
    best, audited = cases[-1][1], timing.manifest.summary_as(Audited)
    summary = DrafterPilot(
        **dict(outcome),
        candidate=best.arm,
        trained_arm=BASE,
        gain=best.gain,
        gains={best.arm: Gain(gain=best.gain, low=best.low, high=best.high)},
        cost_s={BASE: cost_s},
        best_of_each_base={},
        claim=audited.claim,
        policy=audited.policy,
        flags=chosen.flags,
        against=free,
    )
    tables: dict[Table, Any] = {
        ledger.GAINS: [(Slice(sample.stratum, "all"), own) for sample, own, _ in cases],
        ledger.CASES: cases,
        ledger.LEARNING: ledger.learning(evidence, BASE, evidence.summary_of(Heads).teacher_tokens),
        ledger.SPENT: spent,
    }
    reason = f"on the server, {best.arm} is {best.gain:.2f}x {free}, the best without training"
    return Findings("passed", reason, summary, tables)


def _candidate(
    requests: pd.DataFrame, arm: str, free: str, cost_s: float, bootstrap: Bootstrap
) -> Candidate:
    own, base = (requests[requests["arm"] == name].sort_values("prompt_id") for name in (arm, free))
    credited = own.assign(output_tokens=credited_rows(own, base))
    gain, weight = whole_ratio(credited, base, bootstrap), weights(own["stratum"], bootstrap.shares)
    if own["block"].notna().any():
        sides = [side[["output_tokens", "total_ms"]].to_numpy(float) for side in (credited, base)]
        totals = np.hstack(sides) * np.asarray(weight)[:, None]
        gain = with_drift(gain, totals, own["block"].to_numpy(), bootstrap.confidence)
    tokens, ms, prefill_ms = (weight @ own[n] for n in ("output_tokens", "total_ms", "prefill_ms"))
    decoded, accepted = tokens - weight.sum(), weight @ own["accepted"].astype(float).fillna(0)
    return Candidate(
        arm=arm,
        base=BASE,
        gain=gain.value or 0.0,
        low=gain.low,
        high=gain.high,
        decode_gain=None,
        tokens_per_pass=ratio(decoded, decoded - accepted) or 1.0,
        # Of what cannot be shortened, only what the free arm took too is sure to be prefill.
        prefill_share=float(min(prefill_ms, weight @ base["prefill_ms"].to_numpy()) / ms),
        tokens_per_s=float(1e3 * tokens / ms),
        cost_s=cost_s,
        other_cores=float(np.average(own["other_cores"], weights=own["total_ms"])),
    )


def _loaded(loops: pd.DataFrame, arm: str, confidence: float) -> dict[str, Any]:
    """Its gain in the closed loops over the faster of the other two, as fields of a `Sample`."""
    sides = {name: own[["tokens", "wall_ms"]].to_numpy(float) for name, own in loops.groupby("arm")}
    if not sides:
        return {}
    head = sides.pop(arm)
    gains = (jackknife_of_totals(np.hstack([head, one]), confidence) for one in sides.values())
    gain = min(gains, key=lambda one: math.inf if one.value is None else one.value)
    clients = int(loops["clients"].min())
    return {"clients": clients, "loaded_gain": gain.value or 0.0, "loaded_low": gain.low}


def _trend(sweep: Finished, stratum: str, confidence: float) -> Trend:
    rows, tokens = answered(sweep), sweep.summary_of(Heads).teacher_tokens
    if (rows := rows if stratum == POOLED else rows[rows["stratum"] == stratum]).empty:
        return Trend()
    points = [one for one in sweep.rows(TRIED.name, Tried) if one.on_curve]
    sums = rows.groupby(["arm", "document"])[["tokens", "ms"]].sum()
    totals = np.array([leave_each_out(sums.loc[one.arm].to_numpy(float)) for one in points])
    with np.errstate(invalid="ignore"):  # A stratum may have one document.
        speeds = totals[..., 0] / totals[..., 1]
    sizes = [tokens[one.trained_by] for one in points]
    return trend(sizes, speeds, rows["document"].nunique(), confidence)
