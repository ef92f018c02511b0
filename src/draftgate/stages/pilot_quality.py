"""SD-2: what each drafter has learnt, on the test split's greedy streams. Nothing is timed.

Acceptance, latent accuracy and standalone text are separate measurements.
"""

from dataclasses import dataclass

from draftgate.analysis.acceptance import Survival, survival
from draftgate.decoding.draft import (
    AnyDrafter,
)
from draftgate.decoding.loop import generate
from draftgate.decoding.options import Options
from draftgate.drafters.learned.ncm import NcmDrafter
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence, Findings
from draftgate.experiment.arms import configured
from draftgate.experiment.candidates import entry_recipe, trained_entries, trained_file
from draftgate.experiment.job import Job, Rows
from draftgate.experiment.prompts import prompts_of, spread
from draftgate.experiment.target import certified_modes, open_certified
from draftgate.experiment.training import frozen_parts, shard_files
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
_POSITIONS = 4000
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


OFFLINE = Table("offline", (ArmName, OfflineRound))
PAIRED = Table("live_against_offline", (ArmName, OfflineRound, Live))
TEXT = Table("text_quality", (ArmName, TextQuality))
COVERAGE = Table("coverage", (ArmName, Coverage))
LATENTS = Table("latent_accuracy", (ArmName, LatentAccuracy))
ACCEPTANCE = Table("acceptance", Accepted)
DEPTHS = Table("depths", (ArmName, Survival, Thin))


def measure(job: Job) -> None:
    entries, budget = trained_entries(job), job.settings("tokens", int)
    count = job.ingredients.settings["prompts"]
    parts = frozen_parts(job)  # First, so that the device never holds two whole models.
    target = open_certified(job)
    prompts = [prompt.tokens for prompt in spread(prompts_of(job, "test"), count)]
    batch = 12 if "batch" in certified_modes(job) else 1
    streams = record(target, prompts, max_new_tokens=budget, batch=batch)
    positions, eos_ids = spread_positions(streams, _POSITIONS), Options().eos_ids(target)
    # The points of a learning curve are all plain chains, whatever tau their base drafts with.
    points = {
        name.partition(".")[2]: name
        for name in job.upstream_names
        if "-on-" in name and job.upstream(name).manifest.verdict == "passed"
    }
    bases = {name.partition("-on-")[0] for name in points} & entries.keys()
    points |= {f"{base}-on-all": entries[base].trained_by for base in sorted(bases)}

    def offline(name: str, drafter: AnyDrafter) -> list[tuple[ArmName, OfflineRound]]:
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
        if name in points:
            return {OFFLINE: offline(name, trained_file(job, points[name])(target))}
        entry = entries[name]
        drafter = entry_recipe(job, entry).build(target, configured)
        chain = trained_file(job, entry.trained_by)(target)
        latents = latent_accuracy(chain, streams, parts) if isinstance(chain, NcmDrafter) else []
        return {
            OFFLINE: offline(name, drafter),
            PAIRED: paired(name, drafter),
            TEXT: text(name, chain),
            COVERAGE: [(ArmName(name), coverage(chain, streams))],
            LATENTS: [(ArmName(name), level) for level in latents],
        }

    tables = [OFFLINE, PAIRED, TEXT, COVERAGE, LATENTS]
    job.in_shards(tables, [*entries, *points, "bigram", "target"], judge)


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
    first = {row.arm: row.first_draft for row in rows if "-on-" not in row.arm}
    reason = "first drafts accepted: " + ", ".join(
        f"{arm} {share:.1%}" for arm, share in first.items()
    )
    return Findings("passed", reason, {"first_draft": first}, {ACCEPTANCE: rows, DEPTHS: depths})
