"""Both decisions: whether to serve each stratum with speculation, and whether to train for it."""

from dataclasses import asdict, dataclass
from typing import Any

from draftgate.analysis.bootstrap import Ratio
from draftgate.analysis.decision import serving_decision
from draftgate.analysis.payback import Candidate, CurvePoint
from draftgate.analysis.training_decision import Thresholds, TrainingDecision, training_decision
from draftgate.evidence.names import POOLED
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.settings.decision import DecisionSettings
from draftgate.settings.study import StudySettings


@dataclass(frozen=True, slots=True)
class ServingRow:
    stratum: str
    verdict: str
    reason: str
    drafter: str
    cap: int
    speedup: float | None
    low: float | None
    high: float | None
    speedup_without_loops: float | None
    documents: int


SERVING = Table("serving", ServingRow)


def derive(evidence: Evidence) -> Findings:
    study = evidence.settings("study", StudySettings)
    settings = evidence.settings("decision", DecisionSettings)
    baseline = evidence.upstream("lookup_baseline")
    finalists = [arm for arm in baseline.records("arms") if arm.finalist]
    without_loops = {arm.stratum: arm for arm in finalists if arm.subset == "no_loops"}
    serving = [
        _serving(arm, without_loops.get(arm.stratum), settings)
        for arm in finalists
        if arm.subset == "all" and arm.stratum != POOLED
    ]
    strata = set(baseline.upstream("workload").frame("prompts")["stratum"])
    serving += [
        ServingRow(name, "inconclusive", "it has no test prompts", "", 0, None, None, None, None, 0)
        for name in sorted(strata - {row.stratum for row in serving})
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
        f"{'smoke test; ' if study.smoke else ''}{measured['policy']}; "
        f"strata: {counts}; training: {training.verdict}"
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
    by_subset = {
        row.subset: candidate
        for row, candidate in zip(gains.itertuples(), pilot.rows("gains", Candidate), strict=True)
        if (row.stratum, row.arm) == (POOLED, found["candidate"])
    }
    best = by_subset["all"]
    points = zip(pilot.rows("learning", CurvePoint), learning["base"], strict=True)
    limits = plan["min_gain"], plan["steep_rise"], settings.max_contention, plan["price_per_hour"]
    decision = training_decision(
        best,
        [point for point, base in points if base == best.base],
        Thresholds(*limits),
        without_loops=by_subset["no_loops"].gain if "no_loops" in by_subset else None,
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


def _serving(arm: Any, plain: Any, settings: DecisionSettings) -> ServingRow:
    without_loops = Ratio(plain.speedup, plain.low, plain.high) if plain else Ratio(None)
    decision = serving_decision(
        Ratio(arm.speedup, arm.low, arm.high),
        without_loops=without_loops,
        looping_share=1 - (plain.prompts if plain else 0) / arm.prompts,
        documents=arm.documents,
        other_cores=arm.other_cores,
        min_speedup=settings.min_speedup,
        max_contention=settings.max_contention,
    )
    return ServingRow(
        *(arm.stratum, decision.verdict, decision.reason, arm.drafter, arm.cap),
        *(arm.speedup, arm.low, arm.high, without_loops.value, arm.documents),
    )
