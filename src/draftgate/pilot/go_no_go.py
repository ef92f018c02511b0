"""The serving decision as it stands, and whether to train a drafter."""

import re

import pandas as pd

from draftgate.evidence.names import CURVE_MARK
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
from draftgate.pilot.served.plan import why_no_rival
from draftgate.pilot.served.records import HEAD_TIMING, HeadGate, HeadSweep
from draftgate.pilot.training_decision import Case, PilotThresholds, Sample, training_decision
from draftgate.pilot.verdict import (
    Figures,
    Forecast,
    GoNoGo,
    TrainCause,
    Training,
    TrainingRow,
)
from draftgate.stats.outcomes import Train
from draftgate.study.reading import bootstrap_of
from draftgate.study.records import Workload, WorkloadJob
from draftgate.study.sample import LEAST_COVERED
from draftgate.study.verdicts import Decision, ServingRow
from draftgate.workloads.requests import GRAMMAR, SCHEMA
from draftgate.workloads.split import TEST_SHARE, TRAIN_SHARE

SERVING = Table("serving", ServingRow)
TRAINING = Table("training", (TrainingRow, Trend))
_MEASURING = {PilotSweep.JOB, "pilot_timing", Quality.JOB, HeadSweep.JOB, HeadGate.JOB, HEAD_TIMING}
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
    if training.verdict is Train.NO_GO:
        training = _if_of_the_traffic(training, decision)
    return Findings(
        "passed",
        f"{decided.manifest.reason}; training: {training.verdict}",
        GoNoGo(**dict(decision), training=training),
        {SERVING: decision.serving, TRAINING: rows},
    )


def _if_of_the_traffic(no_go: Training, decision: Decision) -> Training:
    if decision.covered is not None and decision.covered < LEAST_COVERED:
        why = f"that speaks for only {decision.covered:.0%} of the requests"
        step = "see in the report why the others were left out"
    elif decision.cut_short:
        why, step = "most outputs were cut at our default length", "set decoding.max_new_tokens"
    else:
        return no_go
    open_ = Training.of(TrainCause.UNCOVERED, f"{no_go.reason}, but {why}", step)
    return open_.model_copy(update={"figures": no_go.figures})


def _training(
    evidence: Evidence, decision: Decision
) -> tuple[Training, list[tuple[TrainingRow, Trend]]]:
    if reason := why_no_rival(decision):
        step = "leave that arm out, to set the pilot against the others"
        raise _NoFiguresError(TrainCause.ALREADY_A_HEAD, reason, step)
    pilot, found = evidence.upstream(DrafterPilot.JOB), _timed_pilot(evidence)
    parts = (pilot.rows("cases", kind) for kind in (Sample, Candidate, Trend))
    cases = [Case(*row) for row in zip(*parts, strict=True)]
    plan, best = found.plan, cases[-1].candidate
    contention = evidence.settings(GoNoGoJob).decision.max_contention
    thresholds = PilotThresholds(plan.min_gain, plan.steep_rise, contention)
    points = zip(pilot.rows("learning", CurvePoint), pilot.frame("learning")["base"], strict=True)
    curve = [point for point, base in points if base == best.base]
    rise = first_draft_rise(curve)
    size = _size(pilot, found.trained_arm, best.base, decision)
    *strata, mix = (
        training_decision(case, size, thresholds, rise=rise, stopped=found.stopped)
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
        forecasts=[] if size.requests_lacking(1) else _forecasts(evidence, cases[-1], curve),
        flags=found.flags,
    )
    return training, rows


def _timed_pilot(evidence: Evidence) -> DrafterPilot:
    manifest, outcome = (
        evidence.upstream(PilotOutcome.JOB).manifest,
        evidence.summary_of(PilotOutcome),
    )
    if not outcome.entered and outcome.plan and outcome.plan.headroom is None:
        step = "try a later build of it; or, after a passing failure, run pilot_plan with --force"
        raise _NoFiguresError(TrainCause.NOT_SERVED, f"{manifest.reason}; none was trained", step)
    if not outcome.entered:
        step = "ask again if outputs grow longer, or on hardware that checks guesses more cheaply"
        raise _NoFiguresError(TrainCause.NO_HEADROOM, manifest.reason, step)
    if manifest.verdict == "passed":
        return manifest.summary_as(DrafterPilot)
    if outcome.unserved:
        step = (
            "export the eagle arm, and give a study a server that has loaded it as an arm; or, "
            "after a passing failure, run head_sweep with --force"
        )
        raise _NoFiguresError(
            TrainCause.NOT_SERVED, f"a head was trained, but {manifest.reason}", step
        )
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


def _measured(job: Finished) -> pd.DataFrame:
    return job.frame("requests").query("condition == 'measured'")


def _teacher_prompts(pilot: Finished, jobs: list[str], requests: int) -> tuple[int, int, int]:
    """Those that it learnt from, those of them with a logged answer, and those the log can give."""
    shards = (pilot.upstream(job) for job in jobs if re.fullmatch(r"teacher_shard\.\d+", job))
    costs = [shard.frame("cost") for shard in shards if not shard.manifest.ruled_out]
    prompts, built, answered = (
        int(sum(one[name].sum() for one in costs))
        for name in ("prompts", "built_prompts", "logged_responses")
    )
    # One small stratum may run out of prompts long before the log does.
    available = 0 if 2 * built > prompts else int(TRAIN_SHARE * requests)
    return prompts, answered, max(prompts - built, available)


def _size(pilot: Finished, arm: str, base: str, decision: Decision) -> Pilot:
    given, arms = (
        pilot.upstream(FrozenPlan.JOB).settings(PlanJob).pilot,
        pilot.settings(Candidates).arms,
    )
    timing, seconds = (
        pilot.upstream(HEAD_TIMING if HEAD_TIMING in pilot.upstream_names else "pilot_timing"),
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
    trained = pilot.summary_of(Trained, arms[arm].trained_by)
    requests = int(workload.frame("mix")["requests"].sum())
    prompts, answered, logged = _teacher_prompts(pilot, again, requests)
    features = workload.manifest.summary_as(Workload).features
    constrained = features.get(SCHEMA, 0) + features.get(GRAMMAR, 0)
    is_of_a_log = bool(workload.manifest.summary_as(Workload).shares) and not given.teacher.path
    served = (
        pilot.summary_of(HeadSweep).first_draft if HeadSweep.JOB in pilot.upstream_names else None
    )
    return Pilot(
        base=base,
        other_variants=[name for name in variants if name != arm],
        shards=given.teacher.shards,
        steps=given.budget.steps,
        teacher_tokens=trained.teacher_tokens,
        has_curve=has_curve,
        smoke=decision.smoke,
        training_s=float(seconds[again].sum() + curve_s),
        prompts=_measured(timing)["prompt_id"].nunique(),
        test_prompts=frozen,
        most_prompts=max(frozen, int(TEST_SHARE * requests)),
        test_documents=workload.settings(WorkloadJob).workload.test_documents
        or max(workload.manifest.summary_as(Workload).test_documents.values()),
        measuring_s=sum(
            pilot.upstream(job).manifest.seconds
            for job in pilot.upstream_names
            if job in _MEASURING
        ),
        price_per_hour=given.plan.price_per_hour,
        max_scale=given.plan.max_scale,
        covered=1.0 if decision.covered is None else decision.covered,
        logged_prompts=logged if is_of_a_log else None,
        teacher_prompts=prompts,
        untaught_share=constrained / requests if 2 * answered < prompts else 0.0,
        first_drafts=None if served is None else (served, trained.tune_first_draft),
    )
