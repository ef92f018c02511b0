"""From the server gate's tables to an outcome for each arm."""

import math
from dataclasses import dataclass, replace

import pandas as pd
from scipy.stats import norm

from draftgate.evidence.faults import inherited_faults
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.settings.server import ORDINARY, Endpoint
from draftgate.stats.compared import Allowance
from draftgate.stats.leanings import leaning_faults, once_each
from draftgate.stats.outcomes import ArmOutcome
from draftgate.study.client_checks import COMPARED, counted
from draftgate.subjects.engine.stochastic.binomial import POWER
from draftgate.subjects.server.gate.cases import BUILT_IN, DRAWN, EOS, STOP_STRING
from draftgate.subjects.server.gate.memory import REPEATED, Repeated, knows_the_log
from draftgate.subjects.server.gate.records import FOUND, PACE, Found, LeftOut, Setup
from draftgate.subjects.server.records import Gate, GateJob, Law, Pace, Reference, SearchSettings
from draftgate.subjects.server.search.records import STANDINGS
from draftgate.subjects.server.search.summary import searched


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
JOBS = 4  # That test outputs, and share `alpha`: the gate, the sweep, the timing and the load.
_MOST_OWN = 0.1  # Of its tokens. A server that changes more against itself would excuse anything.
_TESTS, _LEAST_VARIANCE = 24, 0.2  # About so many for an arm; of a token's luck on both sides.


def own_rounding(evidence: Evidence, compared: pd.DataFrame) -> tuple[Reference, Allowance]:
    """From the ordinary server's trial against its own first answers, and from its noise."""
    (setup,), own = evidence.rows("setup", Setup), compared[compared["arm"] == ORDINARY]
    changes, tokens = once_each(own)[["changes", "tokens"]].sum()
    rounds = own["changed"].any() or (evidence.frame("noise")["nats"] > 0).any()
    reference = Reference.model_validate_json(setup.reference)
    return reference.model_copy(update={"rounds": bool(rounds)}), Allowance(
        changes=float(max(changes, setup.expected_rate * tokens)),
        tokens=int(tokens),
        alpha=evidence.settings(GateJob).gate.alpha / JOBS,
    )


def why_no_reference(evidence: Evidence, checks: pd.DataFrame, compared: pd.DataFrame) -> str:
    """Empty if the ordinary server can be one. Otherwise it convicts no arm."""
    (setup,), own = evidence.rows("setup", Setup), checks[checks["arm"] == ORDINARY]
    reference, allowance = own_rounding(evidence, compared)
    if not setup.accepted:
        return (
            "the ordinary server refused every request of the log that was tried; the job's log "
            "has its words"
        )
    if reference.limit > evidence.settings(GateJob).gate.ceiling:
        return (
            f"cannot tell: the ordinary server's own noise sets a limit of {reference.limit:.2f} "
            "nats, and above server.gate.ceiling a limit would hide faults"
        )
    row = arm_row(ORDINARY, own, "", reference.limit)
    if row.outcome is ArmOutcome.FAULT or allowance.changes > _MOST_OWN * allowance.tokens:
        return f"cannot tell: the ordinary server does not repeat itself ({row.reason})"
    return "the ordinary server drafts too; take speculation out of it" if row.drafted else ""


def arm_rows(evidence: Evidence, checks: pd.DataFrame, compared: pd.DataFrame) -> list[ArmRow]:
    """A finalist is judged before the next is tried, so it shares its error rate with none."""
    of_arms, earlier = compared[compared["arm"] != ORDINARY], inherited_faults(evidence)
    in_turn = evidence.settings(SearchSettings).searches
    groups = [own for _, own in of_arms.groupby("arm")] if in_turn else [of_arms]
    leaning = {arm: how for own in groups for arm, how in leaning_faults(own).items()}
    limit = own_rounding(evidence, compared)[0].limit
    rows = [
        arm_row(str(name), own, leaning.get(str(name), ""), limit)
        for name, own in checks.groupby("arm", sort=False)
    ]
    return [
        replace(row, outcome=ArmOutcome.FAULT, reason=earlier[row.arm])
        if row.arm in earlier
        else row
        for row in rows
    ]


def verdict(evidence: Evidence) -> Findings:
    (setup,), noises = evidence.rows("setup", Setup), list(evidence.frame("noise")["nats"])
    checks, compared = evidence.frame("checks"), evidence.frame(COMPARED.name)
    reference, allowance = own_rounding(evidence, compared)
    of_arms = compared[compared["arm"] != ORDINARY]
    rows = arm_rows(evidence, checks, compared)
    arms = [row for row in rows if row.arm != ORDINARY]
    of_log = compared[compared["prompt_id"] != BUILT_IN]
    counts = {str(name): counted(own) for name, own in of_log.groupby("arm", sort=False)}
    loaded = of_log[(of_log["arm"] == ORDINARY) & of_log["loaded"]]
    has_raced = (evidence.folder / STANDINGS.file).exists()
    passed = [row.arm for row in arms if row.outcome.passed]
    summary = Gate(
        found={
            one.arm: Endpoint.model_validate_json(one.endpoint)
            for one in evidence.rows(FOUND.name, Found)
        },
        searched=searched(evidence, passed) if has_raced else None,
        pace=evidence.rows(PACE.name, Pace)[0],
        arms={row.arm: row.outcome for row in arms},
        left_out={one.arm: one.reason for one in evidence.rows("left_out", LeftOut)},
        server=setup.server,
        shows_ids=setup.shows_ids,
        together=setup.together,
        noise=max(noises, default=None),
        noise_samples=len(noises),
        limit=reference.limit,
        untested=sorted({EOS, STOP_STRING} - set(checks["case"])),
        know_the_log=[
            one.arm for one in evidence.rows(REPEATED.name, Repeated) if knows_the_log(one, checks)
        ],
        law=_law(checks, of_arms, allowance.alpha),
        reference=reference,
        allowance=allowance,
        checked={name: own for name, own in (counts | {ORDINARY: counted(loaded)}).items() if own},
    )
    if doubt := why_no_reference(evidence, checks, compared):
        return Findings("failed", doubt, summary, {ARMS: rows})
    faults = {row.arm: row.reason for row in arms if row.outcome is ArmOutcome.FAULT}
    if not summary.passed:
        reasons = "; ".join(f"{row.arm}: {row.outcome}, {row.reason}" for row in arms)
        missing = summary.left_out | (summary.searched.not_searched if summary.searched else {})
        unstarted = "; ".join(f"{what}: {why}" for what, why in missing.items())
        reason = f"no arm is left to time. {reasons or unstarted}"
        return Findings("failed", reason, summary, {ARMS: rows}, faults)
    outcomes = ", ".join(f"{row.arm} {row.outcome}" for row in arms)
    reason = f"{outcomes}; limit {reference.limit:.2f} nats"
    return Findings("passed", reason, summary, {ARMS: rows}, faults)


def _law(checks: pd.DataFrame, compared: pd.DataFrame, alpha: float) -> Law | None:
    """None unless every arm's draws came with log-probabilities."""
    drawn, gaps = checks[checks["case"] == DRAWN], []
    for arm, own in drawn.groupby("arm"):
        if (excess := compared.loc[compared["arm"] == arm, "likeliest"].dropna()).empty:
            return None
        # A seed that ties the two sides leaves no luck, and a fault would undo that tie.
        spread = math.sqrt(max(float((excess**2).sum()), _LEAST_VARIANCE * own["tokens"].sum()))
        level = alpha / drawn["arm"].nunique() / _TESTS
        gaps.append(float(norm.isf(level / 2) + norm.ppf(POWER)) * spread / own["tokens"].sum())
    if not gaps:
        return None
    return Law(draws=len(drawn) // len(gaps), detectable=min(1.0, max(gaps)), power=POWER)


def arm_row(name: str, checks: pd.DataFrame, leaning: str, limit: float) -> ArmRow:
    drafted, accepted = (
        None if checks[column].isna().all() else int(checks[column].sum())
        for column in ("drafted", "accepted")
    )
    tokens, divergences = (
        int(checks.loc[checks["identity"] != "sampled", "tokens"].sum()),
        int(checks["divergences"].sum()),
    )
    largest = (
        None if checks["largest_regret"].isna().all() else float(checks["largest_regret"].max())
    )
    faults = checks[checks["identity"] == "mismatch"]
    outcome: ArmOutcome
    if len(faults):
        first, outcome = faults.iloc[0], ArmOutcome.FAULT
        reason = (
            f"{len(faults)} of {len(checks)} outputs are wrong, first in `{first['case']}` on "
            f"{first['prompt_id']}: {first['breach']}"
        )
    elif leaning:
        outcome, reason = ArmOutcome.FAULT, leaning
    elif name != ORDINARY and drafted == 0:
        outcome, reason = ArmOutcome.NO_DRAFTS, "the server's counters show no drafted token"
    elif unexplained := int((checks["identity"] == "unpaired").sum()):
        outcome = ArmOutcome.UNEXPLAINED
        reason = f"{unexplained} of {len(checks)} outputs differ, and no score shows why"
    elif divergences:
        outcome, reason = ArmOutcome.ROUNDING, f"{divergences} of {tokens} tokens differ"
        if largest is not None:
            reason += f", by {largest:.3f} nats at most (limit {limit:.3f})"
    else:
        outcome, reason = ArmOutcome.IDENTICAL, f"all {tokens} tokens are the ordinary server's"
    return ArmRow(name, outcome, reason, tokens, drafted, accepted, divergences, largest)
