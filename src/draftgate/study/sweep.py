"""Time a subject's arms on the tune split, and choose one for all the traffic."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from draftgate.errors import ConfigError
from draftgate.evidence.faults import inherited_faults
from draftgate.evidence.job import Job
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.settings.server import ORDINARY
from draftgate.stats.acceptance import ratio
from draftgate.stats.credit import credited_rows
from draftgate.stats.mix import Shares, weights
from draftgate.stats.outcomes import ArmOutcome
from draftgate.study.audited import faults_in
from draftgate.study.prompts import prompts_of, spread, traffic_shares
from draftgate.study.records import OnSubject
from draftgate.study.subject import Subject, open_subject
from draftgate.study.timer import Visit, time_visits, unrepeated
from draftgate.study.verdicts import Choice


@dataclass(frozen=True, slots=True)
class Swept:
    arm: str
    prompts: int
    speedup: float | None  # On the tune split. It chooses the arm, and is no result.
    hit_rate: float | None
    faults: int


class LiveChoice(Choice):
    faulty: list[str] = []  # On the tune split.


SWEPT = Table("swept", Swept)


def measure(job: Job) -> None:
    with open_subject(job) as subject:
        if not (arms := subject.arms()) or ORDINARY in arms:
            raise ConfigError(f"subject: `arms` must name at least one, and not {ORDINARY}")
        time_arms(subject, arms)


def derive(evidence: Evidence) -> Findings:
    """Of a subject with no gate but this audit of its outputs."""
    arms = [arm for arm in evidence.frame("requests")["arm"].unique() if arm != ORDINARY]
    return choose(
        evidence,
        dict.fromkeys(arms, ArmOutcome.IDENTICAL),
        lambda arm: {
            "subject": evidence.settings(OnSubject).subject,
            "gate_claim": "the audit of the tune split found no fault",
        },
    )


def time_arms(subject: Subject, arms: Sequence[str]) -> None:
    names, tune = [ORDINARY, *arms], spread(prompts_of(subject.job, "tune"), None)
    visits = [Visit(block, [names]) for block in subject.blocks(unrepeated(subject, names, tune))]
    time_visits(subject, visits, subject.job.settings(OnSubject).warmups, faults_fail=False)


def choose(
    evidence: Evidence, gated: Mapping[str, ArmOutcome], known: Callable[[str], dict[str, Any]]
) -> Findings:
    """Among the arms that passed their gate. `known` gives the rest of an arm's `Choice`."""
    requests, arms = evidence.frame("requests"), dict(gated)
    measured = requests[requests["condition"] == "measured"]
    if measured.empty:
        return Findings("failed", "every tune prompt was refused, or had to be sent again")
    shares, faults = traffic_shares(evidence), faults_in(evidence) | inherited_faults(evidence)
    rows = [_swept(arm, requests, shares) for arm, outcome in gated.items() if outcome.passed]
    rounded = requests.loc[requests["identity"] == "near_tie", "arm"]
    arms |= {arm: ArmOutcome.ROUNDING for arm in rounded if gated.get(arm) is ArmOutcome.IDENTICAL}
    unexplained = measured.loc[measured["identity"] == "unpaired", "arm"]
    arms |= dict.fromkeys(unexplained, ArmOutcome.UNEXPLAINED) | dict.fromkeys(
        faults, ArmOutcome.FAULT
    )
    if not (sound := [row for row in rows if arms[row.arm].passed]):
        reason = (
            "every arm differs by more than rounding on a tune prompt; see its job's private tables"
        )
        return Findings("failed", reason, tables={SWEPT: rows}, faults=faults)
    best = max(
        sound, key=lambda row: (arms[row.arm] is not ArmOutcome.UNEXPLAINED, row.speedup or 0)
    )
    reason = f"{best.arm} is the fastest of {len(sound)} arms on {best.prompts} tune prompts"
    reason += "".join(f"; {arm} is out, for a fault" for arm in faults)
    summary = LiveChoice(
        arm=best.arm,
        arms=arms,
        considered=len(rows),
        faulty=[*faults],
        tune_rounded_outputs=(rounded == best.arm).sum(),
        **known(best.arm),
    )
    return Findings("passed", reason, summary, {SWEPT: rows}, faults)


def _swept(arm: str, requests: pd.DataFrame, shares: Shares) -> Swept:
    measured = requests[requests["condition"] == "measured"].set_index("prompt_id")
    own = measured[measured["arm"] == arm]
    base = measured[measured["arm"] == ORDINARY].reindex(own.index)
    weight = weights(own["stratum"], shares)
    tokens = credited_rows(own, base)
    drafted, accepted = np.nan_to_num(own[["drafted", "accepted"]].astype(float)).T @ weight
    return Swept(
        arm=arm,
        prompts=len(own),
        speedup=ratio(
            weight @ tokens / (weight @ own["total_ms"]),
            weight @ base["output_tokens"] / (weight @ base["total_ms"]),
        ),
        hit_rate=ratio(accepted, drafted),
        faults=int(((requests["arm"] == arm) & (requests["identity"] == "mismatch")).sum()),
    )
