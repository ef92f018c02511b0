"""Time each way of drafting with the head, and the heads of its curve, on the tune split."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from draftgate.backends.protocol import Query
from draftgate.backends.servers.checkpoints import Kind
from draftgate.decoding.trace import Result
from draftgate.evidence.job import Job, Skip
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.measure.ruling import REFUSED, Ruling
from draftgate.pilot.limits import skip_with
from draftgate.pilot.served.arms import SINGLE, add_heads, fit_together, tried, why_not_started
from draftgate.pilot.served.records import TRIED, WHOLE, ExportJob, HeadJob, Heads, HeadSweep, Tried
from draftgate.settings.server import ORDINARY
from draftgate.stats.acceptance import ratio
from draftgate.stats.mix import weights
from draftgate.study.prompts import prompts_of, spread, traffic_shares
from draftgate.study.timer import Visit, time_visits, unrepeated
from draftgate.study.verdicts import Decision
from draftgate.subjects.server.subject import ServerSubject


@dataclass(frozen=True, slots=True)
class Rate:
    tokens_per_s: float  # It chooses the arm, and is no result.
    hit_rate: float | None


RATES = Table("rates", (Tried, Rate))


class _Unaudited(ServerSubject):
    """The arm that wins has the whole gate before it."""

    def audit(
        self, arm: str, query: Query, actual: Result, others: Mapping[str, Result], *, closely: bool
    ) -> Ruling:
        return Ruling("unpaired", check="none")


def measure(job: Job) -> None:
    skip_with(job, Heads.JOB)
    with _Unaudited(job) as subject:
        fleet, file = subject.fleet, job.upstream(Heads.JOB).settings(ExportJob).head_file
        if any(fleet.endpoints[name].url for name in (ORDINARY, job.summary_of(Decision).arm)):
            raise Skip("a server that is reached by its URL cannot be started with the head")
        if Kind.EAGLE3 not in fleet.dialect.METHODS:
            raise Skip(f"{fleet.dialect.NAME} has no flags for an EAGLE-3 head")
        listed = [*tried(job, fleet.dialect, lambda _: file)]
        add_heads(job, fleet)
        fleet.together = fit_together(job, [one.arm for one in listed])
        if cause := why_not_started(fleet, listed[0].arm):
            raise Skip(f"the server does not start with an EAGLE-3 head: {cause}")
        for one in [one for one in listed if one.is_variant]:
            if cause := why_not_started(fleet, one.arm):
                job.say(f"leaves out {one.arm}: {cause}")
                listed.remove(one)
        arms = [one.arm for one in listed]
        shares = traffic_shares(job)
        tune = sorted(prompts_of(job, "tune"), key=lambda prompt: -shares.get(prompt.stratum, 0))
        tune = spread(tune, job.settings(HeadJob).prompts)
        blocks = subject.blocks(unrepeated(subject, arms, tune))
        time_visits(subject, [Visit(block, [arms]) for block in blocks], None)
    job.write(TRIED, listed)


def answered(sweep: Evidence) -> pd.DataFrame:
    """The requests that every arm served, with their `tokens` and `ms` weighed as the traffic."""
    rows = sweep.frame("requests").query("condition == 'measured'")
    rows = rows[~(rows["stop_reason"] == REFUSED).groupby(rows["prompt_id"]).transform("any")]
    weight = weights(rows["stratum"], traffic_shares(sweep))
    return rows.assign(tokens=weight * rows["output_tokens"], ms=weight * rows["total_ms"])


def derive(evidence: Evidence) -> Findings:
    if (rows := answered(evidence)).empty:
        return Findings("failed", "every tune prompt was refused, or had to be sent again")
    sums = rows[["tokens", "ms", "drafted", "accepted"]].astype(float).groupby(rows["arm"]).sum()
    rates = [
        (one, Rate(1e3 * own["tokens"] / own["ms"], ratio(own["accepted"], own["drafted"])))
        for one in evidence.rows(TRIED.name, Tried)
        for own in [sums.loc[one.arm]]
    ]
    rates.sort(key=lambda pair: -pair[1].tokens_per_s)
    idle = {arm for arm, own in rows.groupby("arm")["drafted"] if (own == 0).all()}
    drafting = [one for one, _ in rates if one.trained_by == WHOLE and one.arm not in idle]
    if all(one.is_variant for one in drafting):  # These may draft by lookup alone.
        return Findings(
            "skipped", "the server's counters show no draft of it", tables={RATES: rates}
        )
    best = drafting[0]
    reason = f"{best.arm} is the fastest on {rows['prompt_id'].nunique()} tune prompts"
    single = next(rate.hit_rate for one, rate in rates if one.arm == SINGLE)
    summary = HeadSweep(arm=best.arm, flags=best.flags, first_draft=single)
    return Findings("passed", reason, summary, {RATES: rates})
