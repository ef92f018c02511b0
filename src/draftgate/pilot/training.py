"""What the jobs that train have in common."""

from collections.abc import Sequence
from pathlib import Path

from draftgate.evidence.job import Job
from draftgate.evidence.tables import Table
from draftgate.evidence.view import Evidence
from draftgate.pilot.records import TUNE_SHARD, OnShards
from draftgate.study.records import Seeded
from draftgate.subjects.engine.records import OnTarget
from draftgate.targets.checkpoint import load_model
from draftgate.training.drafting.fit import TrainingInputs, precision_on
from draftgate.training.drafting.frozen import FrozenParts
from draftgate.training.drafting.shards import Stream, read_shard
from draftgate.training.state import CurvePoint

CURVE = Table("curve", CurvePoint)


def shard_files(evidence: Evidence) -> list[Path]:
    """Without those that a limit stopped: an arm with a small share may not have needed them."""
    shards = map(evidence.upstream, evidence.settings(OnShards).shards)
    return [one.folder / "shard.safetensors" for one in shards if one.manifest.verdict == "passed"]


def tune_streams(evidence: Evidence) -> Sequence[Stream]:
    return read_shard(evidence.upstream(TUNE_SHARD).folder / "shard.safetensors").streams


def frozen_parts(job: Job) -> FrozenParts:
    settings = job.settings(OnTarget).engine
    return FrozenParts.of(load_model(job.input("target"), None, settings.dtype, settings.device))


def training_inputs(job: Job, precision: str) -> TrainingInputs:
    """Also records the device, the precision and the data rights."""
    first = job.upstream(job.settings(OnShards).shards[0]).manifest
    job.data_rights = first.data_rights
    parts, seed = frozen_parts(job), job.settings(Seeded).seed
    job.engine = {"device": str(parts.device), "dtype": precision_on(parts.device, precision)}
    return TrainingInputs(shard_files(job), tune_streams(job), parts, job.folder, seed)


def drop_optimiser_state(job: Job) -> None:
    for path in job.folder.glob("*.state.safetensors"):
        path.unlink()
