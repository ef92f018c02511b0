"""SD-1: every free drafter at every cap on the tune split, and the predictions that follow.

They are frozen here, before the test split is timed.
"""

from dataclasses import dataclass

from draftgate.decoding.trace import Round
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.measure.acceptance import Acceptance, acceptance
from draftgate.measure.prediction import Prediction
from draftgate.settings.decoding import DecodingSettings
from draftgate.stages.job import Job, Rows
from draftgate.stages.parts.arms import free_arms
from draftgate.stages.parts.costs import cost_model
from draftgate.stages.parts.engine import open_certified
from draftgate.stages.parts.prompts import POOLED, Encoded, prompts_of
from draftgate.stages.parts.sweep import Trial, trial_rounds


@dataclass(frozen=True, slots=True)
class Candidate:
    stratum: str
    arm: str
    drafter: str
    cap: int
    method: str
    rank: int  # Within its stratum, from 1, by predicted speed-up.


@dataclass(frozen=True, slots=True)
class Ceiling:
    stratum: str
    cap: int
    ceiling_speedup: float  # Of a drafter that is always right and takes no time.
    ceiling_decode_speedup: float
    best_free_arm: str
    best_free_speedup: float
    headroom: float  # The ceiling over the better of that arm and ordinary decoding.


ROUNDS = Table("rounds", (Trial, Round))
PREDICTIONS = Table("predictions", (Candidate, Acceptance, Prediction))
CEILINGS = Table("ceilings", Ceiling)


def measure(job: Job) -> None:
    target = open_certified(job)
    arms, decoding = free_arms(job, target), job.settings("decoding", DecodingSettings)
    streams = job.upstream("target_streams").frame("streams").set_index("prompt_id")["tokens"]

    def sweep(prompt: Encoded) -> Rows:
        stream, seed = streams[prompt.prompt_id].tolist(), prompt.seed(job.settings("seed", int))
        trials = (trial_rounds(target, arm, prompt, stream, decoding, seed) for arm in arms)
        return {ROUNDS: [row for rows in trials for row in rows]}

    job.in_shards([ROUNDS], prompts_of(job, "tune"), sweep)


def derive(evidence: Evidence) -> Findings:
    model, rounds = cost_model(evidence), evidence.frame("rounds")
    if rounds.empty:
        return Findings("failed", "every tune output ends at its first token: nothing to draft")
    streams = evidence.upstream("target_streams").frame("stream_costs")
    tune = streams[streams["split"] == "tune"]
    predictions, ceilings = [], []
    for stratum in [*rounds["stratum"].unique(), POOLED]:
        own = rounds if stratum == POOLED else rounds[rounds["stratum"] == stratum]
        prompts = tune if stratum == POOLED else tune[tune["stratum"] == stratum]
        lengths = prompts["prompt_tokens"].tolist()
        tried = [
            (names, acceptance(group), model.predict(group, lengths))
            for names, group in own.groupby(["arm", "drafter", "cap", "method"], sort=False)
        ]
        tried.sort(key=lambda one: -one[2].predicted_speedup)
        predictions += [
            (Candidate(stratum, arm, drafter, int(cap), method, rank), *figures)
            for rank, ((arm, drafter, cap, method), *figures) in enumerate(tried, 1)
        ]
        cap, perfect = model.ceiling(lengths, prompts["output_tokens"].tolist())
        top, best = perfect.predicted_speedup, tried[0][2].predicted_speedup
        ceilings.append(
            Ceiling(
                *(stratum, cap, top, perfect.predicted_decode_speedup),
                *(tried[0][0][0], best, top / max(best, 1.0)),
            )
        )
    pooled = ceilings[-1]
    reason = (
        f"{rounds['arm'].nunique()} arms on {len(tune)} tune prompts; the best overall is "
        f"{pooled.best_free_arm}, predicted {pooled.best_free_speedup:.2f}x"
    )
    summary = {
        "best_free_arm": pooled.best_free_arm,
        "best_free_speedup": pooled.best_free_speedup,
        "ceiling_speedup": pooled.ceiling_speedup,
        "headroom": pooled.headroom,
    }
    return Findings("passed", reason, summary, {PREDICTIONS: predictions, CEILINGS: ceilings})
