"""The drafter pilot (SD-2).

Teacher data and training are gated on the plan and do not read it, so a change to the baseline or
to another arm trains nothing again.
"""

import math
from collections.abc import Iterator
from typing import Any

from draftgate.evidence.names import CURVE_MARK
from draftgate.settings.pilot import PilotArm
from draftgate.settings.pilot_arms import DRAFTING
from draftgate.settings.project import PROJECT
from draftgate.settings.root import Config
from draftgate.study.definition import JobDefinition
from draftgate.study.inputs import local_input
from draftgate.subjects.engine.on_target import on_target

_STAGE, _TUNE = "drafter_pilot", "teacher_shard.tune"


def jobs(config: Config) -> Iterator[JobDefinition]:
    pilot, arms = config.pilot, config.pilot.arms()
    yield JobDefinition(
        name="pilot_plan",
        module="pilot.plan",
        stage=_STAGE,
        settings=[
            {
                "pilot": pilot.model_dump(exclude={"teacher": {"path"}}),
                "min_headroom": config.decision.min_headroom,
            }
        ],
    )
    shards = [f"teacher_shard.{index}" for index in range(pilot.teacher.shards)]
    tune = {"tokens": config.decoding.max_new_tokens, "layers": pilot.teacher.layers}
    yield _costly(config, _TUNE, tune, [])
    yield from (_shard(config, name, index) for index, name in enumerate(shards))
    trained = [job for arm in arms for job in _training(config, arm, shards)]
    yield from trained

    curves = {
        arm.name: own
        for arm in arms
        if (own := [job.name for job in trained if f".{arm.name}{CURVE_MARK}" in job.name])
    }
    entries = {arm.name: _entry(arm) for arm in arms}
    candidates = {"arms": entries, "merged": pilot.merged, "shards": shards}
    sampled = {"decoding": config.decoding, "seed": config.seed, **candidates}
    checkpoints = sorted({entry["trained_by"] for entry in entries.values()})
    reads = [*shards, *checkpoints]
    measuring: dict[str, Any] = {"stage": _STAGE}
    sized = {"prompts": pilot.prompts}
    yield on_target(
        config,
        name="pilot_sweep",
        module="pilot.sweep",
        settings=sampled | sized | {"curves": curves},
        parts=[*reads, _TUNE, *(job for own in curves.values() for job in own)],
        timed=True,
        **measuring,
    )
    contest = config.timing.model_dump(include={"warmups", "subsample"})
    contest |= pilot.model_dump(include={"prompts", "finalists", "repeats"})
    yield on_target(
        config,
        name="pilot_timing",
        module="pilot.timing",
        free_drafters=True,
        settings=sampled | {"contest": contest},
        parts=reads,
        timed=True,
        **measuring,
    )
    served = "eagle" in entries and config.server.dialect  # Its chains are priced for the server.
    chains = [*curves.get("eagle", []), entries["eagle"]["trained_by"]] if served else []
    yield on_target(
        config,
        name="pilot_quality",
        module="pilot.quality",
        settings=candidates | sized | {"tokens": config.decoding.max_new_tokens, "chains": chains},
        parts=[_TUNE, *shards, *sorted({*checkpoints, *chains})],
        **measuring,
    )
    yield JobDefinition(
        name=_STAGE,
        module="pilot.drafter_pilot",
        settings=[{"statistics": config.statistics, "seed": config.seed, **candidates}],
        parts=[_TUNE, *shards, *(job.name for job in trained)],
    )


def _entry(arm: PilotArm) -> dict[str, Any]:
    owner = arm.kind if arm.factor in DRAFTING else arm.name
    drafting = arm.settings.model_dump(include=set(DRAFTING))
    return {
        "kind": arm.kind,
        "factor": arm.factor,
        "trained_by": f"train_drafter.{owner}",
        "share": arm.settings.share,
        **drafting,
    }


def _costly(
    config: Config, name: str, settings: dict[str, Any], reads: list[str], **more: Any
) -> JobDefinition:
    """It runs alone, because its time is a cost that the decision counts."""
    return on_target(
        config,
        name=name,
        module=f"pilot.{name.partition('.')[0]}",
        stage=_STAGE,
        settings={"seed": config.seed, **settings},
        parts=reads,
        timed=True,
        **more,
    )


def _shard(config: Config, name: str, index: int, rollout: str | None = None) -> JobDefinition:
    teacher = config.pilot.teacher
    inputs = {"tasks": local_input("folder", PROJECT / "data" / "teacher")}
    if teacher.path:
        inputs["material"] = local_input("file", teacher.path)
    elif config.workload.path:
        inputs["prompts"] = local_input("file", config.workload.path)
    else:
        inputs["shipped"] = local_input("folder", PROJECT / "data")
    own = teacher.model_dump(exclude={"shards", "path", "layers"})
    settings = {"teacher": own, "layers": teacher.layers, "index": index}
    return _costly(config, name, settings, [*filter(None, [rollout])], inputs=inputs)


def _training(config: Config, arm: PilotArm, shards: list[str]) -> Iterator[JobDefinition]:
    if arm.factor in DRAFTING:
        return
    pilot, needs = config.pilot, [_TUNE]
    recipe = pilot.budget.model_dump() | arm.settings.model_dump(exclude={*DRAFTING, "share"})
    recipe["steps"] = math.ceil(arm.settings.share * recipe["steps"])
    shards = shards[: math.ceil(arm.settings.share * len(shards))]
    if arm.kind == "ncm":
        shares_codec = arm.factor in ("histories", "target_features")
        needs.append(f"train_codec.{arm.kind if shares_codec else arm.name}")
        if not shares_codec:
            settings = {"recipe": recipe, "min_reconstruction": pilot.plan.min_reconstruction}
            yield _costly(config, needs[-1], settings | {"shards": shards}, [_TUNE, *shards])
    if arm.factor == "histories":
        shards = [f"rollout_shard.{arm.name}-{index}" for index in range(len(shards))]
        yield from (_shard(config, name, i, "train_drafter.ncm") for i, name in enumerate(shards))

    # Less data gets fewer steps in proportion, as a smaller pilot would.
    has_curve = arm.name in pilot.curves or (arm.name == "eagle" and config.server.dialect)
    counts = [max(1, round(len(shards) / 9)), max(2, round(len(shards) / 3))] if has_curve else []
    for count in [*(count for count in counts if count < len(shards)), len(shards)]:
        name = f"train_drafter.{arm.name}" + f"{CURVE_MARK}{count}" * (count < len(shards))
        steps = max(1, recipe["steps"] * count // len(shards))
        settings = {"kind": arm.kind, "recipe": recipe | {"steps": steps}, "shards": shards[:count]}
        yield _costly(config, name, settings, [*needs, *shards[:count]])
