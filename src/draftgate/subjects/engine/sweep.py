"""Try arms on tune prompts: offline where that is exact, and live beside ordinary decoding."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch

from draftgate.decoding.draft import features_of, proposal_law
from draftgate.decoding.trace import Round
from draftgate.evidence.job import Job, Rows
from draftgate.evidence.tables import Table
from draftgate.measure.replay import replay, replayable
from draftgate.measure.timer import time_turn
from draftgate.settings.decoding import DecodingSettings
from draftgate.study.prompts import Encoded, spread
from draftgate.study.records import Requests
from draftgate.study.timed_rows import to_microseconds
from draftgate.subjects.engine.arms import ORDINARY, Arm
from draftgate.targets.protocol import FeatureKind, Target
from draftgate.targets.reuse import held

_PAIRED_PROMPTS = 6  # Those on which ordinary decoding runs too, for the costs to be fitted.


@dataclass(frozen=True, slots=True)
class Recording:
    """The target's own output for one prompt, and perhaps its features."""

    tokens: list[int]
    features: Callable[[FeatureKind], torch.Tensor] | None = None


@dataclass(frozen=True, slots=True)
class Trial:
    prompt_id: str
    stratum: str
    arm: str
    drafter: str
    cap: int
    method: Literal["replay", "live"]  # In a replay only `propose_ms` is a real time.


@dataclass(frozen=True, slots=True)
class Prefill:
    prompt_id: str
    stratum: str
    document: str
    prefill_ms: float


ROUNDS = Table("rounds", (Trial, Round))
PAIRED_ROUNDS = Table("paired_rounds", (Trial, Round))
PREFILLS = Table("prefills", Prefill)
TABLES = [ROUNDS, PAIRED_ROUNDS, PREFILLS]


def sweep(
    job: Job,
    target: Target,
    arms: Sequence[Arm],
    prompts: list[Encoded],
    recordings: Mapping[str, Recording],
) -> None:
    decoding, seed = job.settings(Requests).decoding, job.settings(Requests).seed
    offline = [arm for arm in arms if _can_replay(arm, decoding, recordings)]
    live, paired = [arm for arm in arms if arm not in offline], spread(prompts, _PAIRED_PROMPTS)
    # In a replay a drafter's weights stay in the processor's cache, and it looks faster. So each
    # also runs live once, at its widest cap, and its drafting time is corrected by that.
    probes = list({arm.name: arm for arm in sorted(offline, key=lambda arm: arm.cap)}.values())

    def try_all(turn: int) -> Rows:
        prompt, rows = prompts[turn], dict[Table, list[Any]]({table: [] for table in TABLES})
        asked = query = prompt.query(decoding, seed)
        timed = live

        def traced(arm: Arm, method: Any, rounds: list[Round]) -> list[tuple[Trial, Round]]:
            trial = Trial(prompt.prompt_id, prompt.stratum, arm.id, arm.name, arm.cap, method)
            return [(trial, to_microseconds(one)) for one in rounds]

        if prompt in paired:
            timed = [ORDINARY, *live, *probes[paired.index(prompt) :: len(paired)]]
        elif not live:  # Only the prefill is needed.
            query, timed = replace(query, max_new_tokens=1), [ORDINARY]
        with held(target):
            calls = time_turn({arm.id: arm.backend(target) for arm in timed}, query, turn)
        for arm in timed:
            result = calls[arm.id].result
            rows[ROUNDS] += traced(arm, "live", result.rounds) if arm in live else []
            rows[PAIRED_ROUNDS] += traced(arm, "live", result.rounds) if prompt in paired else []
            rows[PREFILLS].append(
                Prefill(prompt.prompt_id, prompt.stratum, prompt.document, result.prefill_ms)
            )
        for arm in offline:
            recorded, kind = recordings[prompt.prompt_id], features_of(arm.drafter)
            result = replay(
                target,
                prompt.tokens,
                recorded.tokens,
                features=recorded.features(kind) if kind and recorded.features else None,
                max_new_tokens=asked.max_new_tokens,
                stop=asked.stop,
                drafter=arm.drafter,
                max_draft=arm.cap,
            )
            rows[ROUNDS] += traced(arm, "replay", result.rounds)
        return rows

    ORDINARY.backend(target).answer(replace(prompts[0].query(decoding, seed), max_new_tokens=2))
    job.in_shards(TABLES, range(len(prompts)), try_all)


def _can_replay(arm: Arm, decoding: DecodingSettings, recordings: Mapping[str, Recording]) -> bool:
    # A point mass is accepted exactly when it equals the token drawn, so a sampled stream can be
    # replayed for it too.
    matches = not decoding.sampled_share or proposal_law(arm.drafter) == "point_mass"
    if not (recordings and matches) or decoding.lenience:
        return False
    return replayable(arm.drafter, all(one.features for one in recordings.values()))
