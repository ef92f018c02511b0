"""SD-2: each candidate's gain over the best free drafter, and what it cost. Nothing is timed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from draftgate.evidence.names import EAGER, PILOT_PREFIX, POOLED
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.pilot import ledger
from draftgate.pilot.contest import Contest, curve_point
from draftgate.pilot.learning import Trend, trend
from draftgate.pilot.payback import Candidate
from draftgate.pilot.records import (
    Candidates,
    DrafterPilot,
    Gain,
    PilotSweep,
    SweepJob,
    Trained,
)
from draftgate.pilot.training_decision import Sample
from draftgate.stats.acceptance import Acceptance, acceptance
from draftgate.stats.bootstrap import Bootstrap
from draftgate.stats.comparison import Speed, speed
from draftgate.stats.runs import Runs, Slice, slices
from draftgate.study.reading import bootstrap_of, measured_runs
from draftgate.study.verdicts import Audited
from draftgate.subjects.engine.prediction import CostModel, FittedCosts, Repriced
from draftgate.subjects.engine.records import Prediction
from draftgate.subjects.engine.screening import Screening

BEST_FREE = "best_free"
_MERGED = re.compile(f"_merged({EAGER})?@")


@dataclass(frozen=True, slots=True)
class Timed:
    arm: str


# Against ordinary decoding.
ARMS = Table("arms", (Slice, Timed, Prediction, Speed, Acceptance, Repriced))


def derive(evidence: Evidence) -> Findings:
    outcome, spent = ledger.outcome_of(evidence)
    if reason := ledger.why_skipped(evidence, "pilot_timing"):
        return Findings("skipped", reason, outcome, {ledger.SPENT: spent})

    timing, entries = evidence.upstream("pilot_timing"), evidence.settings(Candidates).arms
    contest, bootstrap, arms, gains = Contest(evidence), bootstrap_of(evidence), [], []
    timed = measured_runs(timing)
    cost_s = {name: ledger.cost_s(evidence, entry.trained_by) for name, entry in entries.items()}
    costs = FittedCosts.of_runs(CostModel.frozen(evidence), timed, bootstrap.shares)
    for part, runs in slices(timed):
        sides = _sides(runs, contest)
        for arm, own in sides.items():
            predicted = (
                contest.predicted(part.stratum, arm) if part.subset == "all" else Prediction()
            )
            measured = speed(own, sides["ordinary"], bootstrap), acceptance(own.once().rounds)
            arms.append((part, Timed(arm), predicted, *measured, costs.reprice(own)))
            if arm in contest.candidates():
                name = _trained_arm(arm)
                found = Candidate.of(
                    arm, entries[name].kind, cost_s[name], own, sides[BEST_FREE], bootstrap
                )
                gains.append((part, found))

    # Arms run on different prompts, so only their paired gains can rank them.
    pooled = (found for part, found in gains if part == Slice(POOLED, "all"))
    ranked = {found.arm: found for found in sorted(pooled, key=lambda found: -found.gain)}
    best, audited = ranked[contest.candidates()[0]], timing.manifest.summary_as(Audited)
    summary = DrafterPilot(
        **dict(outcome),
        candidate=best.arm,
        trained_arm=_trained_arm(best.arm),
        gain=best.gain,
        gains={arm: Gain(gain=own.gain, low=own.low, high=own.high) for arm, own in ranked.items()},
        cost_s=cost_s,
        best_of_each_base={
            arm: contest.predicted(POOLED, arm).predicted_speedup
            for arm in ranked
            if arm in contest.best_of_each_base()
        },
        claim=audited.claim,
        policy=audited.policy,
    )
    reason = f"{best.arm}, the best on the tune split, is {best.gain:.2f}x the best free drafter"
    reason = f"{audited.policy}: {reason}"
    cases = list(_cases(evidence, timed, best, contest, bootstrap))
    learning = [
        point
        for base, smaller in evidence.upstream(PilotSweep.JOB).settings(SweepJob).curves.items()
        for point in ledger.learning(evidence, base, (*smaller, f"train_drafter.{base}"))
    ]
    tables: dict[Table, Any] = {ARMS: arms, ledger.GAINS: gains, ledger.CASES: cases}
    tables |= {ledger.SPENT: spent, ledger.LEARNING: learning}
    return Findings("passed", reason, summary, tables)


def _cases(
    evidence: Evidence, timed: Runs, best: Candidate, contest: Contest, bootstrap: Bootstrap
) -> Iterator[tuple[Sample, Candidate, Trend]]:
    parts, strata = dict(slices(timed)), timed.requests["stratum"].unique()
    screening, points = Screening.of(evidence.upstream(PilotSweep.JOB)), _points(evidence, best)
    for stratum in [*strata, POOLED]:
        together = bootstrap if stratum == POOLED else bootstrap.shared_by(len(strata))
        whole, *plain = (
            Candidate.of(best.arm, best.base, best.cost_s, own[best.arm], own[BEST_FREE], together)
            for part in (Slice(stratum, "all"), Slice(stratum, "no_loops"))
            if part in parts
            for own in [_sides(parts[part], contest)]
        )
        documents = parts[Slice(stratum, "all")].requests["document"].nunique()
        sample = Sample(stratum, documents, plain[0].gain if plain else None)
        prompts = screening.prompts(stratum)
        if prompts.empty or not points:
            yield sample, whole, Trend()
            continue
        speeds = [
            screening.costs.speedups(screening.of_arm(stratum, arm), prompts)[0] for arm in points
        ]
        tuned = screening.costs.prompts.loc[prompts, "document"].nunique()
        line = trend([*points.values()], np.array(speeds), tuned, bootstrap.confidence)
        yield sample, whole, line


def _points(evidence: Evidence, best: Candidate) -> dict[str, int]:
    """The swept arms of its curve, with their teacher tokens. A variant takes its base's."""
    sweep, base = evidence.upstream(PilotSweep.JOB), best.base
    is_merged = bool(_MERGED.search(best.arm)) and base in evidence.settings(Candidates).merged
    caps = sweep.frame("predictions").groupby("drafter")["cap"].max()
    drafter, points = PILOT_PREFIX + (f"{base}_merged{EAGER}" if is_merged else base), {}
    for job in [*sweep.settings(SweepJob).curves.get(base, ()), f"train_drafter.{base}"]:
        name = curve_point(drafter, job)
        if name in caps:
            points[f"{name}@{caps[name]}"] = sweep.summary_of(Trained, job).teacher_tokens
    return points


def _sides(runs: Runs, contest: Contest) -> dict[str, Runs]:
    """The slice's arms, and each stratum's best free one as one.

    The best is the fastest as measured, so chance can only work against a candidate.
    """
    requests, sides = runs.once().requests, runs.by_arm()
    totals = requests.groupby(["stratum", "arm"])[["output_tokens", "total_ms"]].sum()
    rates = totals["output_tokens"] / totals["total_ms"]
    free = {name: rates[name][contest.free(name)].idxmax() for name in requests["stratum"].unique()}
    return sides | {
        BEST_FREE: runs.where(runs.requests["arm"] == runs.requests["stratum"].map(free))
    }


def _trained_arm(arm: str) -> str:
    return _MERGED.sub("@", arm).partition("@")[0].removeprefix(PILOT_PREFIX)
