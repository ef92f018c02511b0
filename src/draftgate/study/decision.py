"""Is it correct, and should I serve it? For all the traffic, by stratum, and under a short load."""

import math
from collections.abc import Iterator
from dataclasses import asdict, replace

import pandas as pd

from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.measure.ruling import RAN_ON
from draftgate.settings.server import ORDINARY
from draftgate.stats.acceptance import ratio
from draftgate.stats.load_gain import limit, load_gain
from draftgate.stats.load_rows import Gain, Load
from draftgate.stats.mix import Shares
from draftgate.stats.outcomes import ArmOutcome, Cause, Correct, Serve
from draftgate.stats.spent import mean_ms, row_steps
from draftgate.study.client_checks import added
from draftgate.study.headroom import headroom
from draftgate.study.load_verdict import at_the_logs_load
from draftgate.study.prompts import traffic_shares
from draftgate.study.records import DecisionJob, InStudy, LoadJob, Requests
from draftgate.study.sample import LEAST_COVERED
from draftgate.study.subject import choice_of
from draftgate.study.traffic import traffic_of
from draftgate.study.verdicts import (
    Choice,
    Decision,
    Judged,
    LoadCheck,
    Replayed,
    Rounding,
    ServerAnswer,
    ServingRow,
    Spent,
)
from draftgate.workloads.split import is_common

SERVING = Table("serving", ServingRow)
_LOST_REUSE = 0.05  # Of the prompt tokens.
_EXACTNESS = {Correct.CANNOT_TELL: "partly audited", Correct.ROUNDING: "rounding"}


def derive(evidence: Evidence) -> Findings:
    jobs, study = evidence.settings(DecisionJob), evidence.settings(InStudy).study
    choice, timed = choice_of(evidence), evidence.summary_of(Judged, jobs.timed_by)
    decoding = evidence.upstream(jobs.timed_by).settings(Requests).decoding
    loaded = evidence.upstream(jobs.loaded_by).manifest
    replayed = loaded.summary_as(Replayed) if loaded.verdict == "passed" else None
    curve, load = load_curve(evidence), LoadCheck(verdict="not checked", reason=loaded.reason)
    claim = f"{choice.gate_claim}; on the test split, {timed.claim}"
    if replayed:
        gains = {int(level.level): gain for level, gain in curve.items()}
        asked = loaded.settings_as(LoadJob).clients[0]
        clients = asked if asked in gains else max(gains)
        load = LoadCheck(
            clients=clients, arm=choice.arm, claim=replayed.claim, **asdict(gains[clients])
        )
        claim += f"; under load, {replayed.claim}"

    checked = added(choice.checked, timed.checked, replayed.checked if replayed else None)
    if checked and checked.unexplained:
        claim = f"{checked.unscored} outputs differ where no score shows why; {claim}"
    correct = Correct.worst(
        Correct.CANNOT_TELL if checked and checked.unexplained else Correct.IDENTICAL,
        Correct(choice.arms[choice.arm]),
        *(audit.correct for audit in (timed, replayed) if audit),
        Correct.FAULT if decoding.lenience else Correct.IDENTICAL,
    )
    caveats, finding = [*choice.caveats], limit([*curve.items()])
    if timed.retried:
        caveats.append(
            f"{timed.retried} of the test prompts had to be sent again, and count in no figure"
        )
    caveats[:0] = _of_the_timing(timed)
    traffic = traffic_of(replays := evidence.upstream(jobs.loaded_by), jobs)
    overall = at_the_logs_load(timed.overall, load, traffic, replays, jobs.thresholds.min_speedup)
    overall = of_the_traffic(overall, timed)
    if overall.verdict is Serve.ON and correct is Correct.CANNOT_TELL:
        cause = Cause.UNEXPLAINED
        overall = replace(overall, verdict=Serve.INCONCLUSIVE, cause=cause, reason=cause.sentence())
    common = any(is_common(row.stratum) for row in timed.serving)
    if common and choice.considered > 1 and timed.overall.verdict is not Serve.ON:
        caveats.append(
            "The arm was chosen without the log's common texts, which are kept for the verdict. "
            "Another arm may do better on them"
        )
    arms = _arms(choice, correct)
    exactness = _EXACTNESS.get(correct, "passed" if timed.sampled_prompts else "identical")
    counted = _counted(evidence.upstream(jobs.timed_by)) if choice.launch else None
    advised = overall.verdict is Serve.ON and correct is not Correct.FAULT
    summary = Decision(
        title=f"{study.id} ({study.label}): {timed.policy} decoding",
        smoke=study.smoke,
        prespecified=study.prespecified,
        subject=choice.subject,
        policy=timed.policy,
        correct=correct,
        approximate=bool(decoding.lenience),
        sampled_share=timed.sampled_prompts / (timed.prompts or 1),
        claim=claim,
        rounding=Rounding(
            gate_tokens=choice.gate_rounded_tokens,
            timed_outputs=choice.tune_rounded_outputs + timed.near_ties,
            load_outputs=replayed.near_ties if replayed else 0,
        ),
        arm=choice.arm,
        arms=arms,
        launch=choice.launch,
        considered=choice.considered,
        covered=timed.covered,
        cut_short=timed.cut_short,
        min_speedup=jobs.thresholds.min_speedup,
        confidence=jobs.statistics.confidence,
        overall=overall,
        serving=timed.serving,
        retimed=timed.retimed,
        stalls=timed.stalls,
        load=load,
        limit=finding,
        caveats=caveats,
        checked=checked,
        against_itself=choice.against_itself,
        searched=choice.searched,
        traffic=traffic,
        side_effects=choice.side_effects,
        spent=None if counted is None else _spent(counted, traffic_shares(evidence)),
        headroom=None if counted is None else headroom(evidence, counted, curve, advised=advised),
        server=None
        if choice.launch is None
        else ServerAnswer(
            **dict(choice.launch),
            arm=choice.arm,
            overall=overall,
            arms=arms,
            exactness=exactness,
            load_limit=finding.finding,
            caveats=caveats,
        ),
    )
    verdicts = f"{overall.verdict}; under load: {load.verdict}"
    reason = f"{study.caveat}{timed.policy}; {choice.arm}: {verdicts}"
    return Findings("passed", reason, summary, {SERVING: timed.serving})


def of_the_traffic(overall: ServingRow, timed: Judged) -> ServingRow:
    """No verdict stands if what was measured is not the traffic."""
    if overall.verdict is not Serve.INCONCLUSIVE and (timed.covered or 0) < LEAST_COVERED:
        cause = Cause.PARTLY_COVERED
    elif overall.verdict is Serve.OFF and timed.cut_short:
        cause = Cause.CUT_SHORT
    else:
        return overall
    reason = cause.sentence(covered=math.floor(100 * (timed.covered or 0)))
    return replace(overall, verdict=Serve.INCONCLUSIVE, cause=cause, reason=reason)


def _counted(timing: Evidence) -> pd.DataFrame | None:
    """A server's timed requests, less those on which we hung up: they have no counts."""
    measured = timing.frame("requests").query("condition == 'measured'")
    cut = measured.loc[measured["stop_reason"] == RAN_ON, "prompt_id"]
    measured = measured[~measured["prompt_id"].isin(cut)]
    return None if measured.empty else measured


def _spent(measured: pd.DataFrame, shares: Shares) -> Spent:
    ordinary, arm = (measured[(measured["arm"] == ORDINARY) == side] for side in (True, False))
    ordinary_ms, counted = mean_ms(ordinary, shares), arm["drafted"].notna().all()
    return Spent(
        prefill_share=ordinary_ms[0] / sum(ordinary_ms),
        ordinary_ms=ordinary_ms,
        arm_ms=mean_ms(arm, shares),
        drafted_share=ratio(arm["drafted"].sum(), arm["output_tokens"].sum()) if counted else None,
        hit_rate=ratio(arm["accepted"].sum(), arm["drafted"].sum()) if counted else None,
        token_steps=row_steps(ordinary, arm) if ordinary_ms[1] > 0 else None,
    )


def _of_the_timing(timed: Judged) -> Iterator[str]:
    own, theirs = timed.arm_reused_share, timed.reused_share
    if own is not None and theirs is not None and own < theirs - _LOST_REUSE:
        yield (
            f"Speculation loses cache hits: {own:.0%} of its prompt tokens came from the cache, "
            f"against {theirs:.0%} without it. The speed-up includes that"
        )
    if timed.refused:
        yield f"The ordinary server refused {timed.refused} of the test requests"
    if timed.ran_on:
        yield (
            f"On {timed.ran_on} of the test requests an output ran on, and we hung up: once it "
            "cycled, or at server.max_output_tokens"
        )


def load_curve(evidence: Evidence) -> dict[Load, Gain]:
    """From one client, which is the timing's verdict unless a loop of one was run, to the most."""
    jobs = evidence.settings(DecisionJob)
    alone, loaded = (
        evidence.summary_of(Judged, jobs.timed_by).overall,
        evidence.upstream(jobs.loaded_by),
    )
    curve = {
        Load("closed_loop", 1): Gain(
            alone.speedup,
            alone.low,
            alone.high,
            alone.speedup,
            alone.verdict,
            alone.reason,
            alone.cause,
        )
    }
    if loaded.manifest.verdict == "passed":
        served, every = (
            loaded.frame(name).query("arrivals == 'closed_loop'") for name in ("served", "replays")
        )
        confidence = jobs.statistics.confidence
        for level, replays in every.groupby("level"):
            own = served[served["level"] == level]
            curve[Load("closed_loop", level)] = load_gain(replays, own, confidence, jobs.thresholds)
    return curve


def _arms(choice: Choice, correct: Correct) -> dict[str, ArmOutcome]:
    """A clean gate must not hide what later outputs showed."""
    later = {choice.arm: ArmOutcome.ROUNDING} if correct is Correct.ROUNDING else {}
    return choice.arms | later
