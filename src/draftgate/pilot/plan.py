"""SD-2: is there room for a drafter? If so, freeze the pilot's plan before anything is trained."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from draftgate.evidence.names import POOLED
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.pilot.records import FrozenPlan, PlanJob
from draftgate.stats.interval import Ratio
from draftgate.subjects.engine.records import Swept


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
    settings, sweep = evidence.settings(PlanJob), evidence.upstream(Swept.JOB)
    headrooms = {
        row.stratum: Ratio(row.headroom, row.headroom_low, row.headroom_high)
        for row in sweep.records("ceilings")
        if row.stratum != POOLED
    }
    nothing_drafted = {POOLED: Ratio(1.0, 1.0, 1.0)}
    room, reason = has_room(headrooms or nothing_drafted, settings.min_headroom)
    return frozen(evidence, evidence.summary_of(Swept).headroom, reason, enters=room)


def frozen(
    evidence: Evidence, headroom: float | None, reason: str, *, enters: bool = True
) -> Findings:
    pilot = evidence.settings(PlanJob).pilot
    plan = pilot.plan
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
    summary = FrozenPlan(**dict(plan), headroom=headroom, limit_s=limit_s)
    return Findings("passed" if enters else "skipped", reason, summary, {ARMS: arms})


def has_room(headrooms: Mapping[str, Ratio], min_headroom: float) -> tuple[bool, str]:
    """With the reason. A headroom is a perfect drafter's predicted gain in one stratum.

    A pilot is ruled out only if every stratum's whole interval is short of the bar.
    """
    stratum, headroom = max(
        headrooms.items(), key=lambda one: (one[1].high or math.inf, one[1].value)
    )
    span = "" if headroom.high is None else f" ({headroom.low:.2f} to {headroom.high:.2f})"
    gain = (
        f"a perfect drafter would run at {headroom.value:.2f}x{span} the speed of the best one "
        "that needs no training"
    )
    if len(headrooms) > 1:
        gain += f", in {stratum}, which has the most room"
    if headroom.high is not None and headroom.high < min_headroom:
        return False, f"{gain}, below the {min_headroom:g}x that a pilot needs"
    return True, f"{gain}, which does not rule a pilot out"
