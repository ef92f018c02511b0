"""The drafter pilot (SD-2), and the verdict on training.

Teacher data and training are gated on the plan and do not read it, so a change to the baseline or
to another arm trains nothing again.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from draftgate.evidence.names import CURVE_MARK
from draftgate.evidence.records import Record
from draftgate.pilot.records import (
    TUNE_SHARD,
    Candidates,
    CodecJob,
    DrafterJob,
    DrafterPilot,
    Entry,
    FrozenPlan,
    GoNoGoJob,
    HeadLearning,
    Learning,
    NcmLearning,
    PilotSweep,
    PlanJob,
    Quality,
    QualityJob,
    ShardJob,
    SweepJob,
    TimingJob,
    TuneShardJob,
)
from draftgate.pilot.verdict import GoNoGo
from draftgate.settings.pilot import ContestSettings, PilotArm
from draftgate.settings.pilot_arms import DRAFTING, BudgetSettings
from draftgate.settings.project import PROJECT
from draftgate.settings.root import Config
from draftgate.settings.teacher import ShardSettings
from draftgate.study.definition import JobDefinition
from draftgate.study.inputs import local_input
from draftgate.study.records import Intervals
from draftgate.subjects.engine.on_target import on_target


def jobs(config: Config) -> Iterator[JobDefinition]:
    """On our own engine."""
    pilot, seed, entered = config.pilot, config.seed, candidates(config)
    yield plan(config)
    costly = [*data_and_training(config)]
    yield from costly
    curves = {
        arm: own
        for arm in entered.arms
        if (own := [job.name for job in costly if f".{arm}{CURVE_MARK}" in job.name])
    }
    measuring = partial(on_target, config, stage=DrafterPilot.JOB, timed=True)
    yield measuring(
        name=PilotSweep.JOB,
        module="pilot.sweep",
        settings=[
            entered,
            SweepJob(seed=seed, decoding=config.decoding, prompts=pilot.prompts, curves=curves),
        ],
        parts=[*_needed(entered), TUNE_SHARD, *(job for own in curves.values() for job in own)],
    )
    contest = ContestSettings(
        prompts=pilot.prompts,
        finalists=pilot.finalists,
        repeats=pilot.repeats,
        subsample=config.timing.subsample,
        warmups=config.timing.warmups,
    )
    yield measuring(
        name="pilot_timing",
        module="pilot.timing",
        free_drafters=True,
        settings=[entered, TimingJob(seed=seed, decoding=config.decoding, contest=contest)],
        parts=_needed(entered),
    )
    yield quality(config)
    yield JobDefinition(
        name=DrafterPilot.JOB,
        module="pilot.drafter_pilot",
        settings=[entered, Intervals(seed=seed, statistics=config.statistics)],
        parts=[job.name for job in costly],
    )
    yield verdict(config)


def plan(config: Config) -> JobDefinition:
    pilot = config.pilot
    pathless = pilot.model_copy(update={"teacher": pilot.teacher.model_copy(update={"path": None})})
    return JobDefinition(
        name=FrozenPlan.JOB,
        module="pilot.plan",
        stage=DrafterPilot.JOB,
        settings=[PlanJob(pilot=pathless, min_headroom=config.decision.min_headroom)],
        without=["serving_decision"],
    )


def data_and_training(config: Config) -> Iterator[JobDefinition]:
    shards, tokens = candidates(config).shards, config.decoding.max_new_tokens
    tune = TuneShardJob(seed=config.seed, tokens=tokens, layers=config.pilot.teacher.layers)
    yield _costly(config, TUNE_SHARD, tune)
    yield from (_shard(config, name, index) for index, name in enumerate(shards))
    yield from (job for arm in config.pilot.arms() for job in _training(config, arm, shards))


def quality(config: Config) -> JobDefinition:
    entered, tokens = candidates(config), config.decoding.max_new_tokens
    return on_target(
        config,
        name=Quality.JOB,
        module="pilot.quality",
        stage=DrafterPilot.JOB,
        settings=[entered, QualityJob(prompts=config.pilot.prompts, tokens=tokens)],
        parts=[TUNE_SHARD, *_needed(entered)],
    )


def verdict(config: Config) -> JobDefinition:
    intervals = Intervals(seed=config.seed, statistics=config.statistics)
    settings = [GoNoGoJob(decision=config.decision), intervals]
    return JobDefinition(name=GoNoGo.JOB, module="pilot.go_no_go", settings=settings)


def candidates(config: Config) -> Candidates:
    pilot = config.pilot
    return Candidates(
        arms={arm.name: _entry(arm) for arm in pilot.arms()},
        merged=pilot.merged,
        shards=[f"teacher_shard.{index}" for index in range(pilot.teacher.shards)],
    )


def _needed(entered: Candidates) -> list[str]:
    return [*entered.shards, *sorted({entry.trained_by for entry in entered.arms.values()})]


def _entry(arm: PilotArm) -> Entry:
    owner = arm.kind if arm.factor in DRAFTING else arm.name
    own = arm.settings.model_dump(include={*DRAFTING, "share"})
    return Entry(kind=arm.kind, factor=arm.factor, trained_by=f"train_drafter.{owner}", **own)


def _costly(
    config: Config, name: str, settings: Record, reads: Sequence[str] = (), **more: Any
) -> JobDefinition:
    """It runs alone, because its time is a cost that the decision counts."""
    return on_target(
        config,
        name=name,
        module=f"pilot.{name.partition('.')[0]}",
        stage=DrafterPilot.JOB,
        settings=[settings],
        parts=reads,
        timed=True,
        **more,
    )


def _shard(config: Config, name: str, index: int, *reads: str) -> JobDefinition:
    teacher = config.pilot.teacher
    inputs = {"tasks": local_input("folder", PROJECT / "data" / "teacher")}
    if teacher.path:
        inputs["material"] = local_input("log", teacher.path)
    elif config.workload.path:
        inputs["prompts"] = local_input("log", config.workload.path)
    else:
        inputs["shipped"] = local_input("folder", PROJECT / "data")
    own = ShardSettings(**teacher.model_dump(include=set(ShardSettings.model_fields)))
    settings = ShardJob(seed=config.seed, teacher=own, layers=teacher.layers, index=index)
    return _costly(config, name, settings, reads, inputs=inputs)


def _training(config: Config, arm: PilotArm, shards: list[str]) -> Iterator[JobDefinition]:
    if arm.factor in DRAFTING:
        return
    pilot, needs, seed = config.pilot, [TUNE_SHARD], config.seed
    steps = math.ceil(arm.settings.share * pilot.budget.steps)
    shards = shards[: math.ceil(arm.settings.share * len(shards))]
    if arm.kind == "ncm":
        shares_codec = arm.factor in ("histories", "target_features")
        needs.append(f"train_codec.{arm.kind if shares_codec else arm.name}")
        if not shares_codec:
            codec = CodecJob(
                seed=seed,
                shards=shards,
                recipe=NcmLearning(**_recipe(pilot.budget, arm, steps)),
                min_reconstruction=pilot.plan.min_reconstruction,
            )
            yield _costly(config, needs[-1], codec, [TUNE_SHARD, *shards])
    if arm.factor == "histories":
        shards = [f"rollout_shard.{arm.name}-{index}" for index in range(len(shards))]
        yield from (_shard(config, name, i, "train_drafter.ncm") for i, name in enumerate(shards))

    # Less data gets fewer steps in proportion, as a smaller pilot would.
    has_curve = arm.name in pilot.curves
    counts = [max(1, round(len(shards) / 9)), max(2, round(len(shards) / 3))] if has_curve else []
    sizes = {f"{arm.name}{CURVE_MARK}{count}": count for count in counts if count < len(shards)}
    learning = {"head": HeadLearning, "ncm": NcmLearning}.get(arm.kind, Learning)
    for name, count in (sizes | {arm.name: len(shards)}).items():
        recipe = learning(**_recipe(pilot.budget, arm, max(1, steps * count // len(shards))))
        settings = DrafterJob(seed=seed, shards=shards[:count], kind=arm.kind, recipe=recipe)
        yield _costly(config, f"train_drafter.{name}", settings, [*needs, *shards[:count]])


def _recipe(budget: BudgetSettings, arm: PilotArm, steps: int) -> dict[str, Any]:
    own = arm.settings.model_dump(exclude={*DRAFTING, "share"})
    return budget.model_dump() | own | {"steps": steps}
