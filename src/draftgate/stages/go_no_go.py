"""Both decisions: whether to serve each stratum with speculation, and whether to train for it."""

from dataclasses import asdict, dataclass

from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.measure.bootstrap import Ratio
from draftgate.measure.decision import Decision, pilot_entry, serving_decision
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
    headroom = baseline.upstream("draft_sweep").manifest.summary["headroom"]
    entry = pilot_entry(headroom, settings.min_headroom)
    training = Decision("inconclusive" if entry.verdict == "room" else "no-go", entry.reason)

    measured = baseline.manifest.summary
    label = "SMOKE TEST, not a headline result" if study.smoke else "study"
    summary = {
        "title": f"{study.id} ({label}): {measured['policy']} decoding",
        "smoke": study.smoke,
        "policy": measured["policy"],
        "claim": measured["claim"],
        "confidence": measured["confidence"],
        "serving": [asdict(row) for row in serving],
        "training": asdict(training) | {"headroom": headroom},
    }
    verdicts = [row.verdict for row in serving]
    counts = ", ".join(f"{verdicts.count(one)} {one}" for one in dict.fromkeys(verdicts))
    reason = (
        f"{'smoke test; ' if study.smoke else ''}strata: {counts}; training: {training.verdict}"
    )
    return Findings("passed", reason, summary, {SERVING: serving})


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
