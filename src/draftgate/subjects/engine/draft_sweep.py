"""SD-1: every free drafter at every cap on the tune split, and the predictions that follow.

They are frozen here, before the test split is timed.
"""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from draftgate.evidence.job import Job
from draftgate.evidence.names import POOLED
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.stats.outcomes import ArmOutcome
from draftgate.study.prompts import prompts_of
from draftgate.study.records import Requests
from draftgate.subjects.engine.arms import free_arms
from draftgate.subjects.engine.calibration import calibrate_free
from draftgate.subjects.engine.records import (
    ENGINE,
    StochasticGate,
    Swept,
    SweptChoice,
    VerifierGate,
)
from draftgate.subjects.engine.screening import PREDICTIONS, Ranked, Row, Screening
from draftgate.subjects.engine.sweep import Recording, sweep
from draftgate.subjects.engine.target import open_certified


@dataclass(frozen=True, slots=True)
class Ceiling:
    stratum: str
    cap: int
    ceiling_speedup: float  # Of a drafter that is always right and takes no time.
    ceiling_decode_speedup: float
    best_free_arm: str
    best_free_speedup: float
    headroom: float  # The ceiling over the better of that arm and ordinary decoding.
    ceiling_low: float | None
    ceiling_high: float | None
    headroom_low: float | None
    headroom_high: float | None


@dataclass(frozen=True, slots=True)
class Tried:
    arm: str
    drafter: str
    cap: int


CEILINGS = Table("ceilings", Ceiling)
TRIED = Table("tried", Tried)


def measure(job: Job) -> None:
    target, streams = open_certified(job), job.upstream("target_streams").records("streams")
    recordings = {one.prompt_id: Recording(one.tokens) for one in streams}
    calibrate_free(job, target)
    arms = free_arms(job, target)
    job.write(TRIED, [Tried(arm.id, arm.name, arm.cap) for arm in arms])
    sweep(job, target, arms, prompts_of(job, "tune"), recordings)


def derive(evidence: Evidence) -> Findings:
    screening = Screening.of(evidence)
    if not (rows := screening.ranking()):
        return _nothing_drafted(evidence, screening.unranked(evidence.frame("tried")))
    streams = evidence.upstream("target_streams").frame("stream_costs")
    ceilings = [_ceiling(screening, best, streams) for best, _, _ in rows if best.rank == 1]
    pooled, prompts = ceilings[-1], screening.prompts(POOLED)
    reason = (
        f"{len(rows) // len(ceilings)} arms on {len(prompts)} tune prompts; the best overall is "
        f"{pooled.best_free_arm}, predicted {pooled.best_free_speedup:.2f}x"
    )
    finalists = pd.concat(screening.of_arm(one.stratum, one.best_free_arm) for one in ceilings[:-1])
    swept = Swept(
        policy=evidence.settings(Requests).decoding.policy,
        finalists=screening.costs.predict(finalists, prompts),
        **{name: value for name, value in asdict(pooled).items() if name in Swept.model_fields},
    )
    summary = _with_choice(
        evidence, swept, {one.stratum: one.best_free_arm for one in ceilings[:-1]}
    )
    return Findings("passed", reason, summary, {PREDICTIONS: rows, CEILINGS: ceilings})


def _nothing_drafted(evidence: Evidence, rows: list[Row]) -> Findings:
    """The test split may yet have longer outputs, so the first arm goes on to be timed."""
    first, _, predicted = rows[0]
    ratios = ("best_free_speedup", "ceiling_speedup", "headroom", "headroom_low", "headroom_high")
    swept = Swept(
        policy=evidence.settings(Requests).decoding.policy,
        finalists=predicted,
        best_free_arm=first.arm,
        **dict.fromkeys(ratios, 1.0),
    )
    reason = f"every tune output ends at its first token, so no arm is better than {first.arm}"
    tables: dict[Table, Any] = {PREDICTIONS: rows, CEILINGS: []}
    return Findings("passed", reason, _with_choice(evidence, swept, {}), tables)


def _with_choice(evidence: Evidence, swept: Swept, by_stratum: dict[str, str]) -> SweptChoice:
    """The gate certified the verifier, which every arm shares."""
    gate, claim = evidence.summary_of(VerifierGate), "the verifier gate found no difference"
    if gate.rounded_tokens:
        claim = f"rounding changed {gate.rounded_tokens} tokens in the verifier gate"
    if StochasticGate.JOB in evidence.upstream_names:
        claim += ", and sampling kept the target's law in the stochastic gate"
    return SweptChoice(
        **dict(swept),
        arm=swept.best_free_arm,
        by_stratum=by_stratum,
        subject=ENGINE,
        arms=dict.fromkeys([swept.best_free_arm, *by_stratum.values()], ArmOutcome(gate.correct)),
        considered=len(evidence.frame("tried")),
        gate_claim=claim,
        gate_rounded_tokens=gate.rounded_tokens,
    )


def _ceiling(screening: Screening, best: Ranked, streams: pd.DataFrame) -> Ceiling:
    costs, prompts = screening.costs, screening.prompts(best.stratum)
    cap, rounds = costs.ceiling(streams[streams["prompt_id"].isin(prompts)])
    perfect, decode = costs.speedups(rounds, prompts)
    free = costs.speedups(screening.of_arm(best.stratum, best.arm), prompts)[0]
    room = perfect / np.maximum(free, 1.0)
    top, headroom = costs.interval(perfect, prompts), costs.interval(room, prompts)
    return Ceiling(
        stratum=best.stratum,
        cap=cap,
        ceiling_speedup=float(perfect[0]),
        ceiling_decode_speedup=float(decode[0]),
        best_free_arm=best.arm,
        best_free_speedup=float(free[0]),
        headroom=float(room[0]),
        ceiling_low=top.low,
        ceiling_high=top.high,
        headroom_low=headroom.low,
        headroom_high=headroom.high,
    )
