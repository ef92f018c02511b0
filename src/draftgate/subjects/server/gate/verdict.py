"""From the server gate's tables to one of four outcomes for each arm."""

from dataclasses import dataclass, replace

import pandas as pd

from draftgate.evidence.faults import inherited_faults
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.settings.server import ORDINARY
from draftgate.stats.outcomes import ArmOutcome
from draftgate.stats.regret import regret_limit
from draftgate.subjects.engine.stochastic.binomial import POWER
from draftgate.subjects.server.gate.cases import EOS, STOP_STRING
from draftgate.subjects.server.gate.law import Event, detectable_gap
from draftgate.subjects.server.gate.records import LeftOut, Setup
from draftgate.subjects.server.records import Gate, GateJob, Law


@dataclass(frozen=True, slots=True)
class ArmRow:
    arm: str
    outcome: ArmOutcome
    reason: str
    tokens: int
    drafted: int | None
    accepted: int | None
    divergences: int
    largest_regret: float | None


ARMS = Table("arms", ArmRow)


def verdict(evidence: Evidence) -> Findings:
    settings, (setup,) = evidence.settings(GateJob).gate, evidence.rows("setup", Setup)
    noises, events = list(evidence.frame("noise")["nats"]), evidence.rows("events", Event)
    limit = regret_limit(noises, settings.noise_multiple, settings.floor)
    level = settings.alpha / max(len(events), 1)
    rows = [
        _arm(str(name), own, [one for one in events if one.arm == name], limit, level)
        for name, own in evidence.frame("checks").groupby("arm", sort=False)
    ]
    earlier = inherited_faults(evidence)
    rows = [
        replace(row, outcome=ArmOutcome.FAULT, reason=earlier[row.arm])
        if row.arm in earlier
        else row
        for row in rows
    ]
    ordinary = next((row for row in rows if row.arm == ORDINARY), None)
    arms = {row.arm: row.outcome for row in rows if row is not ordinary}
    law = None
    if events:
        law = Law(
            draws=settings.draws, detectable=detectable_gap(settings.draws, level), power=POWER
        )
    summary = Gate(
        arms=arms,
        left_out={one.arm: one.reason for one in evidence.rows("left_out", LeftOut)},
        server=setup.server,
        shows_ids=setup.shows_ids,
        together=setup.together,
        noise=max(noises, default=None),
        noise_samples=len(noises),
        limit=limit,
        untested=sorted({EOS, STOP_STRING} - set(evidence.frame("checks")["case"])),
        law=law,
    )
    faults = {row.arm: row.reason for row in rows if row.outcome is ArmOutcome.FAULT}
    if ordinary is None:
        fault = (
            f"cannot tell: the ordinary server's own noise sets a limit of {limit:.2f} nats, and "
            "above server.gate.ceiling a limit would hide faults"
        )
    elif ORDINARY in faults:
        faults = {}  # Such a reference convicts no arm.
        fault = f"cannot tell: the ordinary server does not repeat itself ({ordinary.reason})"
    elif ordinary.drafted:
        fault = "the ordinary server drafts too; take speculation out of it"
    elif not summary.passed:
        reasons = [f"{row.arm}: {row.outcome}, {row.reason}" for row in rows if row is not ordinary]
        fault = f"no arm is left to time. {'; '.join(reasons) or 'None of the presets started'}"
    else:
        outcomes = ", ".join(f"{name} {outcome}" for name, outcome in arms.items())
        return Findings(
            "passed", f"{outcomes}; limit {limit:.2f} nats", summary, {ARMS: rows}, faults
        )
    return Findings("failed", fault, summary, {ARMS: rows}, faults)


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
    outcome: ArmOutcome
    if len(faults):
        first, outcome = faults.iloc[0], ArmOutcome.FAULT
        reason = (
            f"{len(faults)} of {len(checks)} outputs are wrong, first in `{first['case']}` on "
            f"{first['prompt_id']}: {first['breach']}"
        )
    elif worst and worst.p_value < level:
        outcome = ArmOutcome.FAULT
        reason = (
            f"sampled, it began {worst.count} of {worst.draws} draws in a way that the ordinary "
            f"server did in {worst.ordinary}"
        )
    elif name != ORDINARY and (drafted == 0 or {event.drafted for event in events} == {0}):
        outcome, reason = ArmOutcome.NO_DRAFTS, "the server's counters show no drafted token"
        if drafted:
            reason += " while sampling"
    elif (checks["identity"] == "unpaired").any():
        outcome, reason = (
            ArmOutcome.FAULT,
            "its stream differs where the server hides the token ids",
        )
    elif divergences:
        outcome = ArmOutcome.ROUNDING
        reason = f"{divergences} of {tokens} tokens differ, by {largest:.3f} nats at most"
        reason += f" (limit {limit:.3f})"
    else:
        outcome, reason = ArmOutcome.IDENTICAL, f"all {tokens} tokens are the ordinary server's"
    return ArmRow(name, outcome, reason, tokens, drafted, accepted, divergences, largest)
