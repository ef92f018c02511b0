"""SD-1: summarise the timed arms, beside what was predicted for them. Nothing is timed here."""

from collections.abc import Iterator
from dataclasses import dataclass

from draftgate.evidence.names import POOLED
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.stats.acceptance import Acceptance, Survival, acceptance, survival
from draftgate.stats.comparison import Speed, decode_ratio, speed, whole_ratio
from draftgate.stats.decision import NOTHING_TO_SPECULATE_ON
from draftgate.stats.runs import Runs, Slice, slices
from draftgate.study.reading import bootstrap_of, measured_runs, retimed
from draftgate.study.verdicts import Timed
from draftgate.subjects.engine.prediction import CostModel, FittedCosts, Repriced
from draftgate.subjects.engine.ranking import Ranking
from draftgate.subjects.engine.records import Baseline, Prediction, SweptChoice


@dataclass(frozen=True, slots=True)
class ArmName:
    arm: str
    drafter: str
    cap: int
    finalist: bool  # The stratum's choice on the tune split; pooled, each stratum's own.


@dataclass(frozen=True, slots=True)
class StratumRow:
    stratum: str
    documents: int
    prompts: int
    looping_prompts: int
    mean_prompt_tokens: float
    mean_output_tokens: float
    copied_share: float  # Of output tokens, those in a 4-gram of their prompt.


ARMS = Table("arms", (Slice, ArmName, Speed, Acceptance, Prediction, Repriced))
SURVIVAL = Table("survival", (Slice, ArmName, Survival))
STRATA = Table("strata", StratumRow)


def derive(evidence: Evidence) -> Findings:
    timing = evidence.upstream("baseline_timing")
    runs, ranking, bootstrap = measured_runs(timing), Ranking(evidence), bootstrap_of(evidence)
    timed, choice = timing.manifest.summary_as(Timed), evidence.summary_of(SweptChoice)
    bare = Baseline(policy=timed.policy, claim=timed.claim, confidence=bootstrap.confidence)
    strata = [_stratum(part.stratum, own) for part, own in slices(runs) if part.subset == "all"]
    if runs.rounds.empty:  # What is gated on this job has nothing to measure either.
        return Findings("skipped", NOTHING_TO_SPECULATE_ON, bare, {STRATA: strata})
    costs = FittedCosts.of_runs(CostModel.frozen(evidence), runs, bootstrap.shares)
    arms, curves = [], []
    for part, own in slices(runs):
        ordinary = own.of_arm("ordinary")
        for name, arm in _arms(part.stratum, own, ranking):
            counted = arm.once().rounds
            measured = speed(arm, ordinary, bootstrap), acceptance(counted)
            predicted = _predicted(evidence, part, name, ranking)
            arms.append((part, name, *measured, predicted, costs.reprice(arm)))
            curves += [(part, name, point) for point in survival(counted)]

    ordinary, generate, empty = (
        runs.of_arm(name).requests for name in ("ordinary", "generate", "no_proposal")
    )
    engine = whole_ratio(ordinary, generate, bootstrap)
    overhead = decode_ratio(ordinary, empty, bootstrap)
    best = next(row[2] for row in arms if row[0] == Slice(POOLED, "all") and row[1].finalist)
    summary = Baseline(
        **bare.model_dump(exclude_unset=True),
        speedup=best.speedup,
        decode_speedup=best.decode_speedup,
        break_even_accepted=best.break_even_accepted,
        verifier_overhead=None if overhead.value is None else overhead.value - 1,
        verifier_overhead_low=None if overhead.low is None else overhead.low - 1,
        verifier_overhead_high=None if overhead.high is None else overhead.high - 1,
        engine_gain=engine.value,
        engine_gain_low=engine.low,
        engine_gain_high=engine.high,
        engine_gain_prompts=generate["prompt_id"].nunique(),
        retimed=retimed(runs.requests, choice),
        peak_memory_bytes=timing.manifest.peak_memory_bytes,
    )
    reason = (
        f"{summary.policy}: "
        f"the finalists give {best.speedup:.2f}x ordinary decoding, which is {engine.value:.2f}x "
        "generate"
    )
    if overhead.value:
        reason += f"; verifier overhead {overhead.value - 1:+.1%}"
    if overhead.low and overhead.high:
        reason += f" [{overhead.low - 1:+.1%}, {overhead.high - 1:+.1%}]"
    return Findings("passed", reason, summary, {ARMS: arms, SURVIVAL: curves, STRATA: strata})


def _arms(stratum: str, runs: Runs, ranking: Ranking) -> Iterator[tuple[ArmName, Runs]]:
    for arm, own in runs.by_arm().items():
        drafter, cap = own.requests.iloc[0][["drafter", "cap"]]
        finalist = stratum != POOLED and arm == ranking.best(stratum)
        yield ArmName(arm, drafter, int(cap), finalist), own
    if stratum == POOLED:
        yield ArmName("finalist", "finalist", 0, finalist=True), _finalists(runs, ranking)


def _finalists(runs: Runs, ranking: Ranking) -> Runs:
    best = {name: ranking.best(name) for name in runs.requests["stratum"].unique()}
    return runs.where(runs.requests["arm"] == runs.requests["stratum"].map(best))


def _predicted(evidence: Evidence, part: Slice, name: ArmName, ranking: Ranking) -> Prediction:
    if part.subset != "all":
        return Prediction()
    if name.arm == "finalist":
        return evidence.summary_of(SweptChoice).finalists
    return ranking.predicted(part.stratum, name.arm)


def _stratum(stratum: str, runs: Runs) -> StratumRow:
    own = runs.of_arm("ordinary").once().requests
    return StratumRow(
        stratum=stratum,
        documents=own["document"].nunique(),
        prompts=own["prompt_id"].nunique(),
        looping_prompts=int(runs.requests.groupby("prompt_id")["loops"].any().sum()),
        mean_prompt_tokens=float(own["prompt_tokens"].mean()),
        mean_output_tokens=float(own["output_tokens"].mean()),
        copied_share=float((own["copied_share"] * own["output_tokens"]).sum())
        / int(own["output_tokens"].sum()),
    )
