"""SD-2: each candidate's gain over the best free drafter, and what it cost. Nothing is timed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from draftgate.evidence.names import EAGER, PILOT_PREFIX, POOLED
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.pilot.contest import Contest, curve_point
from draftgate.pilot.learning import CurvePoint, Trend, trend
from draftgate.pilot.payback import Candidate
from draftgate.pilot.training_decision import Sample
from draftgate.stats.acceptance import Acceptance, acceptance
from draftgate.stats.bootstrap import Bootstrap
from draftgate.stats.comparison import Speed, speed
from draftgate.stats.runs import Runs, Slice, measured_runs, slices
from draftgate.subjects.engine.prediction import CostModel, FittedCosts, Prediction, Repriced
from draftgate.subjects.engine.screening import Screening

BEST_FREE = "best_free"
_MERGED = re.compile(f"_merged({EAGER})?@")


@dataclass(frozen=True, slots=True)
class Timed:
    arm: str


@dataclass(frozen=True, slots=True)
class Spent:
    job: str
    verdict: str
    reason: str
    seconds: float
    spend: float
    under_this_plan: bool  # False: it ran under an earlier plan, and was not run again.


@dataclass(frozen=True, slots=True)
class Base:
    base: str


# Against ordinary decoding.
ARMS = Table("arms", (Slice, Timed, Prediction, Speed, Acceptance, Repriced))
GAINS = Table("gains", (Slice, Candidate))  # Against the best free drafter.
# The chosen candidate, last for the mix. The strata's intervals hold all together.
CASES = Table("cases", (Sample, Candidate, Trend))
LEARNING = Table("learning", (Base, CurvePoint))  # On the tune split.
SPENT = Table("spent", Spent)


def derive(evidence: Evidence) -> Findings:
    plan, timing = evidence.upstream("pilot_plan").manifest, evidence.upstream("pilot_timing")
    spent = list(_spent(evidence))
    stopped = {
        name: entry["factor"]
        for name, entry in evidence.setting("arms", dict[str, dict[str, Any]]).items()
        if "stopped by the limit" in evidence.upstream(entry["trained_by"]).manifest.reason
    }
    summary: dict[str, Any] = {
        "plan": plan.summary,
        "entered": plan.verdict == "passed",
        "stopped": any(factor is None for factor in stopped.values()),
        "stopped_variants": [name for name, factor in stopped.items() if factor],
        "seconds": sum(one.seconds for one in spent),
        "spend": sum(one.spend for one in spent),
    }
    for manifest in (plan, timing.manifest):  # The timing may be kept from an earlier plan.
        if manifest.verdict == "skipped":
            return Findings("skipped", manifest.reason, summary, {SPENT: spent})

    contest, bootstrap, arms, gains = Contest(evidence), Bootstrap.of(evidence), [], []
    timed = measured_runs(timing)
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
                entry = _entry(evidence, arm)
                cost_s = _cost_s(evidence, entry["trained_by"])
                found = Candidate.of(arm, entry["kind"], cost_s, own, sides[BEST_FREE], bootstrap)
                gains.append((part, found))

    chosen = contest.candidates()[0]
    best = next(one for part, one in gains if part == Slice(POOLED, "all") and one.arm == chosen)
    entries = evidence.setting("arms", dict[str, dict[str, Any]])
    summary |= {
        "candidate": chosen,
        "trained_arm": _trained_arm(chosen),
        "gain": best.gain,
        "cost_s": {name: _cost_s(evidence, one["trained_by"]) for name, one in entries.items()},
        "best_of_each_base": {
            arm: contest.predicted(POOLED, arm).predicted_speedup
            for arm in contest.candidates()
            if arm in contest.best_of_each_base()
        },
    }
    summary |= {name: timing.manifest.summary[name] for name in ("claim", "policy")}
    reason = f"{chosen}, the best on the tune split, is {best.gain:.2f}x the best free drafter"
    reason = f"{summary['policy']}: {reason}"
    cases = list(_cases(evidence, timed, best, contest, bootstrap))
    tables: dict[Table, Any] = {ARMS: arms, GAINS: gains, CASES: cases, SPENT: spent}
    return Findings("passed", reason, summary, tables | {LEARNING: list(_learning(evidence))})


def _cases(
    evidence: Evidence, timed: Runs, best: Candidate, contest: Contest, bootstrap: Bootstrap
) -> Iterator[tuple[Sample, Candidate, Trend]]:
    parts, strata = dict(slices(timed)), timed.requests["stratum"].unique()
    screening, points = Screening.of(evidence.upstream("pilot_sweep")), _points(evidence, best)
    for stratum in [*strata, POOLED]:
        together = bootstrap if stratum == POOLED else bootstrap.shared_by(len(strata))
        whole, *plain = (
            Candidate.of(best.arm, best.base, best.cost_s, own[best.arm], own[BEST_FREE], together)
            for part in (Slice(stratum, "all"), Slice(stratum, "no_loops"))
            if part in parts
            for own in [_sides(parts[part], contest)]
        )
        documents = parts[Slice(stratum, "all")].requests["document"].nunique()
        sample, prompts = (
            Sample(stratum, documents, plain[0].gain if plain else None),
            screening.prompts(stratum),
        )
        if prompts.empty or not points:
            yield sample, whole, Trend()
            continue
        speeds = [
            screening.costs.speedups(screening.of_arm(stratum, arm), prompts)[0] for arm in points
        ]
        tuned = screening.costs.prompts.loc[prompts, "document"].nunique()
        yield (
            sample,
            whole,
            trend([*points.values()], np.array(speeds), tuned, bootstrap.confidence),
        )


def _points(evidence: Evidence, best: Candidate) -> dict[str, int]:
    """The swept arms of its curve, with their teacher tokens. A variant takes its base's."""
    sweep, base = evidence.upstream("pilot_sweep"), best.base
    is_merged = bool(_MERGED.search(best.arm)) and base in evidence.setting("merged", list[str])
    caps = sweep.frame("predictions").groupby("drafter")["cap"].max()
    points = {}
    for job in [*sweep.ingredients.settings["curves"].get(base, ()), f"train_drafter.{base}"]:
        name = curve_point(PILOT_PREFIX + base + f"_merged{EAGER}" * is_merged, job)
        if name in caps:
            points[f"{name}@{caps[name]}"] = sweep.upstream(job).manifest.summary["teacher_tokens"]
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


def _entry(evidence: Evidence, arm: str) -> dict[str, Any]:
    return evidence.setting("arms", dict[str, dict[str, Any]])[_trained_arm(arm)]


def _cost_s(evidence: Evidence, job: str) -> float:
    """Of a training job and of all the teacher data and training beneath it."""
    queue, seconds = [job], {}
    while queue:
        if (name := queue.pop()) not in seconds and "." in name:
            manifest = evidence.upstream(name).manifest
            seconds[name] = max(manifest.seconds, manifest.summary.get("seconds", 0))
            queue += manifest.upstream
    return float(sum(seconds.values()))


def _spent(evidence: Evidence) -> Iterator[Spent]:
    plan = evidence.upstream("pilot_plan").manifest
    for name in (name for name in evidence.upstream_names if "." in name):
        one = evidence.upstream(name).manifest
        seconds = max(one.seconds, one.summary.get("seconds", 0))  # The latter spans resumes.
        spend = seconds / 3600 * plan.summary["price_per_hour"]
        yield Spent(
            name, one.verdict, one.reason, seconds, spend, one.gates["pilot_plan"].key == plan.key
        )


def _learning(evidence: Evidence) -> Iterator[tuple[Base, CurvePoint]]:
    for base, smaller in evidence.upstream("pilot_sweep").ingredients.settings["curves"].items():
        for job in (*smaller, f"train_drafter.{base}"):
            if (manifest := evidence.upstream(job).manifest).verdict == "passed":
                names = ("teacher_tokens", "tune_first_draft", "tune_accepted_length")
                yield Base(base), CurvePoint(*(manifest.summary[name] for name in names))
