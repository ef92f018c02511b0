"""SD-1: summarise the timed arms, beside what was predicted for them. Nothing is timed here."""

from collections.abc import Iterator
from dataclasses import dataclass

from draftgate.analysis.acceptance import Acceptance, Survival, acceptance, survival
from draftgate.analysis.bootstrap import Bootstrap
from draftgate.analysis.comparison import Speed, decode_ratio, speed, whole_ratio
from draftgate.analysis.prediction import CostModel, Repriced
from draftgate.analysis.ranking import Ranking
from draftgate.analysis.runs import Runs, Slice, measured_runs, slices
from draftgate.evidence.names import POOLED
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings


@dataclass(frozen=True, slots=True)
class ArmName:
    arm: str
    drafter: str
    cap: int
    finalist: bool  # The stratum's choice on the tune split; pooled, each stratum's own.


@dataclass(frozen=True, slots=True)
class Predicted:
    predicted_speedup: float | None = None
    predicted_decode_speedup: float | None = None


@dataclass(frozen=True, slots=True)
class StratumRow:
    stratum: str
    documents: int
    prompts: int
    looping_prompts: int
    mean_prompt_tokens: float
    mean_output_tokens: float
    copied_share: float  # Of output tokens, those in a 4-gram of their prompt.


ARMS = Table("arms", (Slice, ArmName, Speed, Acceptance, Predicted, Repriced))
SURVIVAL = Table("survival", (Slice, ArmName, Survival))
STRATA = Table("strata", StratumRow)


def derive(evidence: Evidence) -> Findings:
    timing = evidence.upstream("baseline_timing")
    runs, ranking, bootstrap = measured_runs(timing), Ranking(evidence), Bootstrap.of(evidence)
    model, arms, curves, strata = CostModel.frozen(evidence), [], [], []
    for part, own in slices(runs):
        ordinary = own.of_arm("ordinary")
        if part.subset == "all":
            strata.append(_stratum(part.stratum, own))
        for name, arm in _arms(part.stratum, own, ranking):
            counted, predicted = arm.once().rounds, _predicted(part, name, ranking)
            if name.arm == "finalist" and part.subset == "all":
                predicted = Predicted(
                    **evidence.upstream("draft_sweep").manifest.summary["finalists"]
                )
            measured = speed(arm, ordinary, bootstrap), acceptance(counted)
            arms.append((part, name, *measured, predicted, model.reprice(arm)))
            curves += [(part, name, point) for point in survival(counted)]

    ordinary, generate = runs.of_arm("ordinary"), runs.of_arm("generate")
    engine = whole_ratio(ordinary, generate, bootstrap)
    overhead = decode_ratio(ordinary, runs.of_arm("no_proposal"), bootstrap)
    silent = overhead.value
    best = next(row[2] for row in arms if row[0] == Slice(POOLED, "all") and row[1].finalist)
    if silent is None:
        return Findings("failed", "every test output ends at its first token: nothing was verified")
    summary = {
        "policy": timing.manifest.summary["policy"],
        "claim": timing.manifest.summary["claim"],
        "confidence": bootstrap.confidence,
        "speedup": best.speedup,
        "decode_speedup": best.decode_speedup,
        "break_even_accepted": best.break_even_accepted,
        "verifier_overhead": silent - 1,
        "verifier_overhead_low": None if overhead.low is None else overhead.low - 1,
        "verifier_overhead_high": None if overhead.high is None else overhead.high - 1,
        "engine_gain": engine.value,
        "engine_gain_low": engine.low,
        "engine_gain_high": engine.high,
        "peak_memory_bytes": timing.manifest.peak_memory_bytes,
    }
    reason = (
        f"{summary['policy']}: "
        f"the finalists give {best.speedup:.2f}x ordinary decoding, which is {engine.value:.2f}x "
        f"generate; verifier overhead {silent - 1:+.1%}"
    )
    if overhead.low and overhead.high:
        reason += f" [{overhead.low - 1:+.1%}, {overhead.high - 1:+.1%}]"
    return Findings("passed", reason, summary, {ARMS: arms, SURVIVAL: curves, STRATA: strata})


def _arms(stratum: str, runs: Runs, ranking: Ranking) -> Iterator[tuple[ArmName, Runs]]:
    """The arms that ran on every prompt of the slice."""
    requests, pooled = runs.requests, stratum == POOLED
    for (arm, drafter, cap), own in requests.groupby(["arm", "drafter", "cap"]):
        if own["prompt_id"].nunique() == requests["prompt_id"].nunique():
            finalist = not pooled and arm == ranking.best(stratum)
            yield ArmName(arm, drafter, int(cap), finalist), runs.of_arm(arm)
    if pooled:
        best = {name: ranking.best(name) for name in requests["stratum"].unique()}
        chosen = requests["arm"] == requests["stratum"].map(best)
        yield ArmName("finalist", "finalist", 0, finalist=True), runs.where(chosen)


def _predicted(part: Slice, name: ArmName, ranking: Ranking) -> Predicted:
    ranked = ranking.of(part.stratum)
    own = ranked.loc[ranked["arm"] == name.arm, ["predicted_speedup", "predicted_decode_speedup"]]
    return Predicted(*own.iloc[0]) if len(own) and part.subset == "all" else Predicted()


def _stratum(stratum: str, runs: Runs) -> StratumRow:
    own = runs.of_arm("ordinary").requests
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
