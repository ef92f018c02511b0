"""The serving decision as it stands, and whether to train a drafter."""

import pandas as pd

from draftgate.backends.servers.flags import Drafting, drafting_of
from draftgate.evidence.names import CURVE_MARK, POOLED
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings, Finished
from draftgate.pilot.learning import CurvePoint, Trend, first_draft_rise
from draftgate.pilot.next_run import Pilot
from draftgate.pilot.outlook import Outlook
from draftgate.pilot.payback import Candidate
from draftgate.pilot.records import (
    Candidates,
    DrafterPilot,
    FrozenPlan,
    GoNoGoJob,
    PilotOutcome,
    PilotSweep,
    PlanJob,
    Quality,
    Trained,
)
from draftgate.pilot.server_price import ServerCosts, ServerPrice
from draftgate.pilot.training_decision import Case, PilotThresholds, Sample, training_decision
from draftgate.pilot.verdict import (
    Figures,
    Forecast,
    GoNoGo,
    PassCosts,
    TrainCause,
    Training,
    TrainingRow,
)
from draftgate.settings.server import ORDINARY
from draftgate.stats.interval import Ratio
from draftgate.stats.spent import row_steps
from draftgate.study.reading import bootstrap_of
from draftgate.study.records import Workload, WorkloadJob
from draftgate.study.verdicts import Decision, ServingRow, Timed
from draftgate.subjects.server.records import Gate, endpoints_of

SERVING = Table("serving", ServingRow)
TRAINING = Table("training", (TrainingRow, Trend))
_MEASURING = (PilotSweep.JOB, "pilot_timing", Quality.JOB)
_CURVE_SHARE = 4 / 9  # The two smaller trainings, over the whole one.


class _NoFiguresError(Exception):
    """The verdict rests on no gain."""

    def __init__(self, cause: TrainCause, reason: str, step: str) -> None:
        self.training = Training.of(cause, reason, step)


def derive(evidence: Evidence) -> Findings:
    decided, decision = evidence.upstream(Decision.JOB), evidence.summary_of(Decision)
    try:
        training, rows = _training(evidence, decision)
    except _NoFiguresError as error:
        training, rows = error.training, []
    return Findings(
        "passed",
        f"{decided.manifest.reason}; training: {training.verdict}",
        GoNoGo(**dict(decision), training=training),
        {SERVING: decision.serving, TRAINING: rows},
    )


def _training(
    evidence: Evidence, decision: Decision
) -> tuple[Training, list[tuple[TrainingRow, Trend]]]:
    pilot, found = evidence.upstream(DrafterPilot.JOB), _timed_pilot(evidence, decision)
    if decision.server:
        price = _server_price(evidence, decision.arm)
        served = [row for row in decision.serving if row.documents]
        free = {row.stratum: _ratio(row) for row in served}
        free[POOLED] = _ratio(decision.server.overall)
        other_cores = float(_measured(evidence.upstream("server_timing"))["other_cores"].mean())
        arm, cases = "eagle", list(price.cases(free, found.cost_s["eagle"], other_cores))
    else:
        parts = (pilot.rows("cases", kind) for kind in (Sample, Candidate, Trend))
        price, arm, cases = (
            None,
            found.trained_arm,
            [Case(*row) for row in zip(*parts, strict=True)],
        )

    plan, best = found.plan, cases[-1].candidate
    contention = evidence.settings(GoNoGoJob).decision.max_contention
    thresholds = PilotThresholds(plan.min_gain, plan.steep_rise, contention)
    points = zip(pilot.rows("learning", CurvePoint), pilot.frame("learning")["base"], strict=True)
    curve = [point for point, base in points if base == best.base]
    rise = first_draft_rise(curve)
    size = _size(pilot, arm, best.base, decision.smoke)
    *strata, mix = (
        training_decision(
            case, size, thresholds, rise=rise, stopped=found.stopped, predicted=bool(price)
        )
        for case in cases
    )
    if untried := ", ".join(found.stopped_variants):
        mix = mix.model_copy(update={"reason": f"{mix.reason}; a limit kept out {untried}"})
    rows = [(_row(case, own), case.trend) for case, own in zip(cases, [*strata, mix], strict=True)]
    training = Training(
        verdict=mix.verdict,
        reason=mix.reason,
        next_step=mix.next_step,
        cause=mix.cause,
        run=mix.run,
        figures=_figures(best, plan.min_gain),
        strata=[row for row, _ in rows[:-1]],
        forecasts=_forecasts(evidence, cases[-1], curve),
        predicted=bool(price),
        chain=price.chain if price else None,
        hit_rate=price.hit_rate if price else None,
        costs=PassCosts(step_ms=price.costs.step_ms, row_ms=price.costs.row_ms) if price else None,
    )
    return training, rows


def _timed_pilot(evidence: Evidence, decision: Decision) -> DrafterPilot:
    manifest, outcome = (
        evidence.upstream(PilotOutcome.JOB).manifest,
        evidence.summary_of(PilotOutcome),
    )
    if not outcome.entered:
        whose = ", by our own engine's costs" if decision.server else ""
        step = "ask again if outputs grow longer, or on hardware that checks guesses more cheaply"
        raise _NoFiguresError(TrainCause.NO_HEADROOM, manifest.reason + whose, step)
    if manifest.verdict == "passed":
        return manifest.summary_as(DrafterPilot)
    if outcome.stopped:
        step = "raise that limit, or shrink the pilot"
        raise _NoFiguresError(TrainCause.STOPPED, manifest.reason, step)
    step = "add another kind of drafter to pilot.bases"
    raise _NoFiguresError(TrainCause.NOTHING_TRAINED, manifest.reason, step)


def _forecasts(evidence: Evidence, case: Case, curve: list[CurvePoint]) -> list[Forecast]:
    given = evidence.upstream(DrafterPilot.JOB).upstream(FrozenPlan.JOB).settings(PlanJob).pilot
    if (best := case.candidate).low is None or best.high is None:
        return []
    outlook = Outlook(best.gain, best.low, best.high, case.trend, given.plan.max_scale)
    confidence = bootstrap_of(evidence).confidence
    return [*outlook.forecasts(curve, given.budget.tune_positions, confidence)]


def _figures(best: Candidate, min_gain: float) -> Figures:
    return Figures(
        arm=best.arm,
        gain=best.gain,
        low=best.low,
        high=best.high,
        tokens_per_pass=best.tokens_per_pass,
        to_break_even=best.tokens_per_pass_for(1),
        to_be_useful=best.tokens_per_pass_for(min_gain),
        cost_s=best.cost_s,
        tokens_to_repay=best.tokens_to_repay(),
    )


def _row(case: Case, training: Training) -> TrainingRow:
    return TrainingRow(
        stratum=case.sample.stratum,
        verdict=training.verdict,
        reason=training.reason,
        next_step=training.next_step,
        gain=case.candidate.gain,
        low=case.candidate.low,
        high=case.candidate.high,
        documents=case.sample.documents,
        cause=training.cause,
    )


def _server_price(evidence: Evidence, chosen: str) -> ServerPrice:
    """Only the EAGLE-3 arm can be served there."""
    pilot, timing = evidence.upstream(DrafterPilot.JOB), evidence.upstream("server_timing")
    if (agreements := pilot.upstream(Quality.JOB).frame("agreements")).empty:
        reason = "a server loads only an EAGLE-3 head, and this pilot trained none"
        step = "add eagle to pilot.bases, and see why it was skipped"
        raise _NoFiguresError(TrainCause.NO_HEAD, reason, step)
    servers = endpoints_of(timing)
    drafting = {arm: drafting_of(servers[arm].line) for arm in servers.keys() - {ORDINARY}}
    if drafting[chosen] is Drafting.EAGLE:
        reason = f"the server's best arm, {chosen}, is an EAGLE head already"
        step = "leave that arm out, to set the pilot against the others"
        raise _NoFiguresError(TrainCause.ALREADY_A_HEAD, reason, step)
    step = "export the eagle arm, and time it on the server in a study of its own"
    if timing.manifest.summary_as(Timed).sampled_prompts:
        reason = "the pilot's chains are greedy, and these requests sample"
        raise _NoFiguresError(TrainCause.SAMPLED, reason, step)
    for job in (timing, timing.upstream("server_sweep")):
        if "requests.parquet" not in job.manifest.outputs:  # A lone arm is not swept.
            continue
        arms = dict(iter(_measured(job).groupby("arm")))
        for arm in sorted(arm for arm in arms if drafting.get(arm) is Drafting.NO_MODEL):
            if (steps := row_steps(arms[ORDINARY], arms[arm])) is not None:
                timed = _measured(timing)
                costs = ServerCosts.of(timed[timed["arm"] == ORDINARY], steps)
                return ServerPrice(agreements, costs, bootstrap_of(evidence))
    if (searched := timing.summary_of(Gate).searched) and searched.row_steps is not None:
        costs = ServerCosts.of(_measured(timing).query(f"arm == '{ORDINARY}'"), searched.row_steps)
        return ServerPrice(agreements, costs, bootstrap_of(evidence))
    reason = "no n-gram arm's drafts were counted, so what a row costs the server is not known"
    raise _NoFiguresError(TrainCause.NO_ROW_COST, reason, step)


def _ratio(row: ServingRow) -> Ratio:
    return Ratio(row.speedup, row.low, row.high)


def _measured(job: Finished) -> pd.DataFrame:
    return job.frame("requests").query("condition == 'measured'")


def _size(pilot: Finished, arm: str, base: str, smoke: bool) -> Pilot:
    given, arms = (
        pilot.upstream(FrozenPlan.JOB).settings(PlanJob).pilot,
        pilot.settings(Candidates).arms,
    )
    timing, seconds = (
        pilot.upstream("pilot_timing"),
        pilot.frame("spent").set_index("job")["seconds"],
    )
    again = [
        job
        for job in seconds.index
        if job.startswith("teacher_shard.")
        or job.partition(".")[2].partition("-")[0] in (base, arm)
    ]
    has_curve = any(CURVE_MARK in job for job in again)
    curve_s = 0 if has_curve else _CURVE_SHARE * seconds[f"train_drafter.{base}"]
    workload, frozen = timing.upstream(Workload.JOB), timing.summary_of(Workload).prompts["test"]
    variants = (name for name, entry in arms.items() if entry.factor and entry.kind == base)
    return Pilot(
        base=base,
        other_variants=[name for name in variants if name != arm],
        shards=given.teacher.shards,
        steps=given.budget.steps,
        teacher_tokens=pilot.summary_of(Trained, arms[arm].trained_by).teacher_tokens,
        has_curve=has_curve,
        smoke=smoke,
        training_s=float(seconds[again].sum() + curve_s),
        prompts=_measured(timing)["prompt_id"].nunique(),
        test_prompts=frozen,
        most_prompts=max(frozen, int(workload.frame("mix")["requests"].sum()) // 2),
        test_documents=workload.settings(WorkloadJob).workload.test_documents
        or max(workload.manifest.summary_as(Workload).test_documents.values()),
        measuring_s=sum(pilot.upstream(job).manifest.seconds for job in _MEASURING),
        price_per_hour=given.plan.price_per_hour,
        max_scale=given.plan.max_scale,
    )
