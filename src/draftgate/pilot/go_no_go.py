"""Both decisions: whether to serve each stratum with speculation, and whether to train for it."""

import re
from dataclasses import asdict, dataclass, replace
from typing import Any

import pandas as pd

from draftgate.evidence.names import CURVE_MARK, POOLED
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings, Finished
from draftgate.pilot.learning import CurvePoint, Trend, first_draft_rise
from draftgate.pilot.next_run import Pilot
from draftgate.pilot.payback import Candidate
from draftgate.pilot.server_price import ServerCosts, ServerPrice, row_steps
from draftgate.pilot.training_decision import (
    Case,
    PilotThresholds,
    Sample,
    TrainingDecision,
    training_decision,
)
from draftgate.settings.decision import DecisionSettings
from draftgate.stats.bootstrap import Bootstrap
from draftgate.stats.interval import Ratio
from draftgate.study.looks import ServingRow


@dataclass(frozen=True, slots=True)
class TrainingRow:
    stratum: str
    verdict: str
    reason: str
    next_step: str
    gain: float
    low: float | None
    high: float | None
    documents: int


SERVING = Table("serving", ServingRow)
TRAINING = Table("training", (TrainingRow, Trend))
_MEASURING = ("pilot_sweep", "pilot_timing", "pilot_quality")
_CURVE_SHARE = 4 / 9  # The two smaller trainings, over the whole one.
_HAS_A_MODEL = re.compile(r'eagle|mtp|draft-simple|-md\b|model-draft|draft[-_]model|"model"', re.I)


class _UndecidedError(Exception):
    """The reason, and the next step."""


def derive(evidence: Evidence) -> Findings:
    decided, pilot = evidence.upstream("serving_decision"), evidence.upstream("drafter_pilot")
    summary, rows = decided.manifest.summary, list[tuple[TrainingRow, Trend]]()
    try:
        if pilot.manifest.summary["entered"]:
            training, rows = _training(evidence, smoke=summary["smoke"])
        else:
            step = (
                "ask again if outputs grow longer, or on hardware that checks guesses more cheaply"
            )
            whose = ", by our own engine's costs" * bool(summary.get("server"))
            training = _summary(TrainingDecision("no-go", pilot.manifest.reason + whose, step))
    except _UndecidedError as error:
        training = _summary(TrainingDecision("inconclusive", *error.args))
    return Findings(
        "passed",
        f"{decided.manifest.reason}; training: {training['verdict']}",
        summary | {"training": training},
        {SERVING: decided.rows("serving", ServingRow), TRAINING: rows},
    )


def _summary(decision: TrainingDecision, **more: Any) -> dict[str, Any]:
    run = decision.run
    settling = run.teacher_tokens if run and run.scale > 1 and decision.verdict != "go" else None
    return asdict(decision) | {"settling_tokens": settling, "figures": None} | more


def _training(
    evidence: Evidence, *, smoke: bool
) -> tuple[dict[str, Any], list[tuple[TrainingRow, Trend]]]:
    pilot = evidence.upstream("drafter_pilot")
    if pilot.manifest.verdict == "skipped":
        raise _UndecidedError(pilot.manifest.reason, "raise that limit, or shrink the pilot")
    found, on_server = pilot.manifest.summary, "server_timing" in evidence.upstream_names
    if on_server:
        arm, (cases, more) = "eagle", _on_the_server(evidence)
    else:
        parts = (pilot.rows("cases", kind) for kind in (Sample, Candidate, Trend))
        arm, cases, more = (
            found["trained_arm"],
            [Case(*row) for row in zip(*parts, strict=True)],
            {},
        )

    plan, best = found["plan"], cases[-1].candidate
    contention = evidence.setting("decision", DecisionSettings).max_contention
    thresholds = PilotThresholds(plan["min_gain"], plan["steep_rise"], contention)
    points = zip(pilot.rows("learning", CurvePoint), pilot.frame("learning")["base"], strict=True)
    rise = first_draft_rise([point for point, base in points if base == best.base])
    size = _size(pilot, arm, best, smoke)
    decisions = [
        training_decision(
            case,
            size,
            thresholds,
            rise=rise,
            stopped=found["stopped"],
            predicted=on_server,
        )
        for case in cases
    ]
    if untried := ", ".join(found["stopped_variants"]):
        mix = decisions[-1]
        decisions[-1] = replace(mix, reason=f"{mix.reason}; a limit kept out {untried}")
    rows = [(_row(*pair), pair[0].trend) for pair in zip(cases, decisions, strict=True)]
    figures = {
        "arm": best.arm,
        "gain": best.gain,
        "low": best.low,
        "high": best.high,
        "tokens_per_pass": best.tokens_per_pass,
        "to_break_even": best.tokens_per_pass_for(1),
        "to_be_useful": best.tokens_per_pass_for(plan["min_gain"]),
        "cost_s": best.cost_s,
        "tokens_to_repay": best.tokens_to_repay(),
    }
    strata = [asdict(row) for row, _ in rows if row.stratum != POOLED]
    more |= {"figures": figures, "strata": strata, "predicted": on_server}
    return _summary(decisions[-1], **more), rows


def _row(case: Case, decision: TrainingDecision) -> TrainingRow:
    return TrainingRow(
        stratum=case.sample.stratum,
        verdict=decision.verdict,
        reason=decision.reason,
        next_step=decision.next_step,
        gain=case.candidate.gain,
        low=case.candidate.low,
        high=case.candidate.high,
        documents=case.sample.documents,
    )


def _on_the_server(evidence: Evidence) -> tuple[list[Case], dict[str, Any]]:
    """Only the EAGLE-3 arm can be served there."""
    pilot, baseline = evidence.upstream("drafter_pilot"), evidence.upstream("server_baseline")
    if (agreements := pilot.upstream("pilot_quality").frame("agreements")).empty:
        reason = "a server loads only an EAGLE-3 head, and this pilot trained none"
        raise _UndecidedError(reason, "add eagle to pilot.bases, and see why it was skipped")
    timing, chosen = evidence.upstream("server_timing"), baseline.manifest.summary["arm"]
    lines = {
        name: one["flags"] or one["command"] or ""
        for name, one in timing.ingredients.settings["servers"].items()
        if name != "ordinary"
    }
    instead = "export the eagle arm, and time it on the server in a study of its own"
    if "eagle" in lines[chosen].lower():
        reason = f"the server's best arm, {chosen}, is an EAGLE head already"
        raise _UndecidedError(reason, "leave that arm out, to set the pilot against the others")
    if timing.manifest.summary["sampled_prompts"]:
        raise _UndecidedError("the pilot's chains are greedy, and these requests sample", instead)
    # The chosen arm's timing comes first. A sweep is run only where there are several arms.
    sweep = [timing.upstream("server_sweep")] * (
        "faulty" in timing.upstream("server_sweep").manifest.summary
    )
    rows = [
        found
        for job in (timing, *sweep)
        for arms in [dict(iter(_measured(job).groupby("arm")))]
        for name in sorted(arms.keys() & lines)
        if not _HAS_A_MODEL.search(lines[name])
        and (found := row_steps(arms["ordinary"], arms[name])) is not None
    ]
    if not rows:
        reason = "no n-gram arm's drafts were counted, so what a row costs the server is not known"
        raise _UndecidedError(reason, instead)
    requests = _measured(timing)
    costs = ServerCosts.of(requests[requests["arm"] == "ordinary"], rows[0])
    price = ServerPrice(agreements, costs, Bootstrap.of(evidence))
    served = baseline.rows("serving", ServingRow)
    free = {row.stratum: Ratio(row.speedup, row.low, row.high) for row in served}
    free[POOLED] = free[served[-1].stratum]  # One stratum alone has no pooled row.
    cost_s = pilot.manifest.summary["cost_s"]["eagle"]
    cases = list(price.cases(free, cost_s, float(requests["other_cores"].mean())))
    figures = {"step_ms": costs.step_ms, "row_ms": costs.row_ms}
    return cases, {"chain": price.chain, "hit_rate": price.hit_rate, "costs": figures}


def _measured(job: Finished) -> pd.DataFrame:
    return job.frame("requests").query("condition == 'measured'")


def _size(pilot: Finished, arm: str, best: Candidate, smoke: bool) -> Pilot:
    given, arms = (
        pilot.upstream("pilot_plan").ingredients.settings["pilot"],
        pilot.ingredients.settings["arms"],
    )
    timing = pilot.upstream("pilot_timing")
    workload, seconds = (
        timing.upstream("workload"),
        pilot.frame("spent").set_index("job")["seconds"],
    )
    again = [
        job
        for job in seconds.index
        if job.startswith("teacher_shard.")
        or job.partition(".")[2].partition("-")[0] in (best.base, arm)
    ]
    has_curve = any(CURVE_MARK in job for job in again)
    curve_s = _CURVE_SHARE * seconds[f"train_drafter.{best.base}"] * (not has_curve)
    frozen = workload.manifest.summary["prompts"]["test"]
    variants = (name for name, one in arms.items() if one["factor"] and one["kind"] == best.base)
    return Pilot(
        base=best.base,
        other_variants=[name for name in variants if name != arm],
        shards=given["teacher"]["shards"],
        steps=given["budget"]["steps"],
        teacher_tokens=pilot.upstream(arms[arm]["trained_by"]).manifest.summary["teacher_tokens"],
        has_curve=has_curve,
        smoke=smoke,
        training_s=float(seconds[again].sum() + curve_s),
        prompts=_measured(timing)["prompt_id"].nunique(),
        test_prompts=frozen,
        most_prompts=max(frozen, int(workload.frame("mix")["requests"].sum()) // 2),
        test_documents=workload.ingredients.settings["workload"]["test_documents"],
        measuring_s=sum(pilot.upstream(job).manifest.seconds for job in _MEASURING),
        price_per_hour=given["plan"]["price_per_hour"],
        max_scale=given["plan"]["max_scale"],
    )
