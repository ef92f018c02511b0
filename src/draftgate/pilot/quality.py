"""SD-2: what each drafter has learnt, on the test split's greedy streams. Nothing is timed.

Acceptance, latent accuracy and standalone text are separate measurements.
"""

from dataclasses import dataclass
from typing import Any

from draftgate.decoding.draft import AnyDrafter
from draftgate.decoding.loop import generate
from draftgate.decoding.options import Options
from draftgate.drafters.learned.ncm import NcmDrafter
from draftgate.evidence.job import Job, Rows
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.pilot.candidates import entry_recipe, trained_entries, trained_file
from draftgate.pilot.records import Quality, QualityJob
from draftgate.pilot.training import frozen_parts, shard_files, tune_streams
from draftgate.stats.acceptance import Survival, survival
from draftgate.study.prompts import prompts_of, spread
from draftgate.subjects.engine.arms import configured
from draftgate.subjects.engine.target import certified_modes, open_certified
from draftgate.training.drafting.bigram import Bigram
from draftgate.training.drafting.ncm import LatentAccuracy, latent_accuracy
from draftgate.training.drafting.offline import (
    OfflineRound,
    live_positions,
    offline_rounds,
    spread_positions,
)
from draftgate.training.drafting.quality import Coverage, TextQuality, coverage, text_quality
from draftgate.training.drafting.teacher import record

_DEPTH = 4  # One window for every arm, so that their acceptance can be compared.
_POSITIONS, _LEAST_SHARE = 4000, 0.2  # An arm with less of the budget is tried at fewer.
_LIVE_STREAMS, _TEXT_STREAMS, _TEXT_TOKENS = 3, 6, 32
_ENOUGH_CHAINS = 30


@dataclass(frozen=True, slots=True)
class ArmName:
    arm: str


@dataclass(frozen=True, slots=True)
class Live:
    live_drafted: int
    live_accepted: int


@dataclass(frozen=True, slots=True)
class Thin:
    too_few: bool  # Fewer than 30 chains reached this depth.


@dataclass(frozen=True, slots=True)
class Accepted:
    arm: str
    positions: int
    first_draft: float | None
    accepted_length: float | None
    live_rounds: int
    live_accepted: int
    offline_accepted: int  # At the positions of the live rounds.
    rounds_that_differ: int


@dataclass(frozen=True, slots=True)
class Prompted:
    prompt_id: str
    stratum: str


@dataclass(frozen=True, slots=True)
class FirstDraft:
    arm: str
    stratum: str
    prompts: int
    positions: int
    first_draft: float


STREAMS = Table("streams", Prompted)  # In the order that `offline` numbers them.
BY_STRATUM = Table("first_drafts", FirstDraft)
OFFLINE = Table("offline", (ArmName, OfflineRound))
PAIRED = Table("live_against_offline", (ArmName, OfflineRound, Live))
TEXT = Table("text_quality", (ArmName, TextQuality))
COVERAGE = Table("coverage", (ArmName, Coverage))
LATENTS = Table("latent_accuracy", (ArmName, LatentAccuracy))
ACCEPTANCE = Table("acceptance", Accepted)
DEPTHS = Table("depths", (ArmName, Survival, Thin))


def measure(job: Job) -> None:
    entries, settings = trained_entries(job), job.settings(QualityJob)
    budget = settings.tokens
    parts = frozen_parts(job)  # First, so that the device never holds two whole models.
    target = open_certified(job)
    prompts, tune = spread(prompts_of(job, "test"), settings.prompts), tune_streams(job)
    streams = record(
        target,
        [prompt.tokens for prompt in prompts],
        max_new_tokens=budget,
        batch=12 if "batch" in certified_modes(job) else 1,
        layers=tune[0].layers,
    )
    job.write(STREAMS, [Prompted(one.prompt_id, one.stratum) for one in prompts])
    eos_ids = Options().eos_ids(target)

    def offline(
        name: str, drafter: AnyDrafter, share: float = 1.0
    ) -> list[tuple[ArmName, OfflineRound]]:
        positions = spread_positions(streams, round(_POSITIONS * max(share, _LEAST_SHARE)))
        rounds = offline_rounds(drafter, streams, parts, max_draft=_DEPTH, positions=positions)
        return [(ArmName(name), one) for one in rounds]

    def paired(name: str, drafter: AnyDrafter) -> list[tuple[ArmName, OfflineRound, Live]]:
        some, window = streams[:_LIVE_STREAMS], {"max_draft": _DEPTH, "max_new_tokens": budget}
        runs = [
            generate(target, one.prompt, budget, drafter=drafter, max_draft=_DEPTH) for one in some
        ]
        # After a near tie a live output is another text, and its positions are not the stream's.
        same = [
            (s, run) for s, run in zip(some, runs, strict=True) if run.tokens == s.outputs.tolist()
        ]
        at = [live_positions(run) for _, run in same]
        again = offline_rounds(
            drafter, [s for s, _ in same], parts, positions=at, eos_ids=eos_ids, **window
        )
        live = [Live(one.drafted, one.accepted) for _, run in same for one in run.rounds]
        return [(ArmName(name), *pair) for pair in zip(again, live, strict=True)]

    def text(name: str, drafter: AnyDrafter | None) -> list[tuple[ArmName, TextQuality]]:
        some, tokens = streams[:_TEXT_STREAMS], min(_TEXT_TOKENS, budget - 1)
        return [(ArmName(name), text_quality(drafter, target, some, parts, tokens=tokens))]

    def judge(name: str) -> Rows:
        if name == "target":
            return {TEXT: text(name, None)}
        if name == "bigram":
            return {OFFLINE: offline(name, Bigram(shard_files(job)))}
        entry = entries[name]
        drafter = entry_recipe(job, entry).build(target, configured)
        chain = trained_file(job, entry.trained_by)(target)
        # In a tree, any of several first drafts may be the right one.
        gated = entry_recipe(job, entry, "chain").build(target, configured)
        latents = latent_accuracy(chain, streams, parts) if isinstance(chain, NcmDrafter) else []
        return {
            OFFLINE: offline(name, gated, entry.share),
            PAIRED: paired(name, drafter),
            TEXT: text(name, chain),
            COVERAGE: [(ArmName(name), coverage(chain, streams))],
            LATENTS: [(ArmName(name), level) for level in latents],
        }

    tables = [OFFLINE, PAIRED, TEXT, COVERAGE, LATENTS]
    job.in_shards(tables, [*entries, "bigram", "target"], judge)


def derive(evidence: Evidence) -> Findings:
    offline, paired = evidence.frame("offline"), evidence.frame("live_against_offline")
    rows, depths = [], []
    for arm, rounds in offline.groupby("arm", sort=False):
        live, accepted = paired[paired["arm"] == arm], rounds["accepted"]
        rows.append(
            Accepted(
                arm=arm,
                positions=len(rounds),
                first_draft=float((accepted > 0).mean()),
                accepted_length=float(accepted.mean()),
                live_rounds=len(live),
                live_accepted=int(live["live_accepted"].sum()),
                offline_accepted=int(live["accepted"].sum()),
                rounds_that_differ=int((live["live_accepted"] != live["accepted"]).sum()),
            )
        )
        depths += [(ArmName(arm), p, Thin(p.reached < _ENOUGH_CHAINS)) for p in survival(rounds)]
    first = {row.arm: row.first_draft or 0.0 for row in rows}
    reason = "first drafts accepted: " + ", ".join(
        f"{arm} {share:.1%}" for arm, share in first.items()
    )
    strata = offline["stream"].map(evidence.frame("streams")["stratum"])
    by_stratum = [
        FirstDraft(
            arm, name, own["stream"].nunique(), len(own), float((own["accepted"] > 0).mean())
        )
        for (arm, name), own in offline.groupby(["arm", strata], sort=False)
    ]
    tables: dict[Table, Any] = {ACCEPTANCE: rows, DEPTHS: depths, BY_STRATUM: by_stratum}
    return Findings("passed", reason, Quality(first_draft=first), tables)
