"""Both decisions: whether to serve each stratum with speculation, and whether to train for it."""

from dataclasses import asdict, dataclass
from typing import Any

from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.measure.bootstrap import Ratio
from draftgate.measure.decision import serving_decision
from draftgate.measure.payback import Candidate, CurvePoint
from draftgate.measure.training_decision import Thresholds, TrainingDecision, training_decision
from draftgate.settings.decision import DecisionSettings
from draftgate.settings.study import StudySettings
from draftgate.stages.parts.prompts import POOLED


@dataclass(frozen=True, slots=True)
class _Arm:
    stratum: str
    subset: str
    finalist: bool
    drafter: str
    cap: int
    documents: int
    speedup: float
    low: float | None
    high: float | None
    other_cores: float


@dataclass(frozen=True, slots=True)
class ServingRow:
    stratum: str
    verdict: str
    reason: str
    drafter: str
    cap: int
    speedup: float
    low: float | None
    high: float | None
    speedup_without_loops: float | None
    documents: int


SERVING = Table("serving", ServingRow)


def derive(evidence: Evidence) -> Findings:
    study = evidence.settings("study", StudySettings)
    settings = evidence.settings("decision", DecisionSettings)
    baseline = evidence.upstream("lookup_baseline")
    finalists = [arm for arm in baseline.rows("arms", _Arm) if arm.finalist]
    without_loops = {arm.stratum: arm.speedup for arm in finalists if arm.subset == "no_loops"}
    serving = [
        _serving(arm, without_loops.get(arm.stratum), settings)
        for arm in finalists
        if arm.subset == "all" and arm.stratum != POOLED
    ]
    training, figures = _training(evidence, settings, smoke=study.smoke)

    measured = baseline.manifest.summary
    label = "SMOKE TEST, not a headline result" if study.smoke else "study"
    summary = {
        "title": f"{study.id} ({label}): {measured['policy']} decoding",
        "smoke": study.smoke,
        "policy": measured["policy"],
        "claim": measured["claim"],
        "confidence": measured["confidence"],
        "serving": [asdict(row) for row in serving],
        "training": asdict(training) | {"figures": figures},
    }
    verdicts = [row.verdict for row in serving]
    counts = ", ".join(f"{verdicts.count(one)} {one}" for one in dict.fromkeys(verdicts))
    reason = (
        f"{'smoke test; ' if study.smoke else ''}strata: {counts}; training: {training.verdict}"
    )
    return Findings("passed", reason, summary, {SERVING: serving})


def _training(
    evidence: Evidence, settings: DecisionSettings, *, smoke: bool
) -> tuple[TrainingDecision, dict[str, Any] | None]:
    pilot = evidence.upstream("drafter_pilot")
    found, reason = pilot.manifest.summary, pilot.manifest.reason
    if not found["entered"]:
        step = "it would take longer outputs, or hardware on which wide passes cost less"
        return TrainingDecision("no-go", reason, step), None
    if pilot.manifest.verdict == "skipped":
        return TrainingDecision(
            "inconclusive", reason, "raise that limit, or shrink the pilot"
        ), None

    gains, learning, plan = pilot.frame("gains"), pilot.frame("learning"), found["plan"]
    chosen = (gains["stratum"] == POOLED) & (gains["subset"] == "all")
    chosen &= gains["arm"] == found["candidate"]
    best = pilot.rows("gains", Candidate)[int(chosen.argmax())]
    points = zip(pilot.rows("learning", CurvePoint), learning["base"], strict=True)
    limits = plan["min_gain"], plan["steep_rise"], settings.max_contention, plan["price_per_hour"]
    decision = training_decision(
        best,
        [point for point, base in points if base == best.base],
        Thresholds(*limits),
        smoke=smoke,
        stopped=found["stopped"],
    )
    return decision, {
        "arm": best.arm,
        "gain": best.gain,
        "low": best.low,
        "high": best.high,
        "tokens_per_pass": best.tokens_per_pass,
        "to_break_even": best.tokens_per_pass_for(1),
        "to_be_useful": best.tokens_per_pass_for(plan["min_gain"]),
        "cost_s": best.cost_s,
        "tokens_to_repay": best.tokens_to_repay(),
    }


def _serving(arm: _Arm, without_loops: float | None, settings: DecisionSettings) -> ServingRow:
    decision = serving_decision(
        Ratio(arm.speedup, arm.low, arm.high),
        without_loops=without_loops,
        documents=arm.documents,
        other_cores=arm.other_cores,
        min_speedup=settings.min_speedup,
        max_contention=settings.max_contention,
    )
    return ServingRow(
        *(arm.stratum, decision.verdict, decision.reason, arm.drafter, arm.cap),
        *(arm.speedup, arm.low, arm.high, without_loops, arm.documents),
    )
