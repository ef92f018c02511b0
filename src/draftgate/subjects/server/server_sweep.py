"""Time each arm that passed the gate on the tune split, and choose one for all the traffic."""

from dataclasses import dataclass

from draftgate.evidence.job import Job
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.settings.server import ORDINARY
from draftgate.stats.acceptance import ratio
from draftgate.stats.mix import traffic_shares, weights
from draftgate.study.prompts import prompts_of, spread
from draftgate.subjects.server.gated_servers import passed_arms
from draftgate.subjects.server.timed_servers import ServerTimer


@dataclass(frozen=True, slots=True)
class Swept:
    arm: str
    prompts: int
    speedup: float | None  # On the tune split. It chooses the arm, and is no result.
    hit_rate: float | None
    faults: int


SWEPT = Table("swept", Swept)


def measure(job: Job) -> None:
    if len(arms := passed_arms(job)) > 1:
        ServerTimer(job, arms).run([spread(prompts_of(job, "tune"), None)])


def derive(evidence: Evidence) -> Findings:
    if len(arms := passed_arms(evidence)) == 1:
        return Findings("passed", f"{arms[0]} is the only arm", {"arm": arms[0]})
    requests = evidence.frame("requests")
    measured = requests[requests["condition"] == "measured"]
    if measured.empty:
        return Findings("failed", "every tune prompt had to be sent again; try a quieter server")
    weight = weights(measured.groupby("prompt_id")["stratum"].first(), traffic_shares(evidence))
    counts = measured[["output_tokens", "total_ms", "drafted", "accepted"]].astype(float)
    sums = counts.mul(measured["prompt_id"].map(weight), axis=0).groupby(measured["arm"]).sum()
    rates = sums["output_tokens"] / sums["total_ms"]
    rows = [
        Swept(
            arm=arm,
            prompts=measured["prompt_id"].nunique(),
            speedup=ratio(rates[arm], rates[ORDINARY]),
            hit_rate=ratio(sums["accepted"][arm], sums["drafted"][arm]),
            faults=int(((requests["arm"] == arm) & (requests["identity"] == "mismatch")).sum()),
        )
        for arm in arms
    ]
    if not (sound := [row for row in rows if not row.faults]):
        reason = "every arm differs by more than rounding on a tune prompt; see mismatches.parquet"
        return Findings("failed", reason, {}, {SWEPT: rows})
    best = max(sound, key=lambda row: row.speedup or 0)
    faulty = [row.arm for row in rows if row.faults]
    reason = f"{best.arm} is the fastest of {len(sound)} arms on {best.prompts} tune prompts"
    reason += "".join(f"; {arm} is out, for a fault" for arm in faulty)
    return Findings("passed", reason, {"arm": best.arm, "faulty": faulty}, {SWEPT: rows})
