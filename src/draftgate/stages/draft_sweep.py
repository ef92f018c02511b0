"""SD-1: every free drafter at every cap on the tune split, and the predictions that follow.

They are frozen here, before the test split is timed.
"""

from dataclasses import asdict, dataclass

from draftgate.analysis.prediction import CostModel
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.experiment.arms import free_arms
from draftgate.experiment.job import Job
from draftgate.experiment.sweep import PREDICTIONS, predictions, sweep, tune_streams
from draftgate.experiment.target import open_certified
from draftgate.settings.decoding import DecodingSettings


@dataclass(frozen=True, slots=True)
class Ceiling:
    stratum: str
    cap: int
    ceiling_speedup: float  # Of a drafter that is always right and takes no time.
    ceiling_decode_speedup: float
    best_free_arm: str
    best_free_speedup: float
    headroom: float  # The ceiling over the better of that arm and ordinary decoding.


CEILINGS = Table("ceilings", Ceiling)


def measure(job: Job) -> None:
    target = open_certified(job)
    sweep(job, target, free_arms(job, target), may_replay=True)


def derive(evidence: Evidence) -> Findings:
    if not (rows := predictions(evidence)):
        return Findings("failed", "every tune output ends at its first token: nothing to draft")
    model, ceilings = CostModel.frozen(evidence), []
    for best, _, figures in (row for row in rows if row[0].rank == 1):
        streams = tune_streams(evidence, best.stratum)
        lengths = streams["prompt_tokens"].tolist(), streams["output_tokens"].tolist()
        cap, perfect = model.ceiling(*lengths)
        top, free = perfect.predicted_speedup, figures.predicted_speedup
        ceilings.append(
            Ceiling(
                *(best.stratum, cap, top, perfect.predicted_decode_speedup),
                *(best.arm, free, top / max(free, 1.0)),
            )
        )
    pooled = ceilings[-1]
    reason = (
        f"{len(rows) // len(ceilings)} arms on {len(streams)} tune prompts; the best overall is "
        f"{pooled.best_free_arm}, predicted {pooled.best_free_speedup:.2f}x"
    )
    rounds, best_arms = (
        evidence.frame("rounds"),
        {one.stratum: one.best_free_arm for one in ceilings},
    )
    finalists = rounds[rounds["arm"] == rounds["stratum"].map(best_arms)]
    summary = {
        "policy": evidence.settings("decoding", DecodingSettings).policy,
        "finalists": asdict(model.predict(finalists, lengths[0])),
        "best_free_arm": pooled.best_free_arm,
        "best_free_speedup": pooled.best_free_speedup,
        "ceiling_speedup": pooled.ceiling_speedup,
        "headroom": pooled.headroom,
    }
    return Findings("passed", reason, summary, {PREDICTIONS: rows, CEILINGS: ceilings})
