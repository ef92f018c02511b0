"""Try arms on the tune split, and predict their speed-ups from the cost table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from draftgate.analysis.acceptance import Acceptance, acceptance
from draftgate.analysis.prediction import CostModel, Prediction
from draftgate.decoding.draft import proposal_law
from draftgate.decoding.trace import Round
from draftgate.evidence.names import POOLED
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence
from draftgate.experiment.arms import Arm
from draftgate.experiment.job import Job, Rows
from draftgate.experiment.prompts import Encoded, prompts_of
from draftgate.experiment.recorded import replay, replayable
from draftgate.settings.decoding import DecodingSettings
from draftgate.targets.protocol import Target


@dataclass(frozen=True, slots=True)
class Trial:
    prompt_id: str
    stratum: str
    arm: str
    drafter: str
    cap: int
    method: Literal["replay", "live"]  # In a replay only `propose_ms` is a real time.


@dataclass(frozen=True, slots=True)
class Candidate:
    stratum: str
    arm: str
    drafter: str
    cap: int
    method: str
    rank: int  # Within its stratum, from 1, by predicted speed-up.


ROUNDS = Table("rounds", (Trial, Round))
PREDICTIONS = Table("predictions", (Candidate, Acceptance, Prediction))


def sweep(job: Job, target: Target, arms: Sequence[Arm], *, may_replay: bool) -> None:
    decoding = job.settings("decoding", DecodingSettings)
    streams = job.upstream("target_streams").frame("streams").set_index("prompt_id")["tokens"]

    def try_all(prompt: Encoded) -> Rows:
        stream = streams[prompt.prompt_id].tolist() if may_replay else None
        seed = job.settings("seed", int)
        trials = (_trial_rounds(target, arm, prompt, stream, decoding, seed) for arm in arms)
        return {ROUNDS: [row for rows in trials for row in rows]}

    job.in_shards([ROUNDS], prompts_of(job, "tune"), try_all)


def tune_streams(evidence: Evidence, stratum: str) -> pd.DataFrame:
    streams = evidence.upstream("target_streams").frame("stream_costs")
    own = (streams["stratum"] == stratum) | (stratum == POOLED)
    return streams[own & (streams["split"] == "tune")]


def predictions(evidence: Evidence) -> list[tuple[Candidate, Acceptance, Prediction]]:
    """Each stratum's arms, the best first; then the same for all strata pooled."""
    model, rounds, rows = CostModel.frozen(evidence), evidence.frame("rounds"), []
    for stratum in [*rounds["stratum"].unique(), POOLED]:
        own = rounds if stratum == POOLED else rounds[rounds["stratum"] == stratum]
        lengths = tune_streams(evidence, stratum)["prompt_tokens"].tolist()
        tried = [
            (names, acceptance(group), model.predict(group, lengths))
            for names, group in own.groupby(["arm", "drafter", "cap", "method"], sort=False)
        ]
        tried.sort(key=lambda one: -one[2].predicted_speedup)
        rows += [
            (Candidate(stratum, arm, drafter, int(cap), method, rank), counted, predicted)
            for rank, ((arm, drafter, cap, method), counted, predicted) in enumerate(tried, 1)
        ]
    return rows


def _trial_rounds(
    target: Target,
    arm: Arm,
    prompt: Encoded,
    stream: list[int] | None,
    decoding: DecodingSettings,
    seed: int,
) -> list[tuple[Trial, Round]]:
    # A point mass is accepted exactly when it equals the token drawn, so a sampled stream can be
    # replayed for it too.
    matches = not decoding.temperature or proposal_law(arm.drafter) == "point_mass"
    drafting = {"drafter": arm.drafter, "max_draft": arm.cap}
    names = prompt.prompt_id, prompt.stratum, arm.id, arm.name, arm.cap
    if stream and matches and not decoding.lenience and replayable(arm.drafter):
        trial, budget = Trial(*names, "replay"), decoding.max_new_tokens
        result = replay(target, prompt.tokens, stream, max_new_tokens=budget, **drafting)
    else:
        trial = Trial(*names, "live")
        result = arm.backend(target).answer(prompt.query(decoding, seed))
    return [(trial, one) for one in result.rounds]
