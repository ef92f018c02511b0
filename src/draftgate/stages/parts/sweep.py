"""The rounds that an arm takes on one prompt, by replay where the drafter allows it."""

from dataclasses import dataclass
from typing import Literal

from draftgate.decoding.draft import proposal_law
from draftgate.decoding.trace import Round
from draftgate.measure.replay import replay, replayable
from draftgate.measure.timing import time_request
from draftgate.settings.decoding import DecodingSettings
from draftgate.stages.parts.arms import Arm
from draftgate.stages.parts.prompts import Encoded
from draftgate.targets.protocol import Target


@dataclass(frozen=True, slots=True)
class Trial:
    prompt_id: str
    stratum: str
    arm: str
    drafter: str
    cap: int
    method: Literal["replay", "live"]  # In a replay only `propose_ms` is a real time.


def trial_rounds(
    target: Target,
    arm: Arm,
    prompt: Encoded,
    stream: list[int],
    decoding: DecodingSettings,
    seed: int,
) -> list[tuple[Trial, Round]]:
    # A point mass is accepted exactly when it equals the token drawn, so a sampled stream can be
    # replayed for it too.
    matches = not decoding.temperature or proposal_law(arm.drafter) == "point_mass"
    drafting = {"drafter": arm.drafter, "max_draft": arm.cap}
    names = prompt.prompt_id, prompt.stratum, arm.id, arm.name, arm.cap
    if matches and not decoding.lenience and replayable(arm.drafter):
        trial, budget = Trial(*names, "replay"), decoding.max_new_tokens
        result = replay(target, prompt.tokens, stream, max_new_tokens=budget, **drafting)
    else:
        trial = Trial(*names, "live")
        result = time_request(target, prompt.tokens, **decoding.options(seed), **drafting)
    return [(trial, one) for one in result.rounds]
