"""SD-2: is there room for a drafter? If so, freeze the pilot's plan before anything is trained."""

import math
from dataclasses import dataclass
from typing import Any

from draftgate.evidence.names import POOLED
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.settings.pilot import PilotSettings
from draftgate.stats.decision import pilot_entry
from draftgate.stats.interval import Ratio


@dataclass(frozen=True, slots=True)
class PlannedArm:
    arm: str
    base: str
    factor: str | None
    value: str | None
    steps: int
    evaluations: int


ARMS = Table("arms", PlannedArm)


def derive(evidence: Evidence) -> Findings:
    given = evidence.setting("pilot", dict[str, Any])
    pilot = PilotSettings.model_validate(given | {"teacher": given["teacher"] | {"path": None}})
    sweep, plan = evidence.upstream("draft_sweep"), pilot.plan
    headrooms = {
        row.stratum: Ratio(row.headroom, row.headroom_low, row.headroom_high)
        for row in sweep.records("ceilings")
        if row.stratum != POOLED
    }
    nothing_drafted = {POOLED: Ratio(1.0, 1.0, 1.0)}
    entry = pilot_entry(headrooms or nothing_drafted, evidence.setting("min_headroom", float))
    arms = [
        PlannedArm(
            arm=arm.name,
            base=arm.kind,
            factor=arm.factor,
            value=str(getattr(arm.settings, arm.factor)) if arm.factor else None,
            steps=math.ceil(arm.settings.share * pilot.budget.steps),
            evaluations=pilot.budget.evaluations,
        )
        for arm in pilot.arms()
    ]
    limit_s = min(60 * plan.max_minutes, 3600 * plan.max_spend / plan.price_per_hour)
    summary = plan.model_dump() | {
        "headroom": sweep.manifest.summary["headroom"],
        "limit_s": limit_s,
    }
    verdict = "passed" if entry.verdict == "room" else "skipped"
    return Findings(verdict, entry.reason, summary, {ARMS: arms})  # type: ignore[arg-type]
