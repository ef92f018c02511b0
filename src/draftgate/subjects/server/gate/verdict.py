"""From the server gate's tables to one of four outcomes for each arm."""

from dataclasses import dataclass
from typing import Literal

import pandas as pd

from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.settings.server import ORDINARY, GateSettings
from draftgate.stats.regret import regret_limit
from draftgate.subjects.engine.stochastic.binomial import POWER
from draftgate.subjects.server.gate.cases import EOS, STOP_STRING
from draftgate.subjects.server.gate.law import Event, detectable_gap
from draftgate.subjects.server.gate.records import LeftOut, Setup

Outcome = Literal["identical", "rounding", "fault", "no_drafts"]


@dataclass(frozen=True, slots=True)
class ArmRow:
    arm: str
    outcome: Outcome
    reason: str
    tokens: int
    drafted: int | None
    accepted: int | None
    divergences: int
    largest_regret: float | None


ARMS = Table("arms", ArmRow)


def verdict(evidence: Evidence) -> Findings:
    settings, (setup,) = evidence.setting("gate", GateSettings), evidence.rows("setup", Setup)
    noises, events = list(evidence.frame("noise")["nats"]), evidence.rows("events", Event)
    limit = regret_limit(noises, settings.noise_multiple, settings.floor)
    level = settings.alpha / max(len(events), 1)
    rows = [
        _arm(str(name), own, [one for one in events if one.arm == name], limit, level)
        for name, own in evidence.frame("checks").groupby("arm", sort=False)
    ]
    ordinary = next((row for row in rows if row.arm == ORDINARY), None)
    arms = {row.arm: row.outcome for row in rows if row is not ordinary}
    summary = {
        "arms": arms,
        "left_out": {one.arm: one.reason for one in evidence.rows("left_out", LeftOut)},
        "server": setup.server,
        "shows_ids": setup.shows_ids,
        "together": setup.together,
        "noise": max(noises, default=None),
        "noise_samples": len(noises),
        "limit": limit,
        "untested": sorted({EOS, STOP_STRING} - set(evidence.frame("checks")["case"])),
        "law": None,
    }
    if events:
        gap = detectable_gap(settings.draws, level)
        summary["law"] = {"draws": settings.draws, "detectable": gap, "power": POWER}
    if ordinary is None:
        fault = (
            f"cannot tell: the ordinary server's own noise sets a limit of {limit:.2f} nats, and "
            "above server.gate.ceiling a limit would hide faults"
        )
    elif ordinary.outcome == "fault":
        fault = f"cannot tell: the ordinary server does not repeat itself ({ordinary.reason})"
    elif ordinary.drafted:
        fault = "the ordinary server drafts too; take speculation out of it"
    elif not {"identical", "rounding"} & {*arms.values()}:
        reasons = [f"{row.arm}: {row.outcome}, {row.reason}" for row in rows if row is not ordinary]
        fault = f"no arm is left to time. {'; '.join(reasons) or 'None of the presets started'}"
    else:
        outcomes = ", ".join(f"{name} {outcome}" for name, outcome in arms.items())
        return Findings("passed", f"{outcomes}; limit {limit:.2f} nats", summary, {ARMS: rows})
    return Findings("failed", fault, summary, {ARMS: rows})


def _arm(
    name: str, checks: pd.DataFrame, events: list[Event], limit: float, level: float
) -> ArmRow:
    drafted, accepted = (
        None if checks[column].isna().all() else int(checks[column].sum())
        for column in ("drafted", "accepted")
    )
    tokens, divergences = int(checks["tokens"].sum()), int(checks["divergences"].sum())
    largest = (
        None if checks["largest_regret"].isna().all() else float(checks["largest_regret"].max())
    )
    faults = checks[checks["identity"] == "mismatch"]
    worst = min(events, key=lambda event: event.p_value, default=None)
    outcome: Outcome
    if len(faults):
        first, outcome = faults.iloc[0], "fault"
        reason = (
            f"{len(faults)} of {len(checks)} outputs are wrong, first in `{first['case']}` on "
            f"{first['prompt_id']}: {first['breach']}"
        )
    elif worst and worst.p_value < level:
        outcome = "fault"
        reason = (
            f"sampled, it began {worst.count} of {worst.draws} draws in a way that the ordinary "
            f"server did in {worst.ordinary}"
        )
    elif name != ORDINARY and (drafted == 0 or {event.drafted for event in events} == {0}):
        outcome, reason = "no_drafts", "the server's counters show no drafted token"
        reason += " while sampling" * bool(drafted)
    elif (checks["identity"] == "unpaired").any():
        outcome, reason = "fault", "its stream differs where the server hides the token ids"
    elif divergences:
        outcome = "rounding"
        reason = f"{divergences} of {tokens} tokens differ, by {largest:.3f} nats at most"
        reason += f" (limit {limit:.3f})"
    else:
        outcome, reason = "identical", f"all {tokens} tokens are the ordinary server's"
    return ArmRow(name, outcome, reason, tokens, drafted, accepted, divergences, largest)
